// Showing values.

import { h } from "../lib/dom.js";
import { clip, plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { TYPES, fingerprint, membersOf, typeOf } from "./types.js";

const TEXT_SHOWN = 2000; // characters; the editor has the rest
const MEMBERS_IN_A_LINE = 20;
export const MEMBERS_AT_ONCE = 200;
const OPEN_UP_TO = 12; // members; larger maps and arrays start folded

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

/** Such text would otherwise carry the commas and numbers around it along. */
const isolated = (text) => (RIGHT_TO_LEFT.test(text) ? `\u2068${text}\u2069` : text);

/** A value on one line. */
export function summary(value) {
  const type = typeOf(value);
  const some = (members, show) =>
    members.slice(0, MEMBERS_IN_A_LINE).map(show).join(", ") +
    (members.length > MEMBERS_IN_A_LINE ? `, … (${members.length} in all)` : "");
  if (type === "array") return `[${some(membersOf(value), ([, part]) => isolated(summary(part)))}]`;
  if (type === "map")
    return `{${some(membersOf(value), ([name, part]) => `${isolated(name)}: ${isolated(summary(part))}`)}}`;
  if (type === "vector") return some(TYPES.vector.text(value).split(", "), String);
  const text = clip(TYPES[type].text(value), TEXT_SHOWN);
  if (type === "double" && /^-?\d+$/.test(text)) return `${text}.0`;
  return type === "string" ? `"${text}"` : text;
}

export function documentLink(name) {
  const [, db, path] = name.match(/^(.+?\/databases\/[^/]+)\/documents\/?(.*)$/s);
  return h("a.value", { href: href("data", { db, path }) }, path);
}

export function valueView(value) {
  const type = typeOf(value);
  return type === "reference"
    ? documentLink(value.referenceValue)
    : h("span.value", { "data-type": type, dir: type === "string" && "auto" }, summary(value));
}

/**
 * Rows for the members of a map or an array. `tools(names, value)` gives the buttons of a field; it is not asked
 * about what lies inside an array, which has no field path. A `drawn` map that is passed again lets the rows of
 * unchanged fields be used again, so that a live document does not fold up or lose the focus.
 */
export function fieldTree(members, tools, within = [], drawn = new Map()) {
  const rows = members.slice(0, MEMBERS_AT_ONCE).map(([name, value]) => {
    const state = fingerprint(value);
    if (drawn.get(name)?.state !== state)
      drawn.set(name, { state, row: fieldRow(name, value, tools, [...within, name]) });
    return drawn.get(name).row;
  });
  const rest = members.slice(MEMBERS_AT_ONCE);
  const onclick = ({ target }) => target.replaceWith(...fieldTree(rest, tools, within, drawn));
  return rest.length ? [...rows, h("button.quiet", { onclick }, `Show more (${rest.length} left)`)] : rows;
}

function fieldRow(name, value, tools, names) {
  const type = typeOf(value);
  const row = (tag, content) =>
    h(
      `${tag}.field`,
      h("bdi.name.mono", name),
      h("span.content", content),
      h("span.type", type),
      h("span.tools", tools?.(names, value)),
    );
  if (TYPES[type].text) return row("div", valueView(value));

  const members = membersOf(value);
  const size = h("span.value", { "data-type": type }, plural(members.length, type === "map" ? "field" : "item"));
  const nested = h("div.nested");
  const unfold = () => nested.firstChild || nested.append(...fieldTree(members, type === "map" ? tools : null, names));
  const open = members.length <= OPEN_UP_TO && names.length < 3;
  if (open) unfold();
  return h("details", { open, ontoggle: unfold }, row("summary", size), nested);
}
