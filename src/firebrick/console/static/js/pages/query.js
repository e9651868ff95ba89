// Building and running a query, and seeing its plan.

import { isCollection, parentOf, pastedPlace, withoutOuterSlashes } from "../data/paths.js";
import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { go, listIn, oneOf, remember, step } from "../lib/route.js";
import { card, pageHeader, readerOf, select, showResult, stats, table, textInput } from "../lib/widgets.js";
import { filterList, orderList, structuredQuery, typeHints } from "../query/clauses.js";
import { ROWS_SHOWN, queryProblem, resultsCard } from "../query/results.js";

const SCOPES = { collection: "collection", group: "collection group" };
const MATCHES = { AND: "all of", OR: "any of" };
const COUNT = [{ alias: "count", count: {} }];

function planView({ planSummary, executionStats: run }) {
  const indexes = planSummary?.indexesUsed ?? [];
  const columns = [
    ["Index", (index) => h("code", index.properties)],
    ["Scope", (index) => index.query_scope],
  ];
  return [
    stats({
      "Index entries scanned": number(run.debugStats.index_entries_scanned),
      "Documents read": number(run.debugStats.documents_scanned),
      "Billable reads": number(run.readOperations ?? 0),
      Time: duration(parseFloat(run.executionDuration)),
    }),
    card("Plan", null, table(columns, indexes)),
  ];
}

/** `asked` is the state of the page, as its address has it. */
async function answer(database, asked) {
  const { from: path, scope, where, order, limit, run } = asked;
  const [parent, query] = [parentOf(path), structuredQuery({ ...asked, path, group: scope === "group" })];
  const [verb, request] =
    run === "count"
      ? ["runAggregationQuery", { structuredAggregationQuery: { structuredQuery: query, aggregations: COUNT } }]
      : ["runQuery", { structuredQuery: { ...query, limit } }];
  const answers = await database.call(verb, { ...request, explainOptions: { analyze: true } }, parent);
  const rows = answers.flatMap(
    ({ document, result }) => document ?? (result ? { fields: result.aggregateFields } : []),
  );
  const plan = planView(answers.findLast((each) => each.explainMetrics).explainMetrics);
  const hints = (documents) => typeHints(where, documents, (meant) => go("query", { ...asked, where: meant }));
  // These look further by themselves, so that the plan and its figures are those of the query as it was asked.
  const peek = (offset) => database.post("rows", { path: parent, query: { ...query, offset, limit: 1 } });
  if (run === "count") return [hints(await peek(0)), resultsCard(rows), plan];
  const isCut = rows.length === limit && (await peek(limit)).length > 0;
  const cut = isCut && `The limit of ${limit} cut off the rest. Count tells how many there are.`;
  return [hints(rows), resultsCard(rows, { first: [...where, ...order].map(([field]) => field), cut }), plan];
}

export default function queryPage({ database, params }) {
  const scope = select("Scope", SCOPES, oneOf(SCOPES, params.scope));
  const from = textInput("Collection path", { value: params.from ?? "", required: true });
  const typedPath = readerOf(from, params.from ?? "");
  const match = select("Combine filters", MATCHES, oneOf(MATCHES, params.match));
  const filters = filterList(database, listIn(params.where));
  const orders = orderList(listIn(params.order));
  const bounds = { min: 1, max: ROWS_SHOWN, required: true };
  const limit = h("input", { type: "number", "aria-label": "Limit", ...bounds, value: params.limit ?? 50 });
  const output = h("div.stack", { "aria-live": "polite" });

  function start(run, record) {
    try {
      const asked = {
        from: typedPath() === params.from ? withoutOuterSlashes(params.from) : pastedPlace(typedPath()).path,
        scope: scope.value,
        match: match.value,
        where: filters.read(),
        order: orders.read(),
        limit: Number(limit.value),
        run,
      };
      if (!isCollection(asked.from)) throw new Error(`"${asked.from}" is not the path of a collection.`);
      record("query", asked);
      showResult(output, () => answer(database, asked), queryProblem);
    } catch (error) {
      showResult(output, () => Promise.reject(error));
      error.input?.focus();
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    start(event.submitter?.value || "rows", step);
  }

  if (params.run) start(params.run, remember);
  const clause = (name, ...controls) => [h("h3", name), h("div.controls", controls)];
  from.classList.add("grow");
  return [
    pageHeader("Query", "Run a query as an app would, and see which indexes answer it."),
    h(
      "form.card.clauses",
      { onsubmit },
      clause("From", scope, from),
      clause("Where", match, filters.element),
      clause("Order by", orders.element),
      clause(
        "Limit",
        limit,
        h("span.grow"),
        h("button.primary", icon("play"), "Run"),
        h("button", { value: "count" }, "Count"),
      ),
    ),
    output,
  ];
}
