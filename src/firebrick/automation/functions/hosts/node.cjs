// Loads the Firebase Functions of the current folder, and calls them for the server. `runtime.py` has the protocol.
"use strict";

const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { createRequire } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const { text } = require("node:stream/consumers");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

const folder = process.cwd();
const channel = new net.Socket({ fd: Number(process.argv[2]) });
const wellFormed = (key, value) => (typeof value === "string" ? Buffer.from(value).toString() : value);
const send = (message) => channel.write(`${JSON.stringify(message, wellFormed)}\n`);

function sdkCommand() {
  const places = createRequire(path.join(folder, "package.json")).resolve.paths("firebase-functions");
  const file = places.map((place) => path.join(place, "firebase-functions", "package.json")).find(fs.existsSync);
  if (!file) throw `firebase-functions is not installed: run \`npm install\` in ${folder}`;
  const { version, bin } = require(file);
  const [major, minor] = version.split(".").map(Number);
  if (major < 3 || (major === 3 && minor < 20)) throw "this firebase-functions is too old: install version 3.20 or later";
  return path.join(path.dirname(file), bin["firebase-functions"]);
}

// As the Firebase CLI does, we run the SDK's command and ask it by HTTP. It runs in this process, so the code is loaded
// only once. It would listen on every interface and say so, but is given a socket in our private folder instead.
async function discover(command) {
  const socketPath = path.join(path.dirname(process.env._FIREBRICK_DOOR), String(process.pid));
  const [{ listen }, { log }, { env }] = [http.Server.prototype, console, process];
  let server;
  http.Server.prototype.listen = function () {
    return (server = listen.call(this, socketPath));
  };
  console.log = () => {};
  process.env = { ...env, FUNCTIONS_CONTROL_API: "true" };
  try {
    require(command);
  } finally {
    [http.Server.prototype.listen, console.log, process.env] = [listen, log, env];
  }
  try {
    const [response] = await once(http.get({ socketPath, path: "/__/functions.yaml", agent: false }), "response");
    if (response.statusCode !== 200) throw await text(response);
    return JSON.parse(await text(response));
  } finally {
    server.close();
  }
}

async function load() {
  const command = sdkCommand();
  let exported;
  try {
    exported = require(folder);
  } catch (error) {
    if (!["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"].includes(error?.code)) throw error;
    exported = await import(pathToFileURL(require.resolve(folder)).href);
  }
  return [await discover(command), exported];
}

const styles = {
  background: (handler, { data, context }) => handler(data, context),
  cloudEvent: (handler, { attributes, data }) => handler({ ...attributes, data: Buffer.from(data, "base64") }),
  async request(handler, { headers }) {
    const response = { send: () => response, status: (statusCode) => Object.assign(response, { statusCode }) };
    await handler({ headers, header: (name) => headers[name.toLowerCase()] }, response);
    if (response.statusCode >= 300) throw "it threw an error";
  },
};

const describe = (error) => (typeof error === "string" ? error : inspect(error));

async function call(exported, { id, entry, style, payload }) {
  try {
    await styles[style](entry.split(".").reduce((group, name) => group[name], exported), payload);
    send({ id });
  } catch (error) {
    send({ id, error: error instanceof Error ? String(error) : describe(error), trace: describe(error) });
  }
}

// One call's forgotten promise must not end the others.
process.on("unhandledRejection", (error) => console.error(`Unhandled rejection: ${describe(error)}`));
channel.on("close", () => process.exit()).on("error", () => process.exit());

const lines = readline.createInterface({ input: channel });
load().then(
  ([manifest, exported]) => {
    lines.on("line", (line) => call(exported, JSON.parse(line)));
    send({ id: 0, manifest });
  },
  (error) => send({ id: 0, error: describe(error) }),
);
