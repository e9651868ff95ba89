// A list of ids that loads more as it is scrolled, and has elements only for the rows in view.

import { fill, h } from "../lib/dom.js";
import { empty, problem } from "../lib/widgets.js";

const ROW_PIXELS = 32;
const PAGE_ROWS = 200;
const MARGIN_ROWS = 10;
// Browsers cannot lay out an endless element, so past this many rows the earliest are dropped from the list.
const ROWS_KEPT = 200_000;

export const placeholder = (symbol, title) => (error) =>
  error ? h("div.padded", problem(error)) : empty(symbol, title);

export class IdList {
  #items = []; // {id, missing}
  #more = true;
  #selected = null;
  #start = "";
  #work = Promise.resolve();
  #waiting = false;
  #staleAbove = 0; // rows above this were not read again at the last change
  #spacer = h("div");

  /**
   * `load(start, inclusive, limit)` resolves to the items from an id on, `choose(id, byKey)` is called when the user
   * picks one, and `placeholder(error)` is shown in place of an empty list.
   */
  constructor(label, { load, choose, placeholder }) {
    Object.assign(this, { load, choose, placeholder, prefix: label.toLowerCase() });
    this.element = h("div.list.mono", {
      role: "listbox",
      tabindex: 0,
      "aria-label": label,
      onscroll: () => this.#draw(),
      onkeydown: (event) => this.#press(event),
    });
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** Begin again at an id. */
  startAt(id) {
    this.#queue(async () => {
      this.#start = id;
      this.#staleAbove = 0;
      await this.#loadFrom(0, PAGE_ROWS);
      this.element.scrollTop = 0;
    });
  }

  /** Read the rows in view again. Those above and below are read when they are reached. */
  refresh() {
    const row = (this.#staleAbove = Math.max(0, this.#firstRow() - PAGE_ROWS / 4));
    return this.#queue(() => this.#loadFrom(row, PAGE_ROWS));
  }

  select(id) {
    this.#selected = id;
    this.#draw();
  }

  /** Scroll to an id. `ifBeyond` is called if it may lie past the rows that are loaded. */
  reveal(id, ifBeyond) {
    this.#work = this.#work.then(() => {
      const row = this.#items.findIndex((item) => item.id === id);
      if (row >= 0) this.#scrollTo(row);
      else if (this.#more) ifBeyond();
    });
  }

  #scrollTo(row) {
    const { scrollTop, clientHeight } = this.element;
    const top = row * ROW_PIXELS;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW_PIXELS - clientHeight));
  }

  #firstRow() {
    return Math.max(0, Math.floor(this.element.scrollTop / ROW_PIXELS) - MARGIN_ROWS);
  }

  #queue(task) {
    this.#work = this.#work.then(task).then(
      () => this.#draw(),
      (error) => fill(this.element, this.placeholder(error)),
    );
    return this.#work;
  }

  async #loadFrom(row, limit) {
    const before = this.#items[row - 1];
    const page = await this.load(before?.id ?? this.#start, !before, limit);
    this.#items.splice(before ? row : 0, Infinity, ...page);
    this.#more = page.length === limit;
    if (this.#items.length > ROWS_KEPT) {
      this.#items.splice(0, ROWS_KEPT / 2);
      this.#start = this.#items[0].id;
      this.element.scrollTop -= (ROWS_KEPT / 2) * ROW_PIXELS;
    }
  }

  #draw() {
    if (!this.#items.length) return this.#more || fill(this.element, this.placeholder());
    const first = this.#firstRow();
    const last = first + Math.ceil(this.element.clientHeight / ROW_PIXELS) + 2 * MARGIN_ROWS;
    this.#spacer.style.height = `${this.#items.length * ROW_PIXELS}px`;
    if (!this.#spacer.parentNode) fill(this.element, this.#spacer);
    fill(
      this.#spacer,
      this.#items.slice(first, last).map((item, offset) => this.#row(item, first + offset)),
    );
    this.element.setAttribute("aria-activedescendant", this.#spacer.querySelector("[aria-selected=true]")?.id ?? "");
    if (first < this.#staleAbove) this.refresh();
    else if (this.#more && !this.#waiting && last + PAGE_ROWS / 2 > this.#items.length) {
      this.#waiting = true;
      this.#queue(() => this.#loadFrom(this.#items.length, PAGE_ROWS).finally(() => (this.#waiting = false)));
    }
  }

  #row({ id, missing }, position) {
    const row = h(
      missing ? "div.missing" : "div",
      {
        id: `${this.prefix}-${position}`,
        role: "option",
        "aria-selected": String(id === this.#selected),
        title: missing ? `${id} does not exist, but has subcollections` : id,
        onpointerdown: ({ pointerType }) => pointerType === "mouse" && this.choose(id), // a live list redraws mid-click
        onclick: () => this.choose(id),
      },
      h("bdi", id),
    );
    row.style.top = `${position * ROW_PIXELS}px`;
    return row;
  }

  #press(event) {
    const page = Math.floor(this.element.clientHeight / ROW_PIXELS);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity }[
      event.key
    ];
    if (!step || !this.#items.length) return;
    event.preventDefault();
    const current = this.#items.findIndex((item) => item.id === this.#selected);
    const row = Math.max(0, Math.min(this.#items.length - 1, current + step));
    this.#scrollTo(row);
    this.select(this.#items[row].id);
    this.choose(this.#selected, true);
  }
}
