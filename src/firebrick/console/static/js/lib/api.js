// Calls to the server: Firestore's own REST API, and the console's API for what that lacks.

import { currentToken } from "./credentials.js";

const SESSION = "api/session";

let signInAgain;
let signingIn = null;

/** `ask` resolves once the user has signed in again, after a token has ended or its key was revoked. */
export const onSignedOut = (ask) => (signInAgain = ask);

/** JSON.stringify would write a negative zero as 0. */
const stringify = (body) => JSON.stringify(body, (_, value) => (Object.is(value, -0) ? "-0" : value));

async function send(method, url, { body, params = {}, signal } = {}) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(params)) {
    for (const value of [values].flat()) if (value != null) query.append(name, value);
  }
  const token = await currentToken();
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`${url}?${query}`, { method, headers, signal, body: stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && url !== SESSION) {
    if (token === (await currentToken())) await (signingIn ??= signInAgain().finally(() => (signingIn = null)));
    if (method === "GET") return send(method, url, { params, signal });
    throw new Error("Your sign-in ended before this was done. Try it again."); // a part of it may have been
  }
  throw failure(await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } })));
}

function failure(answer) {
  const error = [answer].flat().find((part) => part?.error)?.error;
  return error && Object.assign(new Error(error.message), { status: error.status });
}

async function json(response) {
  const answer = await (await response).json();
  if (Array.isArray(answer) && failure(answer)) throw failure(answer); // a stream that broke off
  return answer;
}

/** A browser resolves "." and ".." in a URL, which would send the request to some other place. */
function encodePath(path) {
  const segments = path.split("/");
  const odd = segments.find((segment) => /^\.{0,2}$/.test(segment));
  if (odd !== undefined) throw new Error(`An id cannot be ${odd ? `"${odd}"` : "empty"}.`);
  return segments.map(encodeURIComponent).join("/");
}

export const session = () => json(send("GET", SESSION));

export const clusterStatus = () => json(send("GET", "../firebrick/v1/cluster"));

export class Database {
  /** A page shows no control that changes anything unless the database is `writable`. */
  constructor({ name, enterprise, writable }) {
    [, this.project, , this.id] = name.split("/");
    Object.assign(this, { name, enterprise, writable });
  }

  /** Firestore's API. `resource` is relative to the database, such as `documents/users/ann`. */
  async rest(method, resource, { verb, ...options } = {}) {
    const path = encodePath(`${this.name}/${resource}`);
    return json(send(method, `../v1/${path}${verb ? `:${verb}` : ""}`, options));
  }

  /** A method of the root, or of the document at `parent`. */
  call(verb, body, parent = "") {
    return this.rest("POST", parent ? `documents/${parent}` : "documents", { verb, body });
  }

  documentName(path) {
    return `${this.name}/documents/${path}`;
  }

  commit(...writes) {
    return this.call("commit", { writes });
  }

  /** The database as the Admin API has it, after any `changes` to it. */
  async settings(changes) {
    const update = changes && { body: changes, params: { updateMask: Object.keys(changes).join() } };
    return json(send(changes ? "PATCH" : "GET", `../v1/${encodePath(this.name)}`, update));
  }

  /** Firebrick's own API for the database, such as `deploy`. */
  async own(method, resource, body) {
    return json(send(method, `../firebrick/v1/${encodePath(this.name)}/${resource}`, { body }));
  }

  /** A status report from there, such as `indexes`. */
  report(name) {
    return this.own("GET", name);
  }

  /** The project's backups, or the one with an `id`. */
  async backups(method, id) {
    return json(send(method, this.#backupUrl(id)));
  }

  async backupFile(id, signal) {
    return (await send("GET", this.#backupUrl(id), { signal })).blob();
  }

  #backupUrl(id) {
    return `../firebrick/v1/projects/${encodePath(`${this.project}/backups${id ? `/${id}` : ""}`)}`;
  }

  /** A page of the project's users. */
  async users(params) {
    return json(send("GET", `../firebrick/v1/projects/${encodePath(this.project)}/users`, { params }));
  }

  /** A method of the Identity Toolkit, such as `:update`. */
  async accounts(method, body) {
    const url = `../identitytoolkit.googleapis.com/v1/projects/${encodePath(this.project)}/accounts${method}`;
    return json(send("POST", url, { body }));
  }

  /** The console's API. */
  get(endpoint, params = {}) {
    return json(send("GET", `api/${endpoint}`, { params: { database: this.name, ...params } }));
  }

  post(endpoint, body, params = {}) {
    return json(send("POST", `api/${endpoint}`, { params: { database: this.name, ...params }, body }));
  }

  /** Resolves to the server's time once something below `path` has changed after `since`, or after a quiet while. */
  changes(path, since, signal) {
    return json(send("GET", "api/changes", { params: { database: this.name, path, since }, signal }));
  }
}
