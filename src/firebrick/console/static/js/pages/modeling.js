// Derived fields and triggers, and how far behind they are.

import { h } from "../lib/dom.js";
import { duration, number, timeOfDay, words } from "../lib/format.js";
import { badge, card, empty, liveView, pageHeader, stats, table } from "../lib/widgets.js";
import { failedEvents } from "../triggers/events.js";

const TONES = { current: "good", refused: "bad" };

function triggerBadge({ lag_seconds: lag, is_failing: failing, only_in_original: original, is_removed: removed }) {
  if (removed) return badge("Removed", "warn");
  if (failing) return badge("Failing", "bad");
  if (lag) return badge("Delivering", "info");
  return original ? badge("Off in this copy", "warn") : badge("Up to date", "good");
}

function triggerState(trigger) {
  const { last_error: error, next_retry: retry, lost_until: lost, only_in_original: original } = trigger;
  const next = retry && ` · next try at ${timeOfDay(new Date(retry))}`;
  return h(
    "div",
    triggerBadge(trigger),
    original && h("div", h("small.muted", `It is meant for ${original}. A trigger fires here if it names this copy.`)),
    error && h("div", h("small.muted", trigger.is_failing ? [error, next] : `Last error: ${error}`)),
    lost && h("div", h("small.muted", `Events before ${lost} passed the backlog's cap and were dropped.`)),
  );
}

function report({ declarations, triggers, lag_seconds: lag, last_error: error, refused, refusals, locked }) {
  const declared = table(
    [
      ["Kind", (each) => badge(each.kind)],
      ["Declaration", (each) => h("code", each.description)],
      ["State", (each) => badge(words(each.state), TONES[each.state] ?? "warn")],
      ["Backlog", (each) => number(each.backlog), "numeric"],
    ],
    declarations,
  );
  const delivering = table(
    [
      ["Documents", (each) => h("code", each.path), "unbroken"],
      ["Events", (each) => each.events.join(", ")],
      ["Endpoint", (each) => h("code", each.url)],
      ["State", triggerState],
      ["Delivered", (each) => number(each.delivered), "numeric"],
      ["Backlog", (each) => number(each.backlog), "numeric"],
      ["Set aside", (each) => number(each.set_aside), "numeric"],
      ["Oldest", (each) => (each.lag_seconds ? duration(each.lag_seconds) : "–"), "numeric"],
    ],
    triggers,
  );
  return [
    stats({
      Declarations: number(declarations.length),
      "Derived fields are behind by": lag ? duration(lag) : "0 s",
      Triggers: number(triggers.length),
      "Events waiting": number(triggers.reduce((sum, each) => sum + each.backlog, 0)),
    }),
    error && h("p.notice.bad", error),
    refused > 0 &&
      card(
        `Documents that cannot take their derived values: ${number(refused)}`,
        null,
        table(
          [
            ["Document", (each) => h("code", each.path)],
            ["Reason", (each) => each.reason],
            ["Since", (each) => each.since, "unbroken"],
          ],
          refusals,
        ),
      ),
    locked.length > 0 &&
      card(
        "Documents that wait for a transaction to release them",
        null,
        table([["Document", (path) => h("code", path)]], locked),
      ),
    card(
      "Derived fields",
      null,
      declarations.length
        ? declared
        : empty(
            "bolt",
            "Nothing is declared",
            "Add a ",
            h("code", "[[copy]]"),
            " or a ",
            h("code", "[[count]]"),
            " to firebrick.toml, and Firebrick keeps it right.",
          ),
    ),
    card(
      "Triggers",
      null,
      triggers.length
        ? delivering
        : empty(
            "bolt",
            "No triggers",
            "A ",
            h("code", "[[trigger]]"),
            " in firebrick.toml sends changes to an endpoint of yours.",
          ),
    ),
  ];
}

export default function modelingPage({ database, params, signal }) {
  let events; // it lasts from one report to the next
  function draw(status) {
    const names = status.triggers.map(({ name }) => name);
    if (names.length) events ??= failedEvents(database, params, names, signal);
    return [report(status), events];
  }
  return [
    pageHeader("Derived fields and triggers", "The work that follows a commit, and how much of it is waiting."),
    liveView(signal, () => database.report("model"), draw),
  ];
}
