// Paths below a database's root, which is the empty path.

const ID_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const NAME = /(projects\/[^/]+\/databases\/[^/]+)\/documents(?:\/|$)(.*)$/s;

export const segments = (path) => (path ? path.split("/") : []);
export const join = (parent, child) => (parent ? `${parent}/${child}` : child);
export const parentOf = (path) => segments(path).slice(0, -1).join("/");
export const idOf = (path) => segments(path).at(-1) ?? null;
export const isCollection = (path) => segments(path).length % 2 === 1;
export const collectionOf = (path) => (isCollection(path) ? path : parentOf(path));
export const withoutOuterSlashes = (path) => path.replace(/^\/+|\/+$/g, "");

/** The path in a document's resource name. */
export const pathOf = (name) => name.match(NAME)[2];

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint32Array(20)), (n) => ID_ALPHABET[n % ID_ALPHABET.length]).join("");

/** An id that is joined to a path must add exactly one segment to it. The server checks all else. */
export function checkId(id) {
  if (id.includes("/")) throw new Error(`An id cannot hold a slash, as "${id}" does.`);
  if (/^\.{0,2}$/.test(id)) throw new Error(`An id cannot be ${id ? `"${id}"` : "empty"}.`);
  return id;
}

/** `{db, path}` from what people paste: a path, a resource name, or a link of this console or of Firebase's. */
export function pastedPlace(pasted) {
  const text = pasted.trim().replace(/^(["'`])(.*)\1$/s, "$2");
  const link = /^https?:\/\//.test(text);
  if (link && text.includes("#/data?")) {
    const { db, path = "" } = Object.fromEntries(new URLSearchParams(text.split("#/data?")[1]));
    return { ...(db && { db }), path };
  }
  const [, tail] = (link && text.match(/\/firestore\/.*?data\/([^?#]*)/)) || [];
  if (tail !== undefined)
    return { path: withoutOuterSlashes(decodeURIComponent(tail.replace(/~(?=[0-9A-F]{2})/g, "%"))) };
  const [, db, path = text] = (link ? decodeURIComponent(text) : text).match(NAME) ?? [];
  return { ...(db && { db }), path: withoutOuterSlashes(path) };
}
