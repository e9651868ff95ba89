// The life of a write.

import { h } from "../lib/dom.js";
import { number, plural, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { oneOf, step } from "../lib/route.js";
import { badge, card, labelled, pageHeader, select, showResult, stats, table, textInput } from "../lib/widgets.js";

const MODES = { update: "Update these fields", replace: "Replace the document", delete: "Delete the document" };
const TONES = { insert: "good", update: "info", delete: "bad", exclusive: "warn" };

const stage = (position, title, ...body) => card([h("span.step", position), title], null, body);
const toned = (word) => badge(word, TONES[word]);

function planView(plan) {
  if (plan.effect === "nothing") return h("p.notice.info", "This write changes nothing, so no row is written.");
  const unlisted = plan.mutation_count - plan.mutations.length;
  const shards = new Set(plan.ranges.map((range) => range.shard)).size;
  return [
    stats({
      Effect: words(plan.effect),
      Mutations: number(plan.mutation_count),
      "On hosted Firestore": number(plan.hosted_mutation_count),
      Commit: plan.two_phase ? "Two phases" : "One phase",
    }),
    stage(
      1,
      "Work out the mutations",
      table(
        [
          ["Table", (row) => row.table],
          ["Action", (row) => toned(row.action)],
          ["Index", (row) => row.index],
          ["Key", (row) => h("code", row.key)],
          ["Shard", (row) => row.shard],
        ],
        plan.mutations,
      ),
      h("footer", unlisted > 0 && `And ${number(unlisted)} more. `, "Fields that do not change cost no index writes."),
    ),
    stage(
      2,
      "Take locks",
      table(
        [
          ["Document", (lock) => h("code", lock.path)],
          ["Mode", (lock) => toned(lock.mode)],
          ["Why", (lock) => lock.why],
        ],
        plan.locks,
      ),
    ),
    stage(
      3,
      "Apply one atomic batch",
      table(
        [
          ["Range from", (range) => h("code", range.start)],
          ["Shard", (range) => range.shard],
          ["Leader", (range) => range.leader ?? "unknown"],
          ["Replicas", (range) => range.replicas, "numeric"],
          [
            "Rows",
            (range) =>
              h(
                "div.row",
                Object.entries(range.rows).map(([name, count]) => badge(`${name} ${count}`)),
              ),
          ],
        ],
        plan.ranges,
      ),
      h(
        "footer",
        plan.two_phase
          ? `The rows lie on ${plural(shards, "shard")}: each prepares, and then all commit.`
          : "All rows lie on one shard, which commits them in one step.",
      ),
    ),
    plan.consequences.length > 0 &&
      stage(
        4,
        "After the commit",
        table(
          [
            ["Kind", (each) => badge(each.kind)],
            ["When", (each) => (each.indirect ? "May follow" : "Follows"), "unbroken"],
            ["Effect", (each) => h("code", each.effect)],
          ],
          plan.consequences,
        ),
        h("footer", "Derived fields and triggers follow in the background, and are not counted above."),
      ),
  ];
}

export default function writePage({ database, params }) {
  const path = textInput("Document", {
    value: params.path ?? "",
    required: true,
    placeholder: "restaurants/pasta-place",
  });
  const mode = select("Kind of write", MODES, oneOf(MODES, params.mode));
  const fields = h("textarea.mono", {
    rows: 3,
    spellcheck: "false",
    value: params.fields ?? '{"priceCategory": "$$$"}',
  });
  const output = h("div.stack", { "aria-live": "polite" });
  mode.onchange = () => (fields.disabled = mode.value === "delete");

  const write = () => ({ path: path.value, mode: mode.value, fields: fields.value });
  const explain = () => showResult(output, async () => planView(await database.post("explain-write", write())));

  function onsubmit(event) {
    event.preventDefault();
    step("write", write());
    explain();
  }

  mode.onchange();
  if (params.path) explain();
  return [
    pageHeader("Life of a write", "Everything that a write would do. Nothing is committed."),
    h(
      "form.card.padded.stack.tight",
      { onsubmit },
      h("div.row", h("div.grow", labelled("Document", path)), labelled("Kind of write", mode)),
      labelled("Fields, as JSON", fields),
      h("div.row", h("span.grow"), h("button.primary", icon("play"), "Explain")),
    ),
    output,
  ];
}
