// Typing and running a pipeline, and seeing its plan.

import { dialog } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { number, plural, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { step } from "../lib/route.js";
import { card, pageHeader, showResult } from "../lib/widgets.js";
import { unknownFields } from "../query/pipeline-checks.js";
import { parsePipeline } from "../query/pipeline-text.js";
import { ROWS_SHOWN, queryProblem, resultsCard } from "../query/results.js";

const EXAMPLE = `collection("restaurants")
where(avgRating >= 3.5 and priceCategory != "$$$$")
aggregate({restaurants: count(), rating: average(avgRating)}, {city})
sort(descending(restaurants))`;

const WRITING_STAGES = ["update", "delete", "insert", "upsert"];
const ROWS_PREVIEWED = 5;
const EXPLAIN = { mapValue: { fields: { mode: { stringValue: "analyze" }, output_format: { stringValue: "text" } } } };
const [COUNT] = parsePipeline("aggregate({count: count()})");

const limit = (rows) => ({ name: "limit", args: [{ integerValue: rows }] });
const warning = (text) => h("p.notice.warn", text);

export default function pipelinePage({ database, params }) {
  const output = h("div.stack", { "aria-live": "polite" });
  const source = h("textarea.mono", {
    "aria-label": "Pipeline",
    rows: 7,
    spellcheck: "false",
    value: params.text ?? EXAMPLE,
    onkeydown: ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && start(),
  });

  async function execute(stages) {
    const structuredPipeline = { pipeline: { stages }, options: { explain_options: EXPLAIN } };
    const answers = await database.call("executePipeline", { structuredPipeline });
    return { rows: answers.flatMap(({ results = [] }) => results), plan: answers.at(-1).explainStats?.data.value };
  }

  const count = async (stages) => Number((await execute([...stages, COUNT])).rows[0].fields.count.integerValue);

  function outcome({ rows, plan }) {
    const cut = rows.length > ROWS_SHOWN && "The console shows no more. Narrow the pipeline, or add offset(…).";
    return [resultsCard(rows.slice(0, ROWS_SHOWN), { cut }), plan && card("Plan", null, h("pre.plan", plan))];
  }

  /** Run all but the writing stage, and show what reaches it. */
  async function confirm(stages) {
    const [reading, { name, args }] = [stages.slice(0, -1), stages.at(-1)];
    if (!database.writable) throw new Error(`This key is read-only, so a pipeline cannot ${name}.`);
    const assigning = args.slice(0, 1).map((fields) => ({ name: "add_fields", args: [fields] }));
    const [reached, all, { rows }] = await Promise.all([
      count(reading),
      reading.length > 1 && count(reading.slice(0, 1)),
      execute([...reading, limit(ROWS_PREVIEWED), ...assigning]),
    ]);
    const warnings = await unknownFields(database, stages);
    if (!reached)
      return [warnings.map(warning), h("p.notice.info", `Nothing matches, so there is nothing to ${name}.`)];
    const what = `${words(name)} ${plural(reached, "document")}`;
    const body = [
      reached === all && warning(`The stages before ${name}() leave nothing out: all ${number(all)} reach it.`),
      warnings.map(warning),
      resultsCard(rows, { cut: reached > rows.length && `Of ${number(reached)} that match now.` }),
      h("p.muted", "This cannot be undone."),
    ];
    dialog(`${what}?`, body, what, async () => fill(output, outcome(await execute(stages))));
    return null;
  }

  /** An address alone never leads to a write, nor to the offer of one. */
  const run = (mayWrite) =>
    showResult(
      output,
      async () => {
        const stages = parsePipeline(source.value);
        if (WRITING_STAGES.includes(stages.at(-1).name)) return mayWrite && confirm(stages);
        const results = outcome(await execute([...stages, limit(ROWS_SHOWN + 1)]));
        return [(await unknownFields(database, stages)).map(warning), results];
      },
      queryProblem,
    );

  function start() {
    step("pipeline", { text: source.value });
    run(true);
  }

  if (params.text) run(false);
  return [
    pageHeader("Pipeline", "Filter, group and join on the server. Write one stage on each line."),
    h(
      "div.card.padded.stack.tight",
      source,
      h(
        "div.row",
        h("span.muted.grow", "A bare name is a field, and text goes in double quotes. Ctrl+Enter runs."),
        h("button.primary", { onclick: start }, icon("play"), "Run"),
      ),
    ),
    output,
  ];
}
