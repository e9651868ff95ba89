// Queries that took long, by shape.

import { h } from "../lib/dom.js";
import { dateAndTime, duration, number } from "../lib/format.js";
import { go, href, oneOf } from "../lib/route.js";
import { badge, empty, liveView, pageHeader, select, table } from "../lib/widgets.js";

const PERIODS = { 1: "Last hour", 24: "Last day", 168: "Last 7 days" };
const ORDERS = {
  seconds: "Most time in all",
  slowest_seconds: "Slowest run",
  runs: "Most runs",
  last_time: "Most recent",
};
const REFRESH_SECONDS = 5;
const MANY = 1000;

/** The likeliest reason, as far as the counts tell. */
function reason({ shape, runs, unindexed, index_entries: entries, documents, results }) {
  const scanned = Math.max(entries, documents) / runs;
  if (unindexed)
    return [
      "It read documents in place of an ",
      h("a", { href: href("indexes") }, "index"),
      " that was not built yet.",
    ];
  if (results / runs > MANY) return "It has many results. Fetch them a page at a time, with a limit and a cursor.";
  if (scanned < MANY) return "It scanned little. Its documents are large, or the server or the client was busy.";
  if (shape.includes(" offset ?")) return "An offset scans all that it skips. Use a cursor.";
  return "It scanned far more than it returned. A composite index, or a count that is kept in a field, may help.";
}

function report({ queries, threshold_seconds: threshold }, order) {
  const slow = `A query is slow if it takes ${duration(threshold)} or more, up to sending its last result.`;
  if (!queries.length) return h("div.card", empty("clock", "No slow queries in this period", slow));
  const shape = (query) =>
    h(
      "div.shape",
      h("code", query.shape),
      query.unfinished > 0 && h("div", badge(`${number(query.unfinished)} failed or given up`, "bad")),
      h("small", reason(query)),
      h("small.muted", `${query.indexes.join(" ")} · last on ${dateAndTime(new Date(query.last_time * 1000))}`),
    );
  const average = (heading, amount, format = number) => [
    heading,
    (query) => format(amount(query) / query.runs),
    "numeric",
  ];
  const columns = [
    ["Query", shape],
    ["Slow runs", (query) => number(query.runs), "numeric"],
    average("Average", (query) => query.seconds, duration),
    ["Slowest", (query) => duration(query.slowest_seconds), "numeric"],
    average("Scanned", (query) => Math.max(query.index_entries, query.documents)),
    average("Results", (query) => query.results),
  ];
  return h(
    "section.card",
    table(
      columns,
      queries.toSorted((one, other) => other[order] - one[order]),
    ),
    h("footer", slow, " Scanned and Results are averages. No value and no document id is kept."),
  );
}

export default function slowPage({ database, params, signal }) {
  const [hours, order] = [oneOf(PERIODS, params.hours, "24"), oneOf(ORDERS, params.order)];
  const [period, sorting] = [select("Period", PERIODS, hours), select("Sort by", ORDERS, order)];
  period.onchange = sorting.onchange = () => go("slow", { hours: period.value, order: sorting.value });
  const load = () => database.get("slow-queries", { hours });
  return [
    pageHeader("Slow queries", "The queries, listeners and pipelines that apps have waited for.", sorting, period),
    liveView(signal, load, (found) => report(found, order), REFRESH_SECONDS),
  ];
}
