// Events that a trigger's endpoint has not accepted, and that wait in storage.

import { pastedPlace } from "../data/paths.js";
import { dialog, toast } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { dateAndTime, plural, words } from "../lib/format.js";
import { href, step } from "../lib/route.js";
import { card, empty, iconButton, liveView, select, table, textInput } from "../lib/widgets.js";

const EVENTS_SHOWN = 100;

/** `params` may name a `trigger` and a `document`. */
export function failedEvents(database, params, triggers, signal) {
  const selection = { trigger: params.trigger, document: params.document };
  const act = (action, chosen) => database.own("POST", `model/events:${action}`, chosen);

  function replay(chosen, what) {
    const help = h("p", "Each document's events are sent in order, up to the first that fails again.");
    dialog(`Replay ${what}?`, help, "Replay", async () => {
      const { done, more } = await act("replay", { ...chosen, limit: 0 });
      const rest = more ? " Some were not accepted, and still wait." : "";
      toast(`Delivered ${plural(done, "event")}.${rest}`, more ? "warn" : "good");
      list.refresh();
    });
  }

  function discard(chosen, what) {
    const help = h("p", "What is discarded is never delivered. Later events are then sent.");
    dialog(`Discard ${what}?`, help, "Discard", async () => {
      toast(`Discarded ${plural((await act("discard", { ...chosen, limit: 0 })).done, "event")}`);
      list.refresh();
    });
  }

  const actions = ({ trigger, document, id }) =>
    h(
      "div.unbroken",
      iconButton("refresh", `Replay ${document}`, () => replay({ trigger, document }, `the events of ${document}`)),
      iconButton("trash", `Discard this event of ${document}`, () =>
        discard({ trigger, document, id }, `this event of ${document}`),
      ),
    );

  function render({ events, more, shown }) {
    if (!events.length) {
      const title = shown.trigger || shown.document ? "No failed event matches" : "No failed events";
      return empty("check", title, "An event is set aside here after three failed attempts.");
    }
    const document = (event) => [
      h("a.mono", { href: href("data", { path: event.document }) }, event.document),
      triggers.length > 1 && h("div", h("small.muted", event.trigger)),
    ];
    const columns = [
      ["Document", document],
      ["Event", (event) => h("span", { title: `ce-id ${event.id}` }, words(event.type.split(".").at(-1)))],
      ["Written", (event) => dateAndTime(new Date(event.time)), "unbroken"],
      ["Problem", (event) => event.problem ?? h("span.muted", "Waits for an earlier event")],
      ...(database.writable ? [["Actions", actions]] : []),
    ];
    const scope = shown.document ? `all events of ${shown.document}` : "all failed events";
    const what = shown.trigger ? `${scope} for ${shown.trigger}` : scope;
    const footer = h(
      "div.row.under-table",
      h(
        "span.grow.muted",
        more ? `These are the first ${EVENTS_SHOWN}. ` : "",
        "Each is tried again about once a minute.",
      ),
      database.writable && [
        h("button", { onclick: () => discard({ ...shown, all: true }, what) }, "Discard all"),
        h("button.primary", { onclick: () => replay(shown, what) }, "Replay all"),
      ],
    );
    return h("div", table(columns, events), footer);
  }

  const names = Object.fromEntries([["", "Every trigger"], ...triggers.map((name) => [name, name])]);
  const trigger = select("Trigger", names, params.trigger ?? "");
  const document = textInput("Document", {
    type: "search",
    value: params.document ?? "",
    placeholder: "Document path",
  });
  function onchange() {
    selection.trigger = trigger.value || undefined;
    selection.document = pastedPlace(document.value).path || undefined;
    step("modeling", selection);
    list.refresh();
  }
  const filters = h("div.row.narrowing", { onchange }, (triggers.length > 1 || params.trigger) && trigger, document);
  const load = async () => ({ shown: { ...selection }, ...(await act("list", { ...selection, limit: EVENTS_SHOWN })) });
  const list = liveView(signal, load, render);
  return card("Failed events", filters, list);
}
