// Draws a heat map, with keys down and time across, and turns pointer and keys into hovering and zooming.

import { fill, h } from "../lib/dom.js";
import { dateAndTime, timeOfDay } from "../lib/format.js";
import { colour, heatOf } from "./palette.js";

const TIME_LABELS = 6;
const LABEL_SHARE = 0.04; // of the height, between the names of two groups of keys
const FINGER_SHARE = 0.02; // of the height, within which a second tap is on the same place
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
  #isLooking = false; // a finger cannot hover, so its first tap on a row only shows the keys
  #canvas = h("canvas");
  #keys = h("div.keys");
  #times = h("div.times");
  #boundaries = h("div");
  #selection = h("div.selection", { hidden: true });
  #tooltip = h("div.tooltip", { hidden: true, role: "status" });

  /**
   * `describe(value)` words a cell. `zoom([start, end, low, high])` is called with what the user selects, and
   * `open(path)` with the key of a cell that is clicked.
   */
  constructor({ describe, zoom, open }) {
    Object.assign(this, { describe, zoom, open });
    this.plot = h(
      "div.plot",
      {
        tabindex: 0,
        role: "application",
        "aria-label":
          "Heat map. Arrow keys move, Shift and arrow keys select, Enter zooms in on a selection or opens a key.",
        onpointerdown: (event) => {
          this.plot.setPointerCapture(event.pointerId);
          const [cell, isFinger] = [this.#cellAt(event), event.pointerType === "touch"];
          this.#isLooking = isFinger && !this.#isNear(cell);
          this.#anchor = isFinger && !this.#isLooking ? this.#cursor : cell;
          this.#moveTo(this.#anchor);
        },
        onpointermove: (event) => this.#moveTo(this.#cellAt(event)),
        onpointerup: () => this.#anchor && this.#choose(!this.#isLooking),
        onpointerleave: ({ pointerType }) => pointerType === "touch" || this.#moveTo(null),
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

  #isNear([, row]) {
    return this.#cursor && Math.abs(row - this.#cursor[1]) <= FINGER_SHARE * this.#map.rows.length;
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
    const { first, last, path } = rows[row];
    const key = (name, text) => [h("dt", name), h("dd.mono", text)];
    fill(
      this.#tooltip,
      h("strong", this.describe(cells[row * columns + column])),
      h(
        "dl",
        key("At", dateAndTime(this.#timeOf(column))),
        first === last ? key("Key", first) : [key("From", first), key("To", last)],
      ),
      path && h("small.muted", "Click to open it in Data"),
    );
    const [x, y] = [(column + 0.5) / columns, (row + 0.5) / rows.length];
    const away = (share) => (share > 0.5 ? "calc(-100% - 14px)" : "14px");
    placed(this.#tooltip, { left: x, top: y }).style.translate = `var(--across, ${away(x)}) ${away(y)}`;
  }

  #choose(mayOpen) {
    const [left, right, top, bottom] = this.#selected();
    const { start, column_seconds: seconds, rows } = this.#map;
    this.#anchor = null;
    if (left < right || top < bottom) {
      this.zoom([start + left * seconds, start + (right + 1) * seconds, rows[top].low, rows[bottom].high]);
    } else if (mayOpen && rows[top].path) this.open(rows[top].path);
  }

  #press(event) {
    if (event.key === "Enter") return this.#cursor && this.#choose(true);
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const sizes = [this.#map.columns, this.#map.rows.length];
    const from = this.#cursor ?? sizes.map((size) => size >> 1);
    this.#anchor = event.shiftKey ? (this.#anchor ?? from) : null;
    this.#moveTo(from.map((position, axis) => clamp(position + ARROWS[event.key][axis], sizes[axis])));
  }
}
