// Typing and running a pipeline, and seeing its plan.

import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { remember } from "../lib/route.js";
import { card, dialog, pageHeader, showResult } from "../lib/widgets.js";
import { parsePipeline } from "../query/pipeline-text.js";
import { ROWS_SHOWN, queryProblem, resultsCard } from "../query/results.js";

const EXAMPLE = `collection("restaurants")
where(avgRating >= 3.5 and priceCategory != "$$$$")
aggregate({restaurants: count(), rating: average(avgRating)}, {city})
sort(descending(restaurants))`;

const WRITING_STAGES = ["update", "delete", "insert", "upsert"];
const EXPLAIN = { mapValue: { fields: { mode: { stringValue: "analyze" }, output_format: { stringValue: "text" } } } };

export default function pipelinePage({ database, params }) {
  const output = h("div.stack", { "aria-live": "polite" });
  const source = h("textarea.mono", {
    "aria-label": "Pipeline",
    rows: 7,
    spellcheck: "false",
    value: params.text ?? EXAMPLE,
    onkeydown: ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && start(),
  });

  async function run(stages) {
    const structuredPipeline = { pipeline: { stages }, options: { explain_options: EXPLAIN } };
    const answers = await database.call("executePipeline", { structuredPipeline });
    const plan = answers.at(-1).explainStats?.data.value;
    return [
      resultsCard(answers.flatMap(({ results = [] }) => results)),
      plan && card("Plan", null, h("pre.plan", plan)),
    ];
  }

  function start() {
    remember("pipeline", { text: source.value });
    showResult(
      output,
      async () => {
        const stages = parsePipeline(source.value);
        const { name } = stages.at(-1);
        if (!WRITING_STAGES.includes(name))
          return run([...stages, { name: "limit", args: [{ integerValue: ROWS_SHOWN + 1 }] }]);
        dialog(
          `Run this ${name}?`,
          h("p.muted", "It changes every document that reaches it, and cannot be undone."),
          "Run",
          () => showResult(output, () => run(stages)),
        );
        return null;
      },
      queryProblem,
    );
  }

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
