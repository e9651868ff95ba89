// The dialogs that add and change documents.

import { dialog } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { labelled, problem, textInput } from "../lib/widgets.js";
import { jsonEditor, membersEditor, valueEditor } from "../values/editor.js";
import { fieldPath, fingerprint, sortedFields, valueAt } from "../values/types.js";
import { checkId, isCollection, join, parentOf, randomId } from "./paths.js";

const TAGS = ['{"__timestamp__": "2030-01-31T12:00:00Z"}', '{"__reference__": "users/ann"}'];
const jsonHelp = () =>
  h(
    "small.muted",
    "Other types are written like ",
    h("code", TAGS[0]),
    " or ",
    h("code", TAGS[1]),
    ". Ctrl+Enter saves.",
  );

/** A document's fields, as a form or as JSON. Each way shows what was entered the other way. */
function fieldsEditor(database, fields) {
  const form = (given) => membersEditor(database, Object.keys(given).length ? sortedFields(given) : [["", null]], true);
  let editor = form(fields);
  let isJson = false;
  const toggle = h("button.quiet", { type: "button", onclick: change });
  const heading = h("div.row", h("h3.grow", "Fields"), toggle);
  const element = h("div.stack.tight");

  function draw(error) {
    fill(toggle, isJson ? "Use the form" : "Use JSON");
    fill(element, heading, editor.element, isJson && jsonHelp(), error && problem(error));
  }

  async function change() {
    try {
      const entered = await editor.read();
      editor = isJson ? form(entered) : jsonEditor(database, await database.post("to-json", { fields: entered }));
      isJson = !isJson;
      draw();
      if (isJson) editor.element.select(); // ready for a paste
    } catch (error) {
      draw(error);
    }
  }

  draw();
  return { element, read: () => editor.read() };
}

/** Add a document to the collection at `parent`, or to a new collection of the document (or root) there. */
export function addDocument(database, parent, { title, fields = {}, added = (path) => go("data", { path }) } = {}) {
  const collection = !isCollection(parent) && textInput("Collection id", { required: true });
  const id = textInput("Document id", { placeholder: "Leave empty for a random id" });
  const editor = fieldsEditor(database, fields);
  const random = randomId(); // the same for each try, so that one whose answer was lost cannot be added twice
  const body = [collection && labelled("Collection id", collection), labelled("Document id", id), editor.element];
  title ??= collection ? "Start a collection" : `Add a document to ${parent}`;
  dialog(title, body, "Save", async () => {
    const path = join(collection ? join(parent, checkId(collection.value)) : parent, checkId(id.value || random));
    const update = { name: database.documentName(path), fields: await editor.read() };
    await database.commit({ update, currentDocument: { exists: false } }).catch((error) => {
      throw error.status === "ALREADY_EXISTS" ? new Error(`There already is a document ${path}.`) : error;
    });
    added(path);
  });
}

export function duplicateDocument(database, path, fields) {
  const note = "Duplicate this document, without its subcollections";
  addDocument(database, parentOf(path), { title: note, fields });
}

/**
 * A dialog's `submit` that saves what `edits` gives: `{field, before, after}` for each field, of which `before` is what
 * the user was shown. If another client has changed one since, the user is told, and may overwrite it.
 * Only an edit that `creates` may write to a document that does not exist.
 */
function saving(database, path, edits, { overwrite, creates } = {}) {
  return async () => {
    const fields = (await edits()).filter(({ before, after }) => fingerprint(before) !== fingerprint(after));
    if (!fields.length) return;
    await database.post("edit-document", { path, fields, overwrite, creates }).catch((error) => {
      const anyway = saving(database, path, edits, { overwrite: true, creates });
      if (error.status === "ABORTED") error.remedy = ["Overwrite it", anyway];
      throw error;
    });
  };
}

/** `before` is undefined for a field that the document lacks. With an `anchor`, it is edited over that element. */
export function editField(database, path, names, before, anchor) {
  const [field, editor] = [fieldPath(names), valueEditor(database, before, { autofocus: true })];
  const edits = () => [{ field, before, after: editor.read(field) }];
  dialog(`Edit ${field}`, h("div.member", editor.element), "Save", saving(database, path, edits), { anchor });
  if (anchor) document.activeElement.select?.();
}

export function addField(database, path, { creates }) {
  const name = textInput("Field", { required: true });
  const editor = valueEditor(database);
  const edits = (field = fieldPath([name.value])) => [{ field, after: editor.read(field) }];
  dialog("Add a field", h("div.member", name, editor.element), "Save", saving(database, path, edits, { creates }));
}

/** `json` is the text of `fields`. Only the top-level fields that the user changes are written. */
export function editJson(database, path, { fields, json, creates }) {
  const editor = jsonEditor(database, json);
  async function edits() {
    const edited = await editor.read();
    return Object.keys({ ...fields, ...edited }).map((name) => ({
      field: fieldPath([name]),
      before: valueAt(fields, [name]),
      after: valueAt(edited, [name]),
    }));
  }
  const body = h("div.stack.tight", editor.element, jsonHelp());
  dialog(`Edit ${path}`, body, "Save", saving(database, path, edits, { creates }));
}

export function deleteField(database, path, names, before) {
  const submit = saving(database, path, () => [{ field: fieldPath(names), before }], { overwrite: true });
  dialog(`Delete the field ${fieldPath(names)}?`, h("p.muted", "This cannot be undone."), "Delete", submit);
}
