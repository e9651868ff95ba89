// `node ask.js SINGLES BURST` writes questions, waits for a listener to hear each answer, and saves the times.
const fs = require("node:fs");
const { Firestore } = require("@google-cloud/firestore");

const [singles, burst] = process.argv.slice(2).map(Number);
const db = new Firestore();
const waiting = new Map();
let asked = 0;

db.collection("answers").onSnapshot((snapshot) => {
  for (const { doc } of snapshot.docChanges()) waiting.get(doc.get("number"))();
});

async function ask(count) {
  const [batch, answers] = [db.batch(), []];
  for (const end = asked + count; asked < end; asked++) {
    batch.create(db.doc(`questions/${asked}`), { number: asked });
    answers.push(new Promise((resolve) => waiting.set(asked, resolve)));
  }
  const began = performance.now();
  await Promise.all([batch.commit(), ...answers]);
  return performance.now() - began;
}

async function round() {
  const times = { singles: [] };
  while (times.singles.length < singles) times.singles.push(await ask(1));
  return { ...times, burst: await ask(burst) };
}

round() // to warm up
  .then(round)
  .then((times) => fs.writeFileSync("times.json", JSON.stringify(times)))
  .then(() => process.exit());
