// The dialogs that delete documents and collections. Each says first how much would go.

import { dialog, toast } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { checkbox, labelled, problem, textInput } from "../lib/widgets.js";
import { idOf } from "./paths.js";

const FINAL = "This cannot be undone.";

const amount = (count, exact = true) => `${exact ? "" : "at least "}${plural(count, "document")}`;

/** The server deletes for about a second at a time, so a long deletion shows progress and can be stopped. */
async function remove(database, paths, recursive, { signal, progress }) {
  let total = 0;
  for (const path of paths) {
    for (let after = "", count; after !== null; total += count) {
      if (signal.aborted) throw new Error(`Stopped after deleting ${amount(total)}.`);
      if (total) progress(`Deleted ${amount(total)} so far…`);
      [count, after] = await database.post("delete", { path, recursive, after });
    }
  }
  toast(`Deleted ${amount(total)}`);
}

/** An element that shows `describe(extent)` once what lies at a path has been counted. */
function counted(database, path, describe) {
  const element = h("div.stack.tight", h("p.muted", "Counting…"));
  database
    .get("extent", { path })
    .then(describe, problem)
    .then((content) => fill(element, content));
  return element;
}

export function deleteDocument(database, path) {
  let all;
  const body = counted(database, path, ({ own, below, exact }) => {
    all = below > 0 && checkbox(`Also delete ${amount(below, exact)} in its subcollections`, { checked: !own });
    return [all.element, h("p.muted", FINAL)];
  });
  dialog(`Delete ${path}?`, body, "Delete", (task) => remove(database, [path], Boolean(all?.input?.checked), task));
}

export function deleteDocuments(database, paths, deleted) {
  const all = checkbox("Also delete everything in their subcollections");
  dialog(`Delete ${amount(paths.length)}?`, [all.element, h("p.muted", FINAL)], "Delete", (task) =>
    remove(database, paths, all.input.checked, task).then(deleted),
  );
}

export function deleteCollection(database, path) {
  const typed = textInput("Collection id", { placeholder: idOf(path) });
  const body = [
    counted(database, path, ({ own, below, exact }) => {
      const nested = below > 0 && `, and ${amount(below, exact)} in their subcollections`;
      return h("p", "This deletes ", h("strong", amount(own, exact), nested), `. ${FINAL}`);
    }),
    labelled("To confirm, type the collection's id", typed),
  ];
  dialog(`Delete the collection ${path}?`, body, "Delete", (task) => {
    if (typed.value.trim() === idOf(path).trim()) return remove(database, [path], true, task);
    throw Object.assign(new Error(`Type ${idOf(path)} to confirm.`), { input: typed });
  });
}
