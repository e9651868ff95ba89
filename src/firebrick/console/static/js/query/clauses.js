// The filters and orders of a query, as controls and as a request.
//
// A filter is `[field, operator, value]` and an order is `[field, direction]`. That is also how they go in the address.

import { idOf } from "../data/paths.js";
import { h } from "../lib/dom.js";
import { addButton, iconButton, select, textInput } from "../lib/widgets.js";
import { valueEditor } from "../values/editor.js";
import { TYPES, fieldPath, namesOf, valueAt } from "../values/types.js";

const OPERATORS = {
  EQUAL: "==",
  NOT_EQUAL: "!=",
  LESS_THAN: "<",
  LESS_THAN_OR_EQUAL: "<=",
  GREATER_THAN: ">",
  GREATER_THAN_OR_EQUAL: ">=",
  IN: "in",
  NOT_IN: "not-in",
  ARRAY_CONTAINS: "array-contains",
  ARRAY_CONTAINS_ANY: "array-contains-any",
};
const TAKING_LISTS = ["IN", "NOT_IN", "ARRAY_CONTAINS_ANY"];
const EQUALITIES = ["EQUAL", "IN", "ARRAY_CONTAINS", "ARRAY_CONTAINS_ANY"];
const DIRECTIONS = { ASCENDING: "ascending", DESCENDING: "descending" };
const MISTAKEN_FOR_TEXT = { integer: "a number", double: "a number", boolean: "a boolean", timestamp: "a timestamp" };

/** Any number of the rows that `makeRow` makes, at first one for each of `initial`. */
function rowList(label, makeRow, initial, onremove) {
  const rows = new Set();
  const add = addButton(label, () => addRow().controls[0].focus());
  const element = h("div.members.grow", add);
  function addRow(given = []) {
    const row = makeRow(...given);
    const remove = iconButton("close", "Remove", () => {
      rows.delete(row);
      line.remove();
      add.focus();
      onremove?.();
    });
    const line = h("div.member.clause", row.controls, remove);
    rows.add(row);
    add.before(line);
    return row;
  }
  initial.forEach(addRow);
  return { element, read: () => [...rows].map((row) => row.read()) };
}

export function filterList(database, initial, onremove) {
  function makeRow(path = "", op, given) {
    const field = textInput("Field", { required: true, value: path });
    const [operator, value] = [select("Operator", OPERATORS, op), valueEditor(database, given)];
    operator.onchange = () => TAKING_LISTS.includes(operator.value) && value.setType("array");
    const read = () => [field.value, operator.value, value.read(field.value)];
    return { controls: [field, operator, value.element], read };
  }
  return rowList("Add filter", makeRow, initial, onremove);
}

export function orderList(initial) {
  function makeRow(path = "", given) {
    const field = textInput("Order by field", { required: true, placeholder: "Field", value: path });
    const direction = select("Direction", DIRECTIONS, given);
    return { controls: [field, direction], read: () => [field.value, direction.value] };
  }
  return rowList("Add order", makeRow, initial);
}

const reference = (typed) => ({ fieldPath: fieldPath(namesOf(typed)) });

function condition([typed, op, value]) {
  const special = "nullValue" in value ? "NULL" : value.doubleValue === "NaN" && "NAN";
  const test = { EQUAL: "IS", NOT_EQUAL: "IS_NOT" }[op];
  return special && test
    ? { unaryFilter: { field: reference(typed), op: `${test}_${special}` } }
    : { fieldFilter: { field: reference(typed), op, value } };
}

/** What results are sorted by first. Without an order, Firestore goes by the fields of inequalities, or else by id. */
export function firstOrder({ where, order }) {
  const unequal = where.filter(([, op]) => !EQUALITIES.includes(op)).map(([typed]) => reference(typed).fieldPath);
  return order[0] ?? [unequal.sort()[0] ?? "__name__", "ASCENDING"];
}

/** To be run on the parent of the collection at `path`. */
export function structuredQuery({ path, group = false, match = "AND", where, order }) {
  const filters = where.map(condition);
  return {
    from: [{ collectionId: idOf(path), allDescendants: group }],
    where: filters.length > 1 ? { compositeFilter: { op: match, filters } } : filters[0],
    orderBy: order.map(([typed, direction]) => ({ field: reference(typed), direction })),
  };
}

/** `[what it looks like, that value]`, for a string that reads as some other type. */
function otherReading({ stringValue: text }) {
  if (text === "null") return ["null", TYPES.null.parse()];
  for (const [type, looks] of text ? Object.entries(MISTAKEN_FOR_TEXT) : []) {
    try {
      return [looks, TYPES[type].parse(text)];
    } catch {
      continue;
    }
  }
}

const partsOf = (value) => (value?.arrayValue ? (value.arrayValue.values ?? []) : value ? [value] : []);

/**
 * A notice for each filter that sends `25` as a string, unless the results show that the field does hold strings.
 * Its button calls `use` with the corrected filters.
 */
export const typeHints = (where, documents, use) =>
  where.flatMap(([field, op, value], at) => {
    const suspect = partsOf(value).find(otherReading);
    const held = documents.flatMap(({ fields }) => partsOf(valueAt(fields, namesOf(field))));
    if (!suspect || held.some((part) => "stringValue" in part)) return [];
    const parts = partsOf(value).map((part) => otherReading(part)?.[1] ?? part);
    const meant = where.with(at, [field, op, value.arrayValue ? { arrayValue: { values: parts } } : parts[0]]);
    const [looks] = otherReading(suspect);
    return h(
      "div.notice.warn.row",
      h(
        "span.grow",
        `${field} was compared with the string "${suspect.stringValue}", which is not the same as ${looks}.`,
      ),
      h("button", { type: "button", onclick: () => use(meant) }, `Send it as ${looks}`),
    );
  });
