// Firestore's value types, in the JSON form of its REST API.
//
// A type has `is(value)`, `text(value)` and `parse(text, database)`, which undoes `text`. Integers stay strings
// throughout, since JavaScript's numbers lose digits past 2^53. Maps and arrays have members instead of text.

import { clip } from "../lib/format.js";

const map = (fields) => ({ mapValue: { fields } });
const string = (stringValue) => ({ stringValue });
const member = (value, name) => value.mapValue?.fields?.[name];

function check(text, pattern, expected) {
  return text.trim().match(pattern) ?? refuse(text, `is not ${expected}`);
}

const DECIMAL = /^(-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|NaN|-?Infinity)$/;
const BASE64 = /^[\w+/-]*={0,2}$/;
const TIME = /^(\d{4}-\d\d-\d\d)T([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$/;
const A_TIME = "a time like 2030-01-31T12:00:00Z";

function refuse(text, problem) {
  throw new Error(`"${clip(text, 60)}" ${problem}.`);
}

function integer(text, bits = 64) {
  const value = BigInt(check(text, /^-?\d+$/, "an integer")[0]);
  if (BigInt.asIntN(bits, value) !== value) refuse(text, `does not fit in a ${bits}-bit integer`);
  return { integerValue: String(value) };
}

function double(text) {
  const value = Number(check(text, DECIMAL, "a number, NaN or Infinity")[0]);
  if (/\d/.test(text) && !Number.isFinite(value)) refuse(text, "is too large for a double");
  return { doubleValue: Number.isFinite(value) ? value : String(value) };
}

function bytes(text) {
  const [bytesValue] = check(text, BASE64, "base64");
  return bytesValue.replace(/=+$/, "").length % 4 === 1 ? refuse(text, "is not base64") : { bytesValue };
}

function timestamp(text) {
  const [timestampValue, day] = check(text, TIME, A_TIME);
  const year = new Date(timestampValue).getUTCFullYear();
  const exists = year >= 1 && year <= 9999 && new Date(day).toISOString().startsWith(day);
  return exists ? { timestampValue } : refuse(text, "is not a date and time that exists");
}

function geopoint(text) {
  const parts = check(text, /^([^,]+),([^,]+)$/, "a latitude and a longitude").slice(1);
  const [latitude, longitude] = parts.map((part) => double(part).doubleValue);
  const exists = Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180;
  if (!exists) refuse(text, "needs a latitude from -90 to 90 and a longitude from -180 to 180");
  return { geoPointValue: { latitude, longitude } };
}

function reference(text, database) {
  if (/^projects\/[^/]+\/databases\/[^/]+\/documents\//.test(text)) return { referenceValue: text };
  const [, path] = check(text, /^\/?([^/]+\/[^/]+(\/[^/]+\/[^/]+)*)$/, "a document's path, such as users/ann");
  return { referenceValue: `${database}/documents/${path}` };
}

const doubleText = ({ doubleValue }) => (Object.is(doubleValue, -0) ? "-0" : String(doubleValue));

const plain = (key, hint, parse, text = (value) => String(value[key])) => ({
  is: (value) => key in value,
  hint,
  parse,
  text,
});

/** A BSON value, which travels as a map with one reserved key. */
const bson = (key, hint, parse, text) => ({
  is: (value) => member(value, key) && Object.keys(value.mapValue.fields).length === 1,
  hint,
  parse: (input) => map({ [key]: parse(input) }),
  text: (value) => text(member(value, key)),
  enterprise: true,
});

export const TYPES = {
  string: plain("stringValue", "Text", string),
  integer: plain("integerValue", "42", (text) => integer(text)),
  double: plain("doubleValue", "3.14", double, doubleText),
  boolean: plain("booleanValue", "true or false", (text) => ({
    booleanValue: check(text, /^(true|false)$/, "true or false")[0] === "true",
  })),
  null: plain(
    "nullValue",
    null,
    () => ({ nullValue: null }),
    () => "null",
  ),
  timestamp: plain("timestampValue", "2030-01-31T12:00:00Z", timestamp),
  geopoint: plain(
    "geoPointValue",
    "latitude, longitude",
    geopoint,
    ({ geoPointValue: { latitude = 0, longitude = 0 } }) => `${latitude}, ${longitude}`,
  ),
  reference: plain("referenceValue", "users/ann", reference),
  bytes: plain("bytesValue", "base64", bytes),
  vector: {
    is: (value) => member(value, "__type__")?.stringValue === "__vector__",
    hint: "0.1, 0.2, 0.3",
    parse: (text) =>
      map({ __type__: string("__vector__"), value: { arrayValue: { values: text.split(",").map(double) } } }),
    text: (value) =>
      member(value, "value")
        .arrayValue.values.map((part) => part.integerValue ?? doubleText(part))
        .join(", "),
  },
  int32: bson(
    "__int__",
    "42",
    (text) => integer(text, 32),
    (value) => value.integerValue,
  ),
  decimal128: bson(
    "__decimal128__",
    "1.50",
    (text) => string(check(text, DECIMAL, "a decimal number")[0]),
    (value) => value.stringValue,
  ),
  "object id": bson(
    "__oid__",
    "24 hex digits",
    (text) => string(check(text, /^[0-9a-f]{24}$/i, "24 hex digits")[0].toLowerCase()),
    (value) => value.stringValue,
  ),
  binary: bson("__binary__", "base64, subtype first", bytes, (value) => value.bytesValue),
  regex: bson(
    "__regex__",
    "/pattern/options",
    (text) => {
      const [, pattern, options] = check(text, /^\/(.*)\/(\w*)$/s, "like /pattern/options");
      return map({ pattern: string(pattern), options: string(options) });
    },
    (value) => `/${member(value, "pattern").stringValue}/${member(value, "options").stringValue}`,
  ),
  "bson timestamp": bson(
    "__request_timestamp__",
    "seconds, increment",
    (text) => {
      const [, seconds, increment] = check(text, /^(\d+), *(\d+)$/, "seconds and an increment");
      return map({ seconds: integer(seconds), increment: integer(increment) });
    },
    (value) => `${member(value, "seconds").integerValue}, ${member(value, "increment").integerValue}`,
  ),
  "min key": bson(
    "__min__",
    null,
    () => ({ nullValue: null }),
    () => "MinKey",
  ),
  "max key": bson(
    "__max__",
    null,
    () => ({ nullValue: null }),
    () => "MaxKey",
  ),
  array: { is: (value) => "arrayValue" in value },
  map: { is: (value) => "mapValue" in value }, // last: vectors and BSON values are maps on the wire
};

export const typeOf = (value) => Object.keys(TYPES).find((name) => TYPES[name].is(value));

export const sortedFields = (fields = {}) => Object.entries(fields).sort(([a], [b]) => (a < b ? -1 : 1));

/** The `[name or position, value]` pairs of a map or an array. */
export const membersOf = (value) =>
  value.arrayValue ? [...(value.arrayValue.values ?? []).entries()] : sortedFields(value.mapValue.fields);

/** A field path as the API spells it. */
export const fieldPath = (names) =>
  names.map((name) => (/^[A-Za-z_]\w*$/.test(name) ? name : `\`${name.replace(/[\\`]/g, "\\$&")}\``)).join(".");

/** The names in a field path as people type it, where `first-name` needs no backticks. */
export const namesOf = (typed) =>
  Array.from(
    typed.matchAll(/(?<=^|\.)(?:`((?:[^`\\]|\\.)*)`(?=\.|$)|([^.]*))/gs),
    ([, quoted, bare]) => bare ?? quoted.replace(/\\(.)/gs, "$1"),
  );

/** The value at a list of names in a document's fields, if there is one. */
export const valueAt = (fields, names) =>
  names.reduce((value, name) => {
    const inner = value?.mapValue?.fields ?? {};
    return Object.hasOwn(inner, name) ? inner[name] : undefined;
  }, map(fields));

/** Text that is equal for equal values, in whatever order their maps came. */
export function fingerprint(value) {
  if (!value) return "";
  const type = typeOf(value);
  const members = () => membersOf(value).map(([name, part]) => `${JSON.stringify(name)}:${fingerprint(part)}`);
  return `${type}(${TYPES[type].text ? JSON.stringify(TYPES[type].text(value)) : members()})`;
}
