// What the traffic would cost on hosted Firestore.

import { fill, h, repeat } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { oneOf, remember, step } from "../lib/route.js";
import { card, empty, labelled, pageHeader, problem, select, stats, table } from "../lib/widgets.js";
import { PERIODS } from "./doctor.js";

const EXAMPLE_PRICES = { reads: 0.03, writes: 0.09, deletes: 0.01 }; // dollars for 100,000
const REFRESH_SECONDS = 3;
const KINDS = Object.keys(EXAMPLE_PRICES);

const dollars = (amount) => amount.toLocaleString("en", { style: "currency", currency: "USD" });

export default function billingPage({ database, params, signal }) {
  const output = h("div.stack");
  const period = select("Period", PERIODS, oneOf(PERIODS, params.minutes, "15"));
  const onchange = () => remember("billing", address());
  const field = (value) => h("input", { type: "number", min: 0, step: "any", value, oninput: () => draw(), onchange });
  const prices = Object.fromEntries(KINDS.map((kind) => [kind, field(params[kind] ?? EXAMPLE_PRICES[kind])]));
  const times = field(params.times ?? 1000);
  const values = () => Object.entries({ minutes: period, ...prices, times }).map(([name, { value }]) => [name, value]);
  const address = () => Object.fromEntries(values());
  let charges = [];
  let shown;

  function content() {
    if (!charges.length)
      return h("div.card", empty("bill", "No traffic in this period", "Use your app, or run its tests."));
    const cost = (line) =>
      KINDS.reduce((sum, kind) => sum + (line[kind] * prices[kind].value * times.value) / 100_000, 0);
    const total = (amount) => charges.reduce((sum, line) => sum + amount(line), 0);
    const count = (name) => number(total((line) => line[name]));
    const column = (heading, name) => [heading, (line) => (line[name] ? number(line[name]) : "–"), "numeric"];
    const repeated = `Cost × ${number(times.value)}`;
    return [
      stats({
        Reads: count("reads"),
        Writes: count("writes"),
        Deletes: count("deletes"),
        [repeated]: dollars(total(cost)),
      }),
      card(
        "By query shape",
        null,
        table(
          [
            ["Shape", (line) => h("code", line.shape)],
            column("Requests", "requests"),
            column("Reads", "reads"),
            column("Writes", "writes"),
            column("Deletes", "deletes"),
            [repeated, (line) => dollars(cost(line)), "numeric"],
          ],
          charges,
        ),
        h("footer", "Every request is counted, as the Standard edition would bill it."),
      ),
    ];
  }

  const draw = () => fill(output, content());
  async function load() {
    const minutes = period.value;
    const answer = await database.get("billing", { minutes }).catch((error) => ({ error }));
    if (minutes !== period.value || shown === (shown = JSON.stringify(answer))) return;
    if (answer.error) return fill(output, problem(answer.error));
    charges = answer;
    draw();
  }

  period.onchange = () => {
    step("billing", address());
    load();
  };
  repeat(REFRESH_SECONDS, signal, load);
  return [
    pageHeader("Billing", "What this traffic would cost on hosted Firestore. Enter your region's prices.", period),
    h(
      "div.prices",
      KINDS.map((kind) => labelled(`$ for 100,000 ${kind}`, prices[kind])),
      labelled("Times this traffic is repeated", times),
    ),
    output,
  ];
}
