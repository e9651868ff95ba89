// The server SDK for Node, unchanged.
import assert from "node:assert/strict";
import { AggregateField, FieldPath, FieldValue, Filter, Firestore, GeoPoint, Timestamp } from "@google-cloud/firestore";

const [projectId] = process.argv.slice(2);
const db = new Firestore({ projectId });
const ids = async (query) => (await query.get()).docs.map((document) => document.id);

const values = {
  text: "😀\0",
  when: new Timestamp(1, 1000),
  where: new GeoPoint(1, 2),
  bytes: Buffer.from([0, 255]),
  nested: { list: [null, NaN, -Infinity, { deep: true }] },
};
await db.doc("types/all").create(values);
assert.deepEqual((await db.doc("types/all").get()).data(), values);
await assert.rejects(db.doc("types/all").create({}), /already exists/);

const cities = db.collection("cities");
const writer = db.bulkWriter();
for (let n = 0; n < 60; n++) {
  writer.set(cities.doc(`c${n}`), { n, size: n % 3, tags: [n % 2], at: FieldValue.vector([n, 0]) });
  writer.set(cities.doc(`c${n}`).collection("sights").doc("s"), { n });
}
await writer.close();

const large = cities.where(Filter.or(Filter.where("size", "==", 2), Filter.where("tags", "array-contains", 1)));
assert.deepEqual(await ids(large.orderBy("n", "desc").offset(1).limit(3)), ["c57", "c56", "c55"]);
assert.deepEqual(await ids(cities.orderBy("n").endBefore(5).limitToLast(2)), ["c3", "c4"]);
assert.deepEqual(await ids(cities.where(FieldPath.documentId(), "in", ["c7", "none"])), ["c7"]);
assert.deepEqual(await ids(cities.where("n", "<", 0)), []);
const totals = await db.collectionGroup("sights").aggregate({ n: AggregateField.count(), sum: AggregateField.sum("n") }).get();
assert.deepEqual(totals.data(), { n: 60, sum: 1770 });
const nearest = cities.findNearest({ vectorField: "at", queryVector: [9.4, 0], limit: 2, distanceMeasure: "EUCLIDEAN" });
assert.deepEqual(await ids(nearest), ["c9", "c10"]);

const counter = db.doc("counters/visits");
await Promise.all(
  Array.from({ length: 32 }, () =>
    db.runTransaction(async (transaction) => {
      transaction.set(counter, { n: ((await transaction.get(counter)).get("n") ?? 0) + 1 });
    }),
  ),
);
assert.equal((await counter.get()).get("n"), 32);
const counted = await db.runTransaction((transaction) => transaction.get(cities.count()), { readOnly: true });
assert.equal(counted.data().count, 60);

await db.recursiveDelete(cities);
assert.deepEqual((await db.listCollections()).map((collection) => collection.id), ["counters", "types"]);
await db.terminate();
console.log("ok");
