// What the scenarios share. It runs unchanged in Node and in a browser.
import { initializeApp } from "firebase/app";
import * as fs from "firebase/firestore";

let apps = 0;

export function newApp(server) {
  return initializeApp({ projectId: server.project }, `app-${++apps}`);
}

// A client of its own, with its own cache and streams.
export function connect(server, { user, ...settings } = {}) {
  const db = fs.initializeFirestore(newApp(server), { ...server.settings, ...settings });
  fs.connectFirestoreEmulator(db, server.host, server.port, user ? { mockUserToken: user } : {});
  server.clients.push(db);
  return db;
}

export function equal(actual, expected) {
  const [a, b] = [JSON.stringify(actual), JSON.stringify(expected)];
  if (a !== b) throw new Error(`expected ${b?.slice(0, 500)}, got ${a?.slice(0, 500)}`);
}

export async function fails(promise, code) {
  equal(await promise.then(() => "success", (error) => error.code), code);
}

export const ids = (snapshot) => snapshot.docs.map((document) => document.id);

// A listener. `until(read, expected)` waits for a snapshot that the server has confirmed and that reads so.
export function watch(target) {
  const listener = { snapshots: [] };
  let wake = () => {};
  let failure;
  listener.stop = fs.onSnapshot(
    target,
    { includeMetadataChanges: true },
    (snapshot) => { listener.snapshots.push(snapshot); wake(); },
    (error) => { failure = error; wake(); },
  );
  listener.until = async (read, expected) => {
    const deadline = Date.now() + 60_000;
    for (;;) {
      if (failure) throw failure;
      const last = listener.snapshots.at(-1);
      const seen = last && !last.metadata.fromCache && !last.metadata.hasPendingWrites ? read(last) : "nothing yet";
      if (JSON.stringify(seen) === JSON.stringify(expected)) return last;
      if (Date.now() > deadline) equal(seen, expected);
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, 1000);
        wake = () => { clearTimeout(timer); resolve(); };
      });
    }
  };
  return listener;
}

export async function emulatorCall(server, method, path, body) {
  const url = `http://${server.host}:${server.port}/emulator/v1/projects/${server.project}${path}`;
  const response = await fetch(url, { method, body: body && JSON.stringify(body) });
  equal(response.status, 200);
}

// Runs scenarios in turn, each in a project of its own, and returns what went wrong by name.
export async function run(scenarios, options) {
  const failures = {};
  for (const name of options.names ?? Object.keys(scenarios)) {
    const server = { ...options, project: `${options.project}-${name.toLowerCase()}`, clients: [] };
    try {
      await scenarios[name](server);
    } catch (error) {
      failures[name] = String(error.stack ?? error);
    }
    await Promise.all(server.clients.map(fs.terminate));
  }
  return failures;
}
