// What the doctor finds.

import { h } from "../lib/dom.js";
import { number, plural, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { href, oneOf, step } from "../lib/route.js";
import { badge, empty, pageHeader, select, showResult, snippet } from "../lib/widgets.js";

export const PERIODS = { 5: "Last 5 minutes", 15: "Last 15 minutes", 60: "Last hour", 120: "Last 2 hours" };

const HURTS = {
  both: ["Hurts here and on hosted Firestore", "bad"],
  firebrick: ["Hurts on Firebrick", "bad"],
  hosted: ["Hurts on hosted Firestore", "warn"],
};

function findingCard({ kind, path, hurts, summary, evidence, fix, index_json: indexJson }) {
  const fact = ([name, value]) =>
    h("div", h("dt", words(name)), h("dd", typeof value === "number" ? number(value) : h("code", value)));
  const place = path.includes("/*/")
    ? h("code.grow", path)
    : h("span.grow", h("a.value", { href: href("data", { path }) }, path));
  return h(
    "article.card.finding",
    h("header", h("h2", words(kind)), place, badge(...HURTS[hurts])),
    h(
      "div.halves.padded",
      h("div.stack.tight", h("h3", "Evidence"), h("p", summary), h("dl.evidence", Object.entries(evidence).map(fact))),
      h(
        "div.stack.tight",
        h("h3", "Fix"),
        h("p", fix),
        indexJson &&
          h("details", h("summary", "For firestore.indexes.json"), snippet(JSON.stringify(indexJson, null, 2))),
      ),
    ),
  );
}

export default function doctorPage({ database, params }) {
  const output = h("div.stack", { "aria-live": "polite" }, h("p.muted", "Examining…"));
  const period = select("Period", PERIODS, oneOf(PERIODS, params.minutes, "15"));

  const examine = () =>
    showResult(output, async () => {
      const {
        findings,
        documents_examined: documents,
        operations,
      } = await database.get("doctor", { minutes: period.value });
      const basis = `${plural(documents, "document")} and ${plural(operations, "operation")}`;
      if (!findings.length) return h("div.card", empty("check", "Nothing to report", `The doctor looked at ${basis}.`));
      return [h("p.muted", `${plural(findings.length, "finding")} in ${basis}.`), findings.map(findingCard)];
    });

  period.onchange = () => {
    step("doctor", { minutes: period.value });
    examine();
  };
  examine();
  return [
    pageHeader(
      "Doctor",
      "Hot spots and modelling mistakes, from sampled data and recent traffic.",
      period,
      h("button", { onclick: examine }, icon("refresh"), "Examine again"),
    ),
    output,
  ];
}
