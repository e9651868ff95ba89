// Indexes, their builds, and creating one from the link in a missing-index error.

import { dialog, toast } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { remember } from "../lib/route.js";
import {
  addButton,
  badge,
  card,
  empty,
  iconButton,
  labelled,
  liveView,
  pageHeader,
  problem,
  select,
  snippet,
  table,
  textInput,
} from "../lib/widgets.js";

const MODES = { asc: "ascending", desc: "descending", contains: "array-contains" };
const SIGNS = { asc: "↑", desc: "↓", contains: "contains", vector: "vector", search: "search" };
const ORIGINS = { file: "Index file", admin: "Admin", auto: "Automatic" };

const REFUSED = "Queries that need it are refused.";

const fieldList = (fields) =>
  h(
    "div.row",
    fields.map(([path, mode]) => h("span.badge.mono", `${path} ${SIGNS[mode]}`)),
  );
const scopeName = (group) => (group ? "Collection group" : "Collection");

/** An index that is not declared, with the one button that creates it. */
function proposal(database, definition, created = () => {}) {
  async function onclick() {
    try {
      await database.post("create-index", definition);
      toast("The index is being built");
      created();
    } catch (error) {
      toast(error.message, "bad");
    }
  }
  return h(
    "div.row.padded.proposal",
    h("strong", String(definition.collection_id)),
    badge(scopeName(definition.group), "info"),
    h("div.grow", fieldList(definition.fields)),
    database.writable && h("button.primary", { onclick }, "Create this index"),
  );
}

/** The definition in an error's link, or nothing if the link was cut. */
function linked(token) {
  try {
    const bytes = Uint8Array.from(atob(token.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
    const definition = JSON.parse(new TextDecoder().decode(bytes));
    return fieldList(definition.fields) && definition;
  } catch {
    return null;
  }
}

function offer(database, definition) {
  if (!definition) return problem(new Error("This link is incomplete. Copy all of it from the error message."));
  function created() {
    remember("indexes");
    element.remove();
  }
  const element = card("A query needs this index", null, proposal(database, definition, created));
  return element;
}

function createDialog(database) {
  const collection = textInput("Collection id", { required: true });
  const scope = select("Scope", { collection: scopeName(false), group: scopeName(true) });
  const rows = [];
  const add = addButton("Add field", () => addRow());
  const fields = h("div.members", add);
  function addRow() {
    const row = [textInput("Field"), select("Mode", MODES)];
    rows.push(row);
    add.before(h("div.member", row));
  }
  addRow();
  addRow();
  dialog("Create an index", [labelled("Collection id", collection), labelled("Scope", scope), fields], "Create", () =>
    database.post("create-index", {
      collection_id: collection.value,
      group: scope.value === "group",
      fields: rows.filter(([path]) => path.value).map(([path, mode]) => [path.value, mode.value, 0]),
    }),
  );
}

function state({ state, refused, documentsDone, documentsTotal }) {
  if (refused) return [badge("Not declared", "bad"), h("div", h("small.muted", REFUSED))];
  if (state === "READY") return badge("Ready", "good");
  if (state === "NEEDS_REPAIR") return badge("Not built: duplicate values", "bad");
  const progress = h("progress", {
    max: Math.max(documentsTotal, 1),
    value: documentsDone,
    "aria-label": "Build progress",
  });
  return h(
    "div.row",
    badge("Building", "warn"),
    progress,
    h("small.muted", `${number(documentsDone)} of ${number(documentsTotal)}`),
  );
}

/** `offered` is the index that the address names, which has a card of its own. */
function report(database, { indexes, overrides: inForce, missing, enforced, file }, offered) {
  const lacking = missing.filter((definition) => JSON.stringify(definition) !== JSON.stringify(offered));
  const outlook = enforced ? "This server refuses those queries." : "Hosted Firestore would refuse those queries.";
  const remove = (index) => () =>
    dialog(
      `Delete this index of ${index.collectionGroup}?`,
      h("p.muted", "Queries that need it may be refused."),
      "Delete",
      () => database.rest("DELETE", index.name.slice(database.name.length + 1)),
    );
  const composites = table(
    [
      ["Collection", (index) => index.collectionGroup],
      ["Fields", (index) => fieldList(index.fields.map(({ fieldPath, mode }) => [fieldPath, mode]))],
      ["Scope", (index) => scopeName(index.queryScope === "COLLECTION_GROUP")],
      ["Source", (index) => ORIGINS[index.origin]],
      ["State", state],
      ["Uses", (index) => number(index.uses), "numeric"],
      [
        "",
        (index) => database.writable && index.origin === "admin" && iconButton("trash", "Delete index", remove(index)),
        "numeric",
      ],
    ],
    indexes,
  );
  const kinds = (override) =>
    override.indexes.map(({ order, queryScope }) =>
      badge(`${order?.toLowerCase() ?? "array-contains"}${queryScope === "COLLECTION_GROUP" ? ", group" : ""}`),
    );
  const overrides = table(
    [
      ["Collection", (override) => override.collectionGroup],
      ["Field", (override) => h("code", override.fieldPath)],
      [
        "Indexes",
        (override) =>
          h(
            "div.row",
            override.indexes.length ? kinds(override) : badge("Exempt", "warn"),
            override.ttl && badge("TTL", "info"),
          ),
      ],
    ],
    inForce,
  );
  return [
    lacking.length > 0 &&
      card(
        enforced ? "Missing indexes" : "Indexes to declare",
        null,
        lacking.map((definition) => proposal(database, definition)),
        h("footer", `Queries have asked for these. ${outlook}`),
      ),
    card(
      "Composite indexes",
      null,
      indexes.length
        ? composites
        : empty("index", "No composite indexes", "Every field has an automatic index of its own."),
    ),
    inForce.length > 0 && card("Field overrides", null, overrides),
    card(
      "Suggested firestore.indexes.json",
      null,
      h(
        "div.padded.stack.tight",
        h("p.muted", "What is declared, and what the queries seen so far need."),
        snippet(JSON.stringify(file, null, 2)),
      ),
    ),
  ];
}

export default function indexesPage({ database, params, signal }) {
  const offered = params.create && linked(params.create);
  return [
    pageHeader(
      "Indexes",
      "Indexes are built in the background while reads and writes go on.",
      database.writable && h("button", { onclick: () => createDialog(database) }, icon("plus"), "Create index"),
    ),
    params.create && offer(database, offered),
    liveView(
      signal,
      () => database.get("indexes"),
      (data) => report(database, data, offered),
    ),
  ];
}
