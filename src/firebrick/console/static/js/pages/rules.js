// The security rules, beside their recent decisions.

import { fill, h } from "../lib/dom.js";
import { timeOfDay } from "../lib/format.js";
import { oneOf, step } from "../lib/route.js";
import { badge, card, empty, liveView, pageHeader, segmented } from "../lib/widgets.js";

const VERDICTS = { all: "All", denied: "Denied", allowed: "Allowed" };
const DECISIONS_SHOWN = 100;

export default function rulesPage({ database, params, signal }) {
  // These last from one report to the next, so that scrolling and focus do.
  const [notices, source, decisions] = [h("div.stack.tight"), h("ol.source.mono", { tabindex: 0 }), h("div.decisions")];
  const file = h("span.muted.mono");
  let latest;
  let verdict = oneOf(VERDICTS, params.verdict);
  let shown; // the text of the rules on the page
  const filter = segmented("Verdict", VERDICTS, verdict, (choice) => {
    step("rules", { verdict: (verdict = choice) });
    draw(latest);
  });
  const earlier = h(
    "div.notice.warn.row",
    { hidden: true },
    h("span.grow", "These are the earlier rules that made this decision."),
    h("button", { onclick: () => showSource(latest.source) }, "Show the rules in force"),
  );
  const layout = [
    notices,
    h("div.halves", card("Rules", file, earlier, source), card("Recent decisions", filter, decisions)),
  ];

  function showSource(text) {
    earlier.hidden = text === latest.source;
    if (shown === (shown = text) && text) return;
    const absent = latest.open ? "Every request is allowed." : "Every request without a key is denied.";
    const lines = text?.trimEnd().split(/\r?\n/);
    fill(
      source,
      lines?.map((line) => h("li", line)) ??
        empty("shield", "No rules", `${absent} Give rules with `, h("code", "--rules FILE"), "."),
    );
  }

  function highlight({ lines, allowed }, text) {
    showSource(text);
    [...source.children].forEach(
      (line, at) => (line.className = lines.includes(at + 1) ? (allowed ? "good" : "bad") : ""),
    );
    source.children[lines[0] - 1]?.scrollIntoView({ block: "nearest" });
  }

  function decisionView(decision) {
    const { allowed, method, path, uid, time, why, lines } = decision;
    const text = latest.earlier_sources[decision.earlier_source] ?? latest.source;
    return h(
      "div.decision",
      h(
        "div.row",
        badge(allowed ? "Allowed" : "Denied", allowed ? "good" : "bad"),
        h("strong", method),
        h("code.grow", path),
        lines.length > 0 && h("button.quiet", { onclick: () => highlight(decision, text) }, `Line ${lines.join(", ")}`),
      ),
      h(
        "p",
        why.split("`").map((part, at) => (at % 2 ? h("code", part) : part)),
      ),
      h(
        "small.muted",
        `${timeOfDay(new Date(time))} · ${uid ?? "signed out"}`,
        text !== latest.source && " · by earlier rules",
      ),
    );
  }

  function draw(report) {
    const isNew = report.source !== latest?.source;
    latest = report;
    if (isNew) showSource(report.source);
    fill(file, report.file?.split(/[\\/]/).at(-1));
    fill(
      notices,
      report.error && h("p.notice.bad", `The file has an error, so the rules below still apply.\n${report.error}`),
      report.warnings.map(({ line, description }) => h("p.notice.warn", `Line ${line}: ${description}`)),
    ).hidden = !notices.firstChild;
    const listed = report.decisions
      .filter(({ allowed }) => verdict !== (allowed ? "denied" : "allowed"))
      .slice(0, DECISIONS_SHOWN);
    fill(
      decisions,
      listed.length
        ? listed.map(decisionView)
        : empty("shield", "No decisions yet", "Rules judge end users. Server SDKs and this console pass them by."),
    );
    return layout;
  }

  return [
    pageHeader("Rules", "The rules in force, and what has lately been decided with them."),
    liveView(signal, () => database.get("rules"), draw),
  ];
}
