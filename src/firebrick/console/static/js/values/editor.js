// Editing values. An editor is `{element, read}`. `read(field)` gives the value, or throws an error that names the field.

import { fill, h } from "../lib/dom.js";
import { addButton, iconButton, readerOf, select, textInput } from "../lib/widgets.js";
import { scalarEditor } from "./inputs.js";
import { TYPES, fieldPath, membersOf, typeOf } from "./types.js";
import { MEMBERS_AT_ONCE } from "./view.js";

const hasMembers = (type) => !TYPES[type].text;

/** A change of type keeps what it can, and changing back brings back the rest. `setType` makes such a change. */
export function valueEditor(database, value = null, { inArray = false, autofocus = false } = {}) {
  const first = value ? typeOf(value) : "string";
  const isOffered = (name) => database.enterprise || !(TYPES[name].enterprise || (inArray && name === "array"));
  const offered = Object.keys(TYPES).filter((name) => name === first || isOffered(name));
  const type = select("Type", Object.fromEntries(offered.map((name) => [name, name])), first);
  const element = h("div.editor");
  const containers = {};
  const given = value && TYPES[first].hint ? TYPES[first].text(value) : "";
  let text = given;
  let content;

  function show(members) {
    content = hasMembers(type.value)
      ? (containers[type.value] ??= containerEditor(database, type.value, members()))
      : scalarEditor(database, type.value, text, autofocus);
    fill(element, type, content.element);
  }

  /** What the editor holds, as the members of a map or an array. */
  function asMembers() {
    try {
      const held = content.read("");
      if (hasMembers(typeOf(held))) return membersOf(held).map(([name, part]) => [String(name), part]);
      return text ? [["value", held]] : [];
    } catch {
      return text ? [["value", { stringValue: text }]] : [];
    }
  }

  function setType(name) {
    type.value = name;
    text = content.typed?.() ?? text;
    show(asMembers);
  }

  type.onchange = () => setType(type.value);
  show(() => membersOf(value));
  const isUntouched = () => given && type.value === first && (content.typed() ?? text) === given;
  return { element, setType, read: (field) => (isUntouched() ? value : content.read(field)) };
}

function containerEditor(database, type, members) {
  const { element, read } = membersEditor(database, members, type === "map");
  const wrap = (held) => (type === "map" ? { mapValue: { fields: held } } : { arrayValue: { values: held } });
  return { element, read: (field) => wrap(read(field)) };
}

/** Edits `[name, value]` pairs. `read` gives an object if they are `named`, and a list of values if not. */
export function membersEditor(database, members, named) {
  const rows = new Set();
  const add = addButton(named ? "Add field" : "Add item", () =>
    addRow(added, add).querySelector("input, textarea").focus(),
  );
  const more = h("button.quiet", { type: "button", onclick: showMore });
  const element = fill(h("div.members"), more, add);
  const unshown = [...members]; // they are saved as they are
  const added = new Set(); // rows that come after those

  function showMore() {
    for (const [name, value] of unshown.splice(0, MEMBERS_AT_ONCE)) addRow(rows, more, name, value);
    if (unshown.length) fill(more, `Show more (${unshown.length} left)`);
    else more.remove();
  }

  function addRow(group, before, name = "", value = null) {
    const input = named && textInput("Field", { value: name });
    const editor = valueEditor(database, value, { inArray: !named });
    const row = { input, name: named ? readerOf(input, name) : () => "", read: editor.read };
    const remove = iconButton("close", "Remove", () => {
      group.delete(row);
      line.remove();
      add.focus();
    });
    const line = h("div.member", input, editor.element, remove);
    group.add(row);
    before.before(line);
    return line;
  }

  function read(within = "") {
    const all = [...rows, ...unshown.map(([name, value]) => ({ name: () => name, read: () => value })), ...added];
    if (!named) return all.map((row, at) => row.read(`${within}[${at}]`));
    const fields = new Map();
    for (const row of all) {
      const name = row.name();
      const field = within ? `${within}.${fieldPath([name])}` : fieldPath([name]);
      const value = row.read(name ? field : within);
      const refusal = (message) => Object.assign(new Error(message), { input: row.input });
      if (!name && value.stringValue === "") continue; // a row that was never filled in
      if (!name) throw refusal(`Every field${within && ` of ${within}`} needs a name.`);
      if (fields.has(name)) throw refusal(`There are two fields named ${field}.`);
      fields.set(name, value);
    }
    return Object.fromEntries(fields);
  }

  showMore();
  return { element, read };
}

/** Edits all of a document's fields as JSON text, which only the server can read without loss. */
export function jsonEditor(database, text) {
  const element = h("textarea.json.mono", { "aria-label": "JSON", spellcheck: "false", autofocus: true, value: text });
  element.addEventListener(
    "keydown",
    ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && element.form.requestSubmit(),
  );
  return { element, read: () => database.post("from-json", { text: element.value }) };
}
