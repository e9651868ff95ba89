// Reads, writes, deletes and storage, by day.

import { bars } from "../lib/bars.js";
import { toast } from "../lib/dialog.js";
import { download, h } from "../lib/dom.js";
import { bytes, dateAndTime, number, words } from "../lib/format.js";
import { go, oneOf } from "../lib/route.js";
import { badge, card, empty, liveView, pageHeader, select, stats, table } from "../lib/widgets.js";

const PERIODS = { 7: "Last 7 days", 30: "Last 30 days", 90: "Last 90 days", 365: "Last year" };
const KINDS = ["reads", "writes", "deletes"];
const STORED = ["documents", "document_bytes", "index_bytes", "history_bytes"];
const REFRESH_SECONDS = 5;

const dayOf = ({ date }) => new Date(date).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
const sizeOf = (stored) => stored && stored.document_bytes + stored.index_bytes + stored.history_bytes;

function saveTable(database, days) {
  const rows = days.map((day) => [
    day.date,
    ...KINDS.map((kind) => day[kind]),
    ...STORED.map((of) => day.stored?.[of]),
  ]);
  download(
    `usage-${database.project}.csv`,
    [["date", ...KINDS, ...STORED], ...rows].map((row) => `${row}\n`),
  );
}

function storageCard(database, stored, measuring, refresh) {
  const onclick = () => database.post("measure-storage", {}).then(refresh, (error) => toast(error.message, "bad"));
  const action = measuring ? badge("Measuring…", "info") : database.writable && h("button", { onclick }, "Measure now");
  if (!stored) return card("Storage", action, empty("data", "Not measured yet", "A large database takes a while."));
  const columns = [
    ["Collection", (each) => h("code", each.pattern)],
    ["Documents", (each) => number(each.documents), "numeric"],
    ["Size", (each) => bytes(each.bytes), "numeric"],
  ];
  const parts = { Documents: stored.document_bytes, Indexes: stored.index_bytes, "Old versions": stored.history_bytes };
  return card(
    "What is stored",
    action,
    h(
      "dl.evidence.padded",
      Object.entries(parts).map(([name, size]) => h("div", h("dt", name), h("dd", bytes(size)))),
    ),
    stored.collections.length > 0 && table(columns, stored.collections),
    h(
      "footer",
      `Measured on ${dateAndTime(new Date(stored.time * 1000))}. Sizes are before compression and replication.`,
    ),
  );
}

function report(database, { days, stored, measuring }, refresh) {
  const chart = (title, summary, amount, format) =>
    bars(
      title,
      summary,
      days.map((day) => [dayOf(day), amount(day)]),
      format,
    );
  const total = (kind) => number(days.reduce((sum, day) => sum + day[kind], 0));
  const columns = [
    ["Day", dayOf, "unbroken"],
    ...KINDS.map((kind) => [words(kind), (day) => number(day[kind]), "numeric"]),
    ["Stored", (day) => (day.stored ? bytes(sizeOf(day.stored)) : "–"), "numeric"],
  ];
  const active = days.filter((day) => day === days.at(-1) || day.stored || KINDS.some((kind) => day[kind]));
  return [
    stats({
      ...Object.fromEntries(KINDS.map((kind) => [`${words(kind)} today`, number(days.at(-1)[kind])])),
      Documents: stored ? number(stored.documents) : "–",
      Stored: stored ? bytes(sizeOf(stored)) : "–",
    }),
    h(
      "div.charts",
      KINDS.map((kind) => chart(words(kind), `${total(kind)} in all`, (day) => day[kind], number)),
      chart("Storage", stored && `${bytes(sizeOf(stored))} now`, (day) => sizeOf(day.stored), bytes),
    ),
    h(
      "div.halves",
      card(
        "By day",
        h("button", { onclick: () => saveTable(database, days) }, "Download CSV"),
        table(columns, active.reverse()),
        h("footer", "Days are in UTC. Every request is counted, as hosted Firestore would bill it."),
      ),
      storageCard(database, stored, measuring, refresh),
    ),
  ];
}

export default function usagePage({ database, params, signal }) {
  const days = oneOf(PERIODS, params.days, "30");
  const period = select("Period", PERIODS, days);
  period.onchange = () => go("usage", { days: period.value });
  const load = () => database.get("usage", { days });
  const view = liveView(signal, load, (usage) => report(database, usage, view.refresh), REFRESH_SECONDS);
  return [pageHeader("Usage", "What this database has done each day, and how much it holds.", period), view];
}
