// What the rules have lately decided, on all servers.

import { fill, h } from "../lib/dom.js";
import { number, timeOfDay } from "../lib/format.js";
import { oneOf } from "../lib/route.js";
import { badge, empty, segmented, textInput } from "../lib/widgets.js";

const VERDICTS = { all: "All", denied: "Denied", allowed: "Allowed" };
const DECISIONS_SHOWN = 100;
const SIGNED_OUT = "signed out";

export const toneOf = (allowed) => (allowed ? "good" : "bad");
export const verdictBadge = (allowed) => badge(allowed ? "Allowed" : "Denied", toneOf(allowed));

/** `reveal` is to show its lines. */
export const decisionView = ({ allowed, method, path, why, lines }, reveal, ...footer) =>
  h(
    "div.decision",
    h(
      "div.row",
      verdictBadge(allowed),
      h("strong", method),
      h("code.grow", path),
      lines.length > 0 && h("button.quiet", { type: "button", onclick: reveal }, `Line ${lines.join(", ")}`),
    ),
    h(
      "p",
      why.split("`").map((part, at) => (at % 2 ? h("code", part) : part)),
    ),
    footer.length > 0 && h("small.muted", footer),
  );

/** Whether a path has this text in it, where `*` stands for any one id. */
function pathTest(typed) {
  const parts = typed.trim().replace(/^\/+/, "").split(/\*+/);
  const pattern = new RegExp(parts.map((part) => part.replace(/[^\w/]/g, "\\$&")).join("[^/]*"));
  return (path) => pattern.test(path);
}

export function decisionsTab({ address, bench, tryIt }) {
  const list = h("div.decisions");
  const filterBox = (label, name, placeholder) => {
    const oninput = ({ target }) => change({ [name]: target.value }, { replace: true });
    return textInput(label, { type: "search", value: address.params[name] ?? "", placeholder, oninput });
  };
  const [path, user] = [
    filterBox("Filter by path", "under", "Path: posts/*"),
    filterBox("Filter by user", "uid", "User id"),
  ];
  const verdicts = segmented("Verdict", VERDICTS, oneOf(VERDICTS, address.params.verdict), (verdict) =>
    change({ verdict }),
  );
  let report;

  function change(params, options) {
    address.change(params, options);
    draw();
  }

  function line(decision) {
    const { allowed, time, lines } = decision;
    const source = report.earlier_sources[decision.earlier_source] ?? report.source;
    const who = String(decision.uid ?? SIGNED_OUT);
    const link = (label, title, onclick) => h("button.link", { title, onclick }, label);
    return decisionView(
      decision,
      () => bench.show(source, "These are the earlier rules that made this decision.", lines, toneOf(allowed)),
      `${timeOfDay(new Date(time))} · `,
      link(who, "Show only this user", () => change({ uid: (user.value = who) })),
      source !== report.source && " · by earlier rules",
      " · ",
      link("Try it", "Open it in the playground", () => tryIt(decision)),
    );
  }

  function draw() {
    const isOnPath = pathTest(path.value);
    const listed = report.decisions.filter(
      (each) =>
        address.params.verdict !== (each.allowed ? "denied" : "allowed") &&
        isOnPath(each.path) &&
        String(each.uid ?? SIGNED_OUT).includes(user.value.trim()),
    );
    const none = report.decisions.length
      ? empty("search", "No decision matches", `These are the latest ${number(report.decisions.length)}.`)
      : empty("shield", "No decisions yet", "Rules judge end users. Server SDKs and this console pass them by.");
    const unlisted = listed.length - DECISIONS_SHOWN;
    fill(
      list,
      listed.length ? listed.slice(0, DECISIONS_SHOWN).map(line) : none,
      unlisted > 0 && h("p.decision.muted", `And ${number(unlisted)} older ones. Filter to see them.`),
    );
  }

  return {
    element: [h("div.filters", verdicts, path, user), list],
    update(next) {
      report = next;
      draw();
    },
  };
}
