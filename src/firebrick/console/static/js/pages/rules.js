// The security rules, beside their decisions, a playground and their history.

import { fill, h, repeat } from "../lib/dom.js";
import { go, oneOf, remember, step } from "../lib/route.js";
import { pageHeader, problem, segmented } from "../lib/widgets.js";
import { decisionsTab } from "../rules/decisions.js";
import { historyTab } from "../rules/history.js";
import { playgroundTab, trialOf } from "../rules/playground.js";
import { workbench } from "../rules/workbench.js";

const TITLES = { decisions: "Decisions", playground: "Playground", history: "History" };
const TABS = { decisions: decisionsTab, playground: playgroundTab, history: historyTab };
const REFRESH_SECONDS = 2;

export default function rulesPage({ database, params, signal }) {
  // All parts last from one report to the next, so that typing, scrolling and focus do.
  const [content, panel, tabs] = [h("div.stack"), h("div"), {}];
  let report;
  let asked = 0;

  const address = {
    params,
    change(changes, { replace } = {}) {
      if (!signal.aborted) (replace ? remember : step)("rules", Object.assign(params, changes));
    },
  };
  const current = () => oneOf(TITLES, params.tab);
  const tryIt = (decision) => go("rules", { ...params, tab: "playground", ...trialOf(decision) });
  const bench = workbench(database, signal, { onpublish: refresh, onreturn: closeVersion });

  function closeVersion() {
    if (!params.version) return;
    address.change({ version: "" });
    tabs.history?.redraw();
  }

  function showTab() {
    const tab = (tabs[current()] ??= TABS[current()]({ database, address, bench, refresh, tryIt }));
    tab.update?.(report);
    fill(panel, tab.element);
  }

  const switcher = segmented("Beside the rules", TITLES, current(), (tab) => {
    address.change({ tab });
    showTab();
  });
  const halves = h("div.halves.rules", bench.element, h("section.card", h("header", switcher), panel));
  halves.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && current() === "playground")
      tabs.playground.submit();
  };

  async function refresh() {
    const ticket = ++asked;
    try {
      const next = await database.get("rules");
      if (ticket !== asked) return;
      fill(content, halves);
      if (JSON.stringify(next) === JSON.stringify(report)) return;
      bench.update((report = next));
      showTab();
    } catch (error) {
      fill(content, problem(error), report && halves);
    }
  }

  repeat(REFRESH_SECONDS, signal, refresh);
  return [pageHeader("Rules", "Who may read and write what. Rules apply to apps, and not to keys."), content];
}
