// The rows and cells of the table. Those whose values are the same are kept, so live data takes away no click or focus.

import { fill, h } from "../lib/dom.js";
import { href } from "../lib/route.js";
import { fieldPath, fingerprint, valueAt } from "../values/types.js";
import { valueView } from "../values/view.js";
import { editField } from "./dialogs.js";
import { idOf, pathOf } from "./paths.js";

const COLUMNS_SHOWN = 60;
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const ARROWS = { ascending: " ↑", descending: " ↓" };

const tick = (label, onclick) => h("input", { type: "checkbox", "aria-label": label, onclick });

export class Grid {
  #names = new Set(); // every field seen so far, so that columns stay as the pages turn
  #rows = new Map(); // by path
  #headings = new Map(); // by field path
  #chosen = new Set(); // paths, of this page and others
  #lastTicked = null;
  #all = tick("Select all on this page", () => this.#choose([...this.#rows.keys()], this.#all.checked));
  #corner = h("th.tick", this.#all);
  #head = h("tr");
  #body = h("tbody", { onkeydown: (event) => this.#press(event) });

  /** `sort(order)` is called for a click on a heading, and `selected(paths)` when the selection changes. */
  constructor(database, { sort, selected }) {
    Object.assign(this, { database, sort, selected });
    this.element = h("table.grid", h("thead", this.#head), this.#body);
  }

  clearSelection() {
    this.#choose([...this.#chosen], false);
  }

  /** `order` is the `[field, direction]` that the documents come in. */
  draw(documents, order) {
    for (const { fields = {} } of documents) {
      for (const name of Object.keys(fields)) this.#names.add(name);
    }
    const names = [...this.#names].sort().slice(0, COLUMNS_SHOWN);
    const beyond = this.#names.size - names.length;
    const headings = names.map((name) => this.#heading(name, fieldPath([name]), order));
    const rest = beyond > 0 && h("th", `and ${beyond} more`);
    fill(this.#head, this.#corner, this.#heading("id", "__name__", order), headings, rest);

    const kept = this.#rows;
    this.#rows = new Map();
    for (const { name, fields } of documents) {
      const path = pathOf(name);
      const row = kept.get(path) ?? this.#newRow(path);
      this.#rows.set(path, row);
      fill(
        row.element,
        row.start,
        names.map((each) => this.#cell(row, each, valueAt(fields, [each]))),
      );
    }
    fill(
      this.#body,
      [...this.#rows.values()].map((row) => row.element),
    );
    this.#showSelection();
    if (!this.#body.querySelector("td[tabindex='0']")) this.#body.querySelector("td.cell")?.setAttribute("tabindex", 0);
  }

  #heading(name, field, [sorted, direction]) {
    if (!this.#headings.has(field)) this.#headings.set(field, h("th", { scope: "col" }, h("button.quiet.mono")));
    const heading = this.#headings.get(field);
    const now = (heading.ariaSort = sorted === field ? direction.toLowerCase() : null);
    const following = now === "descending" ? [] : [[field, now ? "DESCENDING" : "ASCENDING"]];
    fill(heading.firstChild, name, ARROWS[now]).onclick = () => this.sort(following);
    return heading;
  }

  #newRow(path) {
    const box = tick(`Select ${idOf(path)}`, ({ shiftKey }) => {
      const paths = [...this.#rows.keys()];
      const from = shiftKey && this.#rows.has(this.#lastTicked) ? this.#lastTicked : path;
      const [first, last] = [paths.indexOf(from), paths.indexOf((this.#lastTicked = path))].sort((a, b) => a - b);
      this.#choose(paths.slice(first, last + 1), box.checked);
    });
    const link = h("a.value", { href: href("data", { path }), dir: "auto" }, idOf(path));
    return {
      path,
      box,
      element: h("tr"),
      start: [h("td.tick", box), h("th", { scope: "row" }, link)],
      cells: new Map(),
    };
  }

  #cell({ path, cells }, name, value) {
    if (!cells.has(name))
      cells.set(name, { element: h("td.cell", { tabindex: -1, onfocus: this.#enter }), state: null });
    const cell = cells.get(name);
    const edit = () => editField(this.database, path, [name], value, cell.element);
    if (this.database.writable) cell.element.ondblclick = edit;
    if (cell.state !== (cell.state = fingerprint(value))) fill(cell.element, value && valueView(value));
    return cell.element;
  }

  #choose(paths, wanted) {
    for (const path of paths) this.#chosen[wanted ? "add" : "delete"](path);
    this.#showSelection();
    this.selected([...this.#chosen]);
  }

  #showSelection() {
    const ticks = [...this.#rows.values()].map(({ path, box }) => (box.checked = this.#chosen.has(path)));
    this.#all.checked = ticks.length > 0 && ticks.every(Boolean);
    this.#all.indeterminate = !this.#all.checked && ticks.includes(true);
  }

  /** Tab stops at one cell only, and the arrow keys reach the others. */
  #enter = ({ target }) => {
    this.#body.querySelector("td[tabindex='0']")?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
  };

  #press(event) {
    const { target: cell, key } = event;
    if (!cell.matches("td.cell") || !(key === "Enter" || MOVES[key])) return;
    event.preventDefault();
    if (key === "Enter") return cell.ondblclick?.();
    const [across, down] = MOVES[key];
    const wanted = this.#body.rows[cell.parentNode.sectionRowIndex + down]?.cells[cell.cellIndex + across];
    if (wanted?.matches("td.cell")) wanted.focus();
  }
}
