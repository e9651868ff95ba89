// What can be done with a whole collection, in whichever way it is shown.

import { menu } from "../lib/menu.js";
import { go } from "../lib/route.js";
import { iconButton } from "../lib/widgets.js";
import { deleteCollection } from "./deleting.js";
import { addDocument } from "./dialogs.js";
import { exportFile, importFile } from "./files.js";
import { idOf } from "./paths.js";

/** `added(path)` is called for a new document, in place of opening it. */
export const collectionActions = (database, path, added) => [
  iconButton("search", "Query this collection", () => go("query", { from: path })),
  database.writable && iconButton("plus", "Add document", () => addDocument(database, path, { added })),
  menu("More for this collection", [
    database.writable && ["upload", "Import…", () => importFile(database, path)],
    ["download", "Export…", () => exportFile(database, [path], path, idOf(path))],
    database.writable && ["trash", "Delete collection…", () => deleteCollection(database, path)],
  ]),
];

export const databaseActions = (database) =>
  menu("More for this database", [
    database.writable && ["upload", "Import…", () => importFile(database, "")],
    ["download", "Export…", () => exportFile(database, [""], "every collection", database.project)],
  ]);
