// The pane that shows one document.

import { fill, h } from "../lib/dom.js";
import { dateAndTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { menu } from "../lib/menu.js";
import { href } from "../lib/route.js";
import { addButton, copy, empty, iconButton, problem, segmented, snippet } from "../lib/widgets.js";
import { fieldPath, sortedFields } from "../values/types.js";
import { fieldTree } from "../values/view.js";
import { deleteDocument } from "./deleting.js";
import { addDocument, addField, deleteField, duplicateDocument, editField, editJson } from "./dialogs.js";
import { exportFile } from "./files.js";
import { idOf, join } from "./paths.js";

export const FORMS = { fields: "Fields", json: "JSON" };

const SUBCOLLECTIONS_SHOWN = 100; // the first pane lists them all, once one is opened
const ABSENT = "This document does not exist. Queries do not return it, though it may have subcollections.";

const when = (time) => dateAndTime(new Date(time));

/**
 * Fills `pane` with the document at `path`, if there is a path. Returns a function that reads it again.
 * `form` is one of FORMS, and `onform` hears when the user picks the other.
 */
export function showDocument(pane, database, path, form, onform) {
  if (!path) {
    fill(pane, h("header"), empty("file", "No document chosen", "Pick one to see its fields and subcollections."));
    return () => {};
  }
  const { writable } = database;
  const drawn = new Map();
  let listed;
  let shown = { fields: {}, json: null };

  const [links, tree, times, body] = [h("div.row"), h("div"), h("section.muted"), h("div.scroll")];
  const json = snippet("");
  const absent = h("p.notice.warn", ABSENT);
  const remove = iconButton("trash", "Delete document", () => deleteDocument(database, path));
  const add = addButton("Add field", () => addField(database, path, shown));
  const onedit = () => editJson(database, path, shown);
  const edit = h("button.quiet", { onclick: onedit }, icon("write"), "Edit JSON");
  const forms = segmented("Show as", FORMS, form, (choice) => {
    onform((form = choice));
    refresh();
  });
  const start = writable && addButton("Start collection", () => addDocument(database, path));
  const subcollections = h("section", h("div.row", h("h3.grow", "Subcollections"), start), links);
  const content = h("section", h("div.row.forms", forms, h("span.grow"), writable && [add, edit]), tree);
  const link = ({ id }) => h("a.button.mono", { href: href("data", { path: join(path, id) }) }, icon("folder"), id);
  const tools = (names, value) =>
    writable && [
      iconButton("write", `Edit ${fieldPath(names)}`, () => editField(database, path, names, value)),
      iconButton("trash", `Delete ${fieldPath(names)}`, () => deleteField(database, path, names, value)),
    ];

  async function read() {
    const [found, collections] = await Promise.all([
      database.get("document", { path }),
      database.get("children", { path, limit: SUBCOLLECTIONS_SHOWN }),
    ]);
    const fields = found?.fields ?? {};
    shown = { fields, creates: !found, json: form === "json" ? await database.post("to-json", { fields }) : null };
    draw(found, collections);
  }

  function draw(found, collections) {
    times.hidden = !found;
    remove.hidden = !found && !collections.length;
    subcollections.hidden = !writable && !collections.length;
    add.hidden = !(edit.hidden = shown.json === null);
    if (listed !== (listed = JSON.stringify(collections))) fill(links, collections.map(link));
    if (json.firstChild.textContent !== shown.json) fill(json.firstChild, shown.json);
    fill(tree, !found ? absent : shown.json ? json : fieldTree(sortedFields(found.fields), tools, [], drawn));
    fill(times, found && h("small", `Created ${when(found.createTime)} · updated ${when(found.updateTime)}`));
    fill(body, subcollections, content, times);
  }

  let reading = Promise.resolve(); // one at a time, so that an older answer never replaces a newer
  const refresh = () => (reading = reading.then(read).catch((error) => fill(body, h("section", problem(error)))));
  const more = menu("More for this document", [
    writable && ["copy", "Duplicate…", () => reading.then(() => duplicateDocument(database, path, shown.fields))],
    ["download", "Export…", () => exportFile(database, [path], path, idOf(path))],
    navigator.clipboard && ["copy", "Copy path", () => copy(path)],
  ]);
  fill(pane, h("header", icon("file"), h("h2", idOf(path)), writable && remove, more), body);
  refresh();
  return refresh;
}
