import { Firestore, Pipelines } from "@google-cloud/firestore";
import { deleteApp, initializeApp } from "firebase/app";
import { connectFirestoreEmulator, getFirestore } from "firebase/firestore/lite";
import * as web from "firebase/firestore/lite/pipelines";

const { field, variable } = Pipelines;
const projectId = process.argv[2];
const db = new Firestore({ projectId });
const rows = (snapshot) => snapshot.results.map((result) => result.data());

await db.doc("posts/a").set({ title: "A" });
await db.doc("posts/b").set({ title: "B" });
await db.doc("comments/1").set({ post: "a", votes: 1 });
await db.doc("comments/2").set({ post: "a", votes: 3 });

const comments = db.pipeline().collection("comments");
const votes = comments.where(field("post").equal(variable("id"))).sort(field("votes").descending()).select("votes");
const joined = await db
  .pipeline()
  .collection("posts")
  .define(field("__name__").documentId().as("id"))
  .select("title", votes.toArrayExpression().as("votes"))
  .execute({ explainOptions: { mode: "analyze", outputFormat: "text" } });
const total = await db.runTransaction((transaction) =>
  transaction.execute(comments.aggregate(field("votes").sum().as("votes"))),
);
const deleted = await comments.where(field("votes").lessThan(2)).delete().execute();

const app = initializeApp({ projectId });
const lite = getFirestore(app);
const [host, port] = process.env.FIRESTORE_EMULATOR_HOST.split(":");
connectFirestoreEmulator(lite, host, Number(port));
const fromWeb = await web.execute(lite.pipeline().collection("comments").where(web.field("votes").greaterThan(0)));

console.log(
  JSON.stringify({
    joined: rows(joined),
    explained: joined.explainStats.text.includes("Join on post = $id"),
    inTransaction: rows(total)[0].votes,
    deleted: rows(deleted)[0],
    web: rows(fromWeb),
  }),
);
await Promise.all([db.terminate(), deleteApp(app)]);
