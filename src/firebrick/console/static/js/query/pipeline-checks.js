// Mistakes that a pipeline would run without complaint: quotes around a field, none around text, and misspelt fields.

import { idOf, parentOf } from "../data/paths.js";
import { namesOf, valueAt } from "../values/types.js";

const SAMPLE_DOCUMENTS = 100;
const TAKING_TEXT = ["collection", "collection_group", "documents", "variable"];
const CONNECTIVES = ["and", "or", "xor", "nor", "not"];
const RESHAPING = ["replace_with", "unnest", "union"]; // after these, the stored fields say nothing

const deliberate = new WeakSet();

/** `constant("text")`, for text that is meant where a field is usual. */
export const constant = (value) => deliberate.add(value) && value;

const members = (value) => Object.values(value?.mapValue?.fields ?? {});
const partsOf = (value) => value.functionValue?.args ?? members(value);
const isConstant = (value) =>
  !(value.fieldReferenceValue || value.variableReferenceValue || value.pipelineValue) &&
  partsOf(value).every(isConstant);

/** The text that makes an expression the same for every row. */
function quoted(value) {
  if (!value || deliberate.has(value)) return undefined;
  const { name, args } = value.functionValue ?? {};
  if (CONNECTIVES.includes(name)) return args.map(quoted).find(Boolean);
  return name && !["array", "map"].includes(name) && isConstant(value) ? quoted(args[0]) : value.stringValue;
}

const itself = (args) => args.flatMap((arg) => (arg.mapValue ? members(arg) : arg));
const first = (args) => args.slice(0, 1);
const computed = (args) =>
  args.flatMap((arg) => (arg.mapValue ? members(arg).filter((each) => each.functionValue) : arg));

/** For each stage, those of its expressions that make sense only if they depend on the row. */
const NEEDING_FIELDS = {
  where: first,
  unnest: first,
  replace_with: first,
  find_nearest: first,
  remove_fields: itself,
  distinct: itself,
  select: computed,
  add_fields: computed,
  update: computed,
  sort: (args) => args.map((arg) => arg.mapValue?.fields.expression ?? arg),
  aggregate: ([accumulators, ...groups]) => [
    ...members(accumulators).map((each) => each.functionValue?.args[0]),
    ...itself(groups),
  ],
};

export function quotesError(name, text) {
  const bare = /^[A-Za-z_][\w.]*$/.test(text) ? text : `\`${text}\``;
  const hint = `For the field, leave out the quotes: ${bare}. For the text, write constant("${text}").`;
  return new Error(`In ${name}, "${text}" is text, the same for every row. ${hint}`);
}

/** Of a stage or a call, as it was typed. */
export function checkQuotes(name, args) {
  const bare = TAKING_TEXT.includes(name) && args.find((arg) => !("stringValue" in arg));
  if (bare) throw new Error(`${name} takes text in double quotes: ${name}("${bare.fieldReferenceValue ?? "…"}").`);
  const text = Object.hasOwn(NEEDING_FIELDS, name) && NEEDING_FIELDS[name](args).map(quoted).find(Boolean);
  if (text) throw quotesError(name, text);
}

const fieldsIn = (value) => value.fieldReferenceValue ?? partsOf(value).flatMap(fieldsIn);

/** A warning for each field that the stages read, but that the first documents of their collection all lack. */
export async function unknownFields(database, [source, ...stages]) {
  if (!["collection", "collection_group"].includes(source.name)) return [];
  const [used, made] = [new Set(), new Set()];
  for (const { name, args } of stages) {
    if (RESHAPING.includes(name)) break;
    for (const field of args.flatMap(fieldsIn)) if (!made.has(namesOf(field)[0])) used.add(field);
    for (const key of args.flatMap((arg) => Object.keys(arg.mapValue?.fields ?? {}))) made.add(namesOf(key)[0]);
  }
  const group = source.name === "collection_group";
  const path = group ? source.args[1].stringValue : source.args[0].referenceValue.replace(/^\/+/, "");
  const query = { from: [{ collectionId: idOf(path), allDescendants: group }], limit: SAMPLE_DOCUMENTS };
  const sample = used.size ? await database.post("rows", { path: parentOf(path), query }) : [];
  const isKnown = (field) => /^__\w+__$/.test(field) || sample.some(({ fields }) => valueAt(fields, namesOf(field)));
  const where = sample.length < SAMPLE_DOCUMENTS ? "No document" : `None of the first ${SAMPLE_DOCUMENTS} documents`;
  return [...used]
    .filter((field) => sample.length && !isKnown(field))
    .map((field) => `${where} in ${path} has a field named ${field}. If it is text, put it in double quotes.`);
}
