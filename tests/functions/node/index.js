const { execFileSync } = require("node:child_process");
const { initializeApp } = require("firebase-admin/app");
const { getAuth } = require("firebase-admin/auth");
const { getFirestore } = require("firebase-admin/firestore");
const { logger } = require("firebase-functions");
const { defineString } = require("firebase-functions/params");
const v1 = require("firebase-functions/v1");
const v2 = require("firebase-functions/v2");

initializeApp();
const db = getFirestore();
const note = (name, fields) => db.collection("seen").doc(name).set(fields);
const collection = defineString("COLLECTION", { default: "chosen" });
const chosen = collection.value();

exports.first = {
  written: v1.firestore.document("things/{id}").onWrite(({ before, after }, { params }) =>
    note(`v1 ${params.id}`, { before: before.data() ?? null, after: after.data() ?? null }),
  ),
};

exports.second = v2.firestore.onDocumentWritten("things/{id}", ({ data: { before, after }, params }) => {
  logger.warn("saw a thing", { id: params.id });
  return note(`v2 ${params.id}`, { before: before.data() ?? null, after: after.data() ?? null });
});

exports.who = v2.firestore.onDocumentWrittenWithAuthContext("public/{id}", async (event) => {
  if (event.params.id === "held" && !(await db.doc("switches/on").get()).exists) throw new Error("not yet");
  await note(`who ${event.params.id}`, { type: event.authType, id: event.authId ?? null });
});

exports.place = v2.firestore.onDocumentCreated("exactly/this", async () => {
  const script = 'new (require("@google-cloud/firestore"))().doc("exactly/child").set({}).then(() => process.exit())';
  execFileSync(process.execPath, ["-e", script]);
  await new (require("@google-cloud/firestore"))({ preferRest: true }).doc("exactly/rest").set({});
  const elsewhere = new (require("@google-cloud/firestore"))({ projectId: "other" }).doc("a/b");
  const { GREETING, FIRESTORE_EMULATOR_HOST, _FIREBRICK_DOOR, FIREBRICK_LOG_FORMAT, FIREBASE_AUTH_EMULATOR_HOST } = process.env;
  await note("place", {
    variables: [GREETING, chosen, FIREBRICK_LOG_FORMAT ?? FIREBASE_AUTH_EMULATOR_HOST ?? null],
    address: FIRESTORE_EMULATOR_HOST,
    door: _FIREBRICK_DOOR,
    elsewhere: await elsewhere.get().then(() => 0, (error) => error.code),
  });
});

exports.trouble = v2.firestore.onDocumentCreated({ document: "trouble/{kind}", timeoutSeconds: 5 }, async (event) => {
  const { kind } = event.params;
  const isFirst = await db.doc(`tried/${kind}`).create({}).then(() => true, () => false);
  if (isFirst && kind === "exit") process.exit(3);
  while (isFirst && kind === "spin");
  if (kind === "slow") await new Promise((resolve) => setTimeout(resolve, 1000));
  await note(kind, { isFirst });
});

exports.role = v2.firestore.onDocumentCreated("roles/{uid}", async ({ params: { uid } }) => {
  await getAuth().createUser({ uid });
  await note("role", { uid: (await getAuth().getUser(uid)).uid });
});

exports.api = v2.https.onRequest((request, response) => response.send("hello"));
exports.signUp = v1.auth.user().onCreate(() => null);
exports.legacy = v1.database.ref("/a/{b}").onWrite(() => null);
