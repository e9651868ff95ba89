// Draws a heat map, with keys down and time across, and turns pointer and keys into hovering and zooming.

import { fill, h } from "../lib/dom.js";
import { dateAndTime, timeOfDay } from "../lib/format.js";
import { colour, heatOf } from "./palette.js";

const TIME_LABELS = 6;
const LABEL_SHARE = 0.04; // of the height, between the names of two groups of keys
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const percent = (share) => `${100 * share}%`;
const clamp = (value, length) => Math.max(0, Math.min(length - 1, Math.floor(value)));

function placed(element, sides) {
  for (const [side, share] of Object.entries(sides)) element.style[side] = percent(share);
  return element;
}

export class Chart {
  #map = null;
  #cursor = null; // [column, row]
  #anchor = null; // where the selection began
  #canvas = h("canvas");
  #keys = h("div.keys");
  #times = h("div.times");
  #boundaries = h("div");
  #selection = h("div.selection", { hidden: true });
  #tooltip = h("div.tooltip", { hidden: true, role: "status" });

  /** `describe(value)` words a cell, and `zoom({start, end, low, high})` is called with what the user selects. */
  constructor({ describe, zoom }) {
    Object.assign(this, { describe, zoom });
    this.plot = h(
      "div.plot",
      {
        tabindex: 0,
        role: "application",
        "aria-label": "Heat map. Arrow keys move, Shift and arrow keys select, Enter zooms in.",
        onpointerdown: (event) => {
          this.plot.setPointerCapture(event.pointerId);
          this.#anchor = this.#cellAt(event);
        },
        onpointermove: (event) => this.#moveTo(this.#cellAt(event)),
        onpointerup: () => this.#zoomToSelection(),
        onpointerleave: () => this.#moveTo(null),
        onblur: () => this.#moveTo(null),
        onkeydown: (event) => this.#press(event),
      },
      this.#canvas,
      this.#boundaries,
      this.#selection,
      this.#tooltip,
    );
    this.element = h("div.heatmap", this.#keys, this.plot, this.#times);
  }

  /** Whether the user is looking at a cell, which new data would move away. */
  get inUse() {
    return this.#cursor !== null;
  }

  draw(map, white) {
    this.#map = map;
    const { columns, rows, cells } = map;
    const image = new ImageData(columns, rows.length);
    cells.forEach((value, at) => image.data.set([...colour(heatOf(value, white)), 255], 4 * at));
    Object.assign(this.#canvas, { width: columns, height: rows.length }).getContext("2d").putImageData(image, 0, 0);

    fill(
      this.#boundaries,
      map.boundaries.map(({ row, name }) =>
        placed(h("div.boundary", h("span", `shard ${name}`)), { top: row / rows.length }),
      ),
    );
    fill(this.#keys, this.#groupLabels());
    const wording = columns * map.column_seconds > 86400 ? dateAndTime : timeOfDay;
    const labels = Math.min(TIME_LABELS, columns + 1);
    fill(
      this.#times,
      Array.from({ length: labels }, (_, at) => h("span", wording(this.#timeOf((at * columns) / (labels - 1))))),
    );
    this.#moveTo(null);
  }

  #groupLabels() {
    const { rows } = this.#map;
    const starts = [...rows.keys()].filter((at) => rows[at].group !== rows[at - 1]?.group);
    const groups = starts.map((start, at) => ({ start, size: (starts[at + 1] ?? rows.length) - start }));
    const middles = []; // of the names so far; the largest groups choose first
    return groups
      .sort((a, b) => b.size - a.size)
      .map(({ start, size }) => {
        const { group, first, last } = rows[start];
        const middle = (start + size / 2) / rows.length;
        const fits = middles.every((other) => Math.abs(other - middle) >= LABEL_SHARE) && middles.push(middle);
        const name = size === 1 && first === last && !group.includes(" ") ? first : group;
        return placed(h("div", { title: name }, fits && h("span", name)), {
          top: start / rows.length,
          height: size / rows.length,
        });
      });
  }

  #timeOf(column) {
    return new Date((this.#map.start + column * this.#map.column_seconds) * 1000);
  }

  #cellAt({ clientX, clientY }) {
    const box = this.plot.getBoundingClientRect();
    const {
      columns,
      rows: { length },
    } = this.#map;
    return [
      clamp(((clientX - box.left) / box.width) * columns, columns),
      clamp(((clientY - box.top) / box.height) * length, length),
    ];
  }

  /** The first and last column, and the first and last row, between the anchor and the cursor. */
  #selected() {
    return [0, 1].flatMap((axis) => [this.#cursor[axis], (this.#anchor ?? this.#cursor)[axis]].sort((a, b) => a - b));
  }

  #moveTo(cell) {
    this.#cursor = cell;
    this.#tooltip.hidden = this.#selection.hidden = !cell;
    if (!cell) return void (this.#anchor = null);
    const { columns, rows, cells } = this.#map;
    const [left, right, top, bottom] = this.#selected();
    placed(this.#selection, {
      left: left / columns,
      width: (right - left + 1) / columns,
      top: top / rows.length,
      height: (bottom - top + 1) / rows.length,
    });

    const [column, row] = cell;
    const { first, last } = rows[row];
    const key = (name, text) => [h("dt", name), h("dd.mono", text)];
    fill(
      this.#tooltip,
      h("strong", this.describe(cells[row * columns + column])),
      h(
        "dl",
        key("At", dateAndTime(this.#timeOf(column))),
        first === last ? key("Key", first) : [key("From", first), key("To", last)],
      ),
    );
    const [x, y] = [(column + 0.5) / columns, (row + 0.5) / rows.length];
    placed(this.#tooltip, { left: x, top: y }).style.translate = [x, y]
      .map((share) => (share > 0.5 ? "calc(-100% - 14px)" : "14px"))
      .join(" ");
  }

  #zoomToSelection() {
    if (!this.#anchor || !this.#cursor) return;
    const [left, right, top, bottom] = this.#selected();
    const { start, column_seconds: seconds, rows } = this.#map;
    this.#anchor = null;
    if (left === right && top === bottom) return;
    this.zoom({
      start: start + left * seconds,
      end: start + (right + 1) * seconds,
      low: rows[top].low,
      high: rows[bottom].high,
    });
  }

  #press(event) {
    if (event.key === "Enter") return this.#zoomToSelection();
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const sizes = [this.#map.columns, this.#map.rows.length];
    const from = this.#cursor ?? sizes.map((size) => size >> 1);
    this.#anchor = event.shiftKey ? (this.#anchor ?? from) : null;
    this.#moveTo(from.map((position, axis) => clamp(position + ARROWS[event.key][axis], sizes[axis])));
  }
}
