// The project's keys. Only a command beside the server's storage can make or revoke one, so this page writes those.

import { session } from "../lib/api.js";
import { dialog } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { dateAndTime, shellWord } from "../lib/format.js";
import { badge, empty, labelled, liveView, pageHeader, select, snippet, table } from "../lib/widgets.js";

const KINDS = { "": "Read and write", "--read-only": "Read only", "--metrics": "Metrics only" };
const REFRESH_SECONDS = 3;

const kindOf = (key) => KINDS[key.metrics_only ? "--metrics" : key.read_only ? "--read-only" : ""];
const when = (seconds) => dateAndTime(new Date(seconds * 1000));
const where = () => h("p", "Run this on the server's machine, in the folder where the server was started.");
const why = () =>
  h("p.muted", "No key can make or revoke keys. So a stolen one cannot outlive its revocation, or lock you out.");

function create(database) {
  const name = h("input", { placeholder: "backend" });
  const kind = select("Access", KINDS);
  const command = h("div");
  function oninput() {
    const named = name.value && `--name=${shellWord(name.value)}`;
    const file = kind.value === "--metrics" ? "metrics.token" : "key.json";
    const words = ["firebrick keys create --project", shellWord(database.project), named, kind.value, "-o", file];
    fill(command, snippet(words.filter(Boolean).join(" ")));
  }
  oninput();
  const choices = h("div.pair", { oninput }, labelled("What it is for", name), labelled("Access", kind));
  dialog("Make a key", [choices, where(), command, why()]);
}

function revoke(key) {
  const effect = h("p", "Its tokens stop working within a second, and its open streams end.");
  dialog(`Revoke ${key.name || key.id}`, [where(), snippet(`firebrick keys revoke ${key.id}`), effect, why()]);
}

function report(database, [keys, server]) {
  const unneeded =
    !server.production && h("p.notice.info", "dev needs no key. Backends and this console need one for serve.");
  if (!keys.length)
    return [unneeded, h("div.card", empty("key", "No keys", "Make one for each backend and each person."))];
  const name = (key) => [
    h("div", { dir: "auto" }, key.name || "Unnamed", " ", key.id === server.key && badge("You", "info")),
    h("div.mono.muted", key.id),
  ];
  const action = (key) => !key.revoked_at && h("button", { onclick: () => revoke(key) }, "Revoke…");
  const columns = [
    ["Key", name],
    ["Access", kindOf],
    ["Created", (key) => when(key.created_at)],
    ["State", (key) => (key.revoked_at ? badge(`Revoked on ${when(key.revoked_at)}`) : badge("Active", "good"))],
    ...(database.writable ? [["Actions", action]] : []),
  ];
  const ordered = keys.toReversed().sort((one, other) => Boolean(one.revoked_at) - Boolean(other.revoked_at));
  const footer = h("footer", "Rules do not apply to a key. The server keeps only its public half.");
  return [unneeded, h("section.card", table(columns, ordered), footer)];
}

export default function accessPage({ database, signal }) {
  const load = () => Promise.all([database.get("keys"), session()]);
  return [
    pageHeader(
      "Keys",
      `The keys with which backends and people reach ${database.project}.`,
      database.writable && h("button.primary", { onclick: () => create(database) }, "Make a key…"),
    ),
    liveView(signal, load, (found) => report(database, found), REFRESH_SECONDS),
  ];
}
