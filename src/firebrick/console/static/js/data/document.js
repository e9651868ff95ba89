// The pane that shows one document.

import { fill, h } from "../lib/dom.js";
import { dateAndTime } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href } from "../lib/route.js";
import { addButton, empty, iconButton, problem } from "../lib/widgets.js";
import { fieldPath, sortedFields } from "../values/types.js";
import { fieldTree } from "../values/view.js";
import { addDocument, addField, deleteDocument, deleteField, editField } from "./dialogs.js";
import { idOf, join } from "./paths.js";

const SUBCOLLECTIONS_SHOWN = 100; // the first pane lists them all, once one is opened

export class DocumentPane {
  element = h("section.pane.card", { "aria-label": "Document" });
  #path = null;
  #shown = null;
  #header = h("header");
  #body = h("div.scroll");

  constructor(database) {
    this.database = database;
    fill(this.element, this.#header, this.#body);
  }

  show(path) {
    this.#path = path;
    if (path) return this.refresh();
    this.#shown = null;
    fill(this.#header);
    fill(this.#body, empty("file", "No document chosen", "Pick one to see its fields and subcollections."));
  }

  async refresh() {
    const path = this.#path;
    if (!path) return;
    try {
      const [found, collections] = await Promise.all([
        this.database.get("document", { path }),
        this.database.get("children", { path, limit: SUBCOLLECTIONS_SHOWN }),
      ]);
      const state = JSON.stringify([path, found?.updateTime, collections]);
      if (path !== this.#path || state === this.#shown) return;
      this.#shown = state;
      this.#draw(path, found, collections);
    } catch (error) {
      this.#shown = null;
      fill(this.#body, h("section", problem(error)));
    }
  }

  #draw(path, found, collections) {
    const { database } = this;
    const fields = found?.fields ?? {};
    const tools = (names, value) => [
      iconButton("write", `Edit ${fieldPath(names)}`, () => editField(database, path, names, value)),
      iconButton("trash", `Delete ${fieldPath(names)}`, () => deleteField(database, path, names)),
    ];
    const heading = (title, button) => h("div.row", h("h3.grow", title), button);
    const link = ({ id }) => h("a.button.mono", { href: href("data", { path: join(path, id) }) }, icon("folder"), id);
    const when = (time) => dateAndTime(new Date(time));
    fill(this.#header, icon("file"), h("h2", idOf(path)),
      found && iconButton("trash", "Delete document", () => deleteDocument(database, path)));
    fill(this.#body,
      h("section",
        heading("Subcollections", addButton("Start collection", () => addDocument(database, path))),
        h("div.row", collections.map(link))),
      h("section",
        heading("Fields", addButton("Add field", () => addField(database, path, fields))),
        found
          ? fieldTree(sortedFields(fields), tools)
          : h("p.notice.warn", "This document does not exist. Queries do not return it, though it may have subcollections.")),
      found && h("section.muted", h("small", `Created ${when(found.createTime)} · updated ${when(found.updateTime)}`)),
    );
  }
}
