// Reads a pipeline as people type it, one stage after another, into the stages of the REST API:
//
//     collection("books")
//     where(rating > 4 and starts_with(title, "The"))
//     aggregate({books: count()}, {genre})
//     sort(descending(books))
//
// A bare name is a field, a call is the function of that name, and `{genre}` is short for `{genre: genre}`.

import { checkQuotes, constant, quotesError } from "./pipeline-checks.js";

const TOKEN =
  /\s*(?:\/\/.*|("(?:[^"\\\n]|\\.)*"|\d+(?:\.\d+)?(?:e[+-]?\d+)?|(?:[A-Za-z_]\w*|`[^`]+`)(?:\.(?:\w+|`[^`]+`))*|[=!<>]=|\S))/g;

const OPERATORS = [
  // loosest first
  { or: "or" },
  { and: "and" },
  {
    "==": "equal",
    "!=": "not_equal",
    "<": "less_than",
    "<=": "less_than_or_equal",
    ">": "greater_than",
    ">=": "greater_than_or_equal",
  },
  { "+": "add", "-": "subtract" },
  { "*": "multiply", "/": "divide", "%": "mod" },
];
const CONSTANTS = { true: { booleanValue: true }, false: { booleanValue: false }, null: { nullValue: null } };

export const call = (name, args) => ({ functionValue: { name, args } });
const map = (fields) => ({ mapValue: { fields } });
export const ordering = (direction, expression) => map({ direction: { stringValue: direction }, expression });
const reference = ({ stringValue }) => ({ referenceValue: `/${stringValue}` });

/** Calls that are not functions on the wire. */
const FORMS = {
  ascending: ([field]) => ordering("ascending", field),
  descending: ([field]) => ordering("descending", field),
  constant: ([value = CONSTANTS.null]) => constant(value),
  variable(args) {
    checkQuotes("variable", args);
    return { variableReferenceValue: args[0]?.stringValue };
  },
  pipeline: (stages) => ({ pipelineValue: { stages: stages.map((each) => stage(each.functionValue ?? {})) } }),
};

/** Stages whose arguments are written more simply than they are sent. */
const ARGUMENTS = {
  collection: (args) => args.map(reference),
  documents: (args) => args.map(reference),
  collection_group: (args) => [{ referenceValue: "" }, ...args],
  aggregate: ([accumulators, groups = map({})]) => [accumulators, groups],
  sort: (args) => args.map((arg) => (arg.mapValue ? arg : ordering("ascending", arg))),
};

const entries = ({ mapValue }) => Object.entries(mapValue.fields);

/** On the wire a map within an expression holds only constants, so `{a: b}` is sent as `map("a", b)`. */
function computed(value) {
  if (value.functionValue) return call(value.functionValue.name, value.functionValue.args.map(computed));
  if (!value.mapValue) return value;
  return call(
    "map",
    entries(value).flatMap(([key, part]) => [{ stringValue: key }, computed(part)]),
  );
}

function stage({ name, args = [] }) {
  checkQuotes(name, args);
  const named = (arg) => map(Object.fromEntries(entries(arg).map(([key, part]) => [key, computed(part)])));
  const sent = args.map((arg) => (arg.mapValue && name !== "replace_with" ? named(arg) : computed(arg)));
  return { name, args: Object.hasOwn(ARGUMENTS, name) ? ARGUMENTS[name](sent) : sent };
}

export function parsePipeline(source) {
  const tokens = [...source.matchAll(TOKEN)].filter((match) => match[1]);
  let at = 0;
  const peek = () => tokens[at]?.[1] ?? "";
  const next = () => tokens[at++][1];
  const accept = (text) => peek() === text && next();
  const expect = (text) => accept(text) || fail(`"${text}"`);

  function fail(expected) {
    const end = tokens[at] ? tokens[at].index + tokens[at][0].length : source.trimEnd().length;
    const line = source.slice(0, end).split("\n").length;
    throw new Error(`Line ${line}: expected ${expected}, but found ${peek() ? `"${peek()}"` : "the end"}.`);
  }

  function listUntil(close, item) {
    const items = [];
    while (!accept(close)) {
      items.push(item());
      if (!accept(",") && peek() !== close) fail(`"," or "${close}"`);
    }
    return items;
  }

  function expression(level = 0) {
    if (level === OPERATORS.length) return operand();
    let left = expression(level + 1);
    while (Object.hasOwn(OPERATORS[level], peek()))
      left = call(OPERATORS[level][next()], [left, expression(level + 1)]);
    return left;
  }

  function entry() {
    const key = operand();
    const name = key.stringValue ?? key.fieldReferenceValue ?? fail("a name");
    if (accept(":")) return [name, expression()];
    if ("stringValue" in key) throw quotesError(`{"${name}"}`, name);
    return [name, key];
  }

  function operand() {
    if (accept("(")) return [expression(), expect(")")][0];
    if (accept("["))
      return call(
        "array",
        listUntil("]", () => expression()),
      );
    if (accept("{")) return map(Object.fromEntries(listUntil("}", entry)));
    if (/^".+/.test(peek())) return { stringValue: JSON.parse(next()) };
    const sign = accept("-") || "";
    if (/^\d+$/.test(peek())) return { integerValue: sign + next() };
    if (/^\d/.test(peek())) return { doubleValue: Number(sign + next()) };
    if (sign || !/^[\w`]/.test(peek())) fail(sign ? "a number" : "a value, a field or a function");
    const name = next();
    if (!accept("(")) return Object.hasOwn(CONSTANTS, name) ? CONSTANTS[name] : { fieldReferenceValue: name };
    const args = listUntil(")", () => expression());
    return Object.hasOwn(FORMS, name) ? FORMS[name](args) : call(name, args);
  }

  const stages = [];
  do {
    const name = /^[a-z]/.test(peek()) ? next() : fail("a stage, such as collection(…)");
    expect("(");
    stages.push(stage({ name, args: listUntil(")", () => expression()) }));
  } while (accept(".") || peek());
  return stages;
}
