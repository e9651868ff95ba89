// Loads the Firebase Functions of the current folder, and calls them for the server. `runtime.py` has the protocol.
"use strict";

const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

const folder = process.cwd();
const channel = new net.Socket({ fd: Number(process.argv[2]) });
const wellFormed = (key, value) => (typeof value === "string" ? Buffer.from(value).toString() : value);
const send = (message) => channel.write(`${JSON.stringify(message, wellFormed)}\n`);

// The modules behind the SDK's own `firebase-functions` command, which would serve the manifest on a public port.
function discovery() {
  let place;
  try {
    place = require.resolve("firebase-functions", { paths: [folder] });
  } catch {
    throw `firebase-functions is not installed: run \`npm install\` in ${folder}`;
  }
  while (path.basename(place) !== "lib" && place !== path.dirname(place)) place = path.dirname(place);
  const [loader, manifest] = ["loader.js", "manifest.js"].map((file) => path.join(place, "runtime", file));
  if (!fs.existsSync(loader)) throw "this firebase-functions is too old: install version 3.20 or later";
  return { stackToWire: (stack) => stack, ...require(loader), ...require(manifest) };
}

async function load() {
  const { loadStack, stackToWire } = discovery();
  const manifest = stackToWire(await loadStack(folder));
  try {
    return [manifest, require(folder)];
  } catch {
    return [manifest, await import(pathToFileURL(require.resolve(folder)).href)];
  }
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
