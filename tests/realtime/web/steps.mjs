// Scenarios that need something from the test around them.
import * as fs from "firebase/firestore";
import { connect, equal, fails, ids, watch } from "./helpers.mjs";

// The test has stored `count` documents, whose `n` counts from 0.
export async function manyDocuments(server) {
  const db = connect(server);
  const listener = watch(fs.collection(db, "rows"));
  const snapshot = await listener.until((s) => s.size, server.count);
  equal(snapshot.docs.filter((d) => d.get("n") !== Number(d.id) || d.get("text") !== `🧱 ${d.get("n")}`).length, 0);
  await fs.deleteDoc(snapshot.docs[0].ref);
  await listener.until((s) => s.size, server.count - 1);
}

// `restart()` kills the server, starts another in its place and deletes `notes/a`.
export async function acrossRestart(server) {
  const db = connect(server);
  await Promise.all(["a", "b"].map((id) => fs.setDoc(fs.doc(db, "notes", id), {})));
  const listener = watch(fs.collection(db, "notes"));
  await listener.until(ids, ["a", "b"]);
  await globalThis.restart();
  await fs.setDoc(fs.doc(db, "notes/c"), {});
  await listener.until(ids, ["b", "c"]);
}

// The server keeps too little history to say what was deleted.
export async function oldToken(server) {
  const [db, other] = [connect(server), connect(server)];
  const names = Array.from({ length: 100 }, (_, n) => `é😀${100 + n}`);
  await Promise.all(names.map((id) => fs.setDoc(fs.doc(other, "notes", id), {})));
  const listener = watch(fs.collection(db, "notes"));
  await listener.until(ids, names);
  await fs.disableNetwork(db);
  await Promise.all(names.splice(0, 3).map((id) => fs.deleteDoc(fs.doc(other, "notes", id))));
  await fs.enableNetwork(db);
  await listener.until(ids, names);
}

// Eight streams, where the browser has six connections.
export async function fourTabs(server) {
  const tabs = Array.from({ length: 4 }, () => connect(server));
  const listeners = tabs.map((db) => watch(fs.collection(db, "notes")));
  for (const round of [1, 2, 3]) {
    for (const [n, db] of tabs.entries()) await fs.setDoc(fs.doc(db, `notes/${round}-${n}`), {});
    for (const listener of listeners) await listener.until((s) => s.size, 4 * round);
  }
}

export async function unreadableQuery(server) {
  const db = connect(server);
  const notes = fs.collection(db, "notes");
  const all = watch(notes);
  await fails(fs.getDocs(fs.query(notes, fs.where("text", ">=", "😀".slice(0, 1)))), "invalid-argument");
  await fs.setDoc(fs.doc(connect(server), "notes/a"), {});
  await all.until(ids, ["a"]);
}
