// What the query and pipeline pages show after a run.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { card, empty, problem, table } from "../lib/widgets.js";
import { fieldPath, namesOf, valueAt } from "../values/types.js";
import { documentLink, valueView } from "../values/view.js";

export const ROWS_SHOWN = 500;
const COLUMNS_SHOWN = 30;

/** `first` has the fields to show first, as typed. `cut` says why there are more results than these, if there are. */
export function resultsCard(rows, { first = [], cut } = {}) {
  if (!rows.length) return h("div.card", empty("search", "No results", "Nothing matches."));
  const topLevel = [...new Set(rows.flatMap(({ fields = {} }) => Object.keys(fields)))].sort().map((name) => [name]);
  const wanted = [...first.filter((field) => field !== "__name__").map(namesOf), ...topLevel];
  const paths = [...new Map(wanted.map((names) => [fieldPath(names), names])).values()];
  const cell = (value) => value && valueView(value);
  const columns = paths
    .slice(0, COLUMNS_SHOWN)
    .map((names) => [names.join("."), (row) => cell(valueAt(row.fields, names))]);
  if (rows.some(({ name }) => name)) columns.unshift(["Document", ({ name }) => name && documentLink(name)]);
  const narrowed = paths.length > COLUMNS_SHOWN && `${COLUMNS_SHOWN} of ${plural(paths.length, "field")}`;
  const notes = [cut, narrowed].map((note) => note && h("span.muted", note));
  return card(`${cut ? "The first " : ""}${plural(rows.length, "result")}`, notes, table(columns, rows));
}

/** An error, with a way to create the index if one is missing. */
export function queryProblem(error) {
  const missing = error.message.match(/#\/indexes\?\S*create=([\w-]+)/);
  if (!missing) return problem(error);
  return h(
    "div.notice.warn.row",
    { role: "alert" },
    h("span.grow", error.message.replace(/ You can create it here: .*/s, "")),
    h("a.button.primary", { href: href("indexes", { create: missing[1] }) }, "Go to the index"),
  );
}
