// What a project's own rules tests do, with Google's library as it is published.
import assert from "node:assert/strict";
import { assertFails, assertSucceeds, initializeTestEnvironment } from "@firebase/rules-unit-testing";
import * as fs from "firebase/firestore";

const { collection, doc, query, where } = fs;
const rules = `rules_version = '2';
service cloud.firestore {
  match /databases/{database}/documents {
    match /notes/{id} {
      allow read, delete: if resource.data.owner == request.auth.uid || request.auth.token.admin == true;
      allow create: if request.resource.data.owner == request.auth.uid && request.resource.data.at == request.time;
      allow update: if resource.data.owner == request.auth.uid
        && request.resource.data.diff(resource.data).affectedKeys().hasOnly(['n']);
    }
    match /settings/{id} { allow get: if request.auth != null; }
  }
}`;

fs.setLogLevel("silent");
const projectId = process.argv[2];
await assert.rejects(initializeTestEnvironment({ projectId, firestore: { rules: "service {" } }), /1:9/);
const environment = await initializeTestEnvironment({ projectId, firestore: { rules } });
const ann = environment.authenticatedContext("ann").firestore();
const bob = environment.authenticatedContext("bob").firestore();
const admin = environment.authenticatedContext("cy", { admin: true }).firestore();
const nobody = environment.unauthenticatedContext().firestore();

await environment.withSecurityRulesDisabled((context) => fs.setDoc(doc(context.firestore(), "settings/s"), { by: 2 }));
await assertFails(fs.setDoc(doc(ann, "notes/a"), { owner: "ann", at: new Date() }));
await assertSucceeds(fs.setDoc(doc(ann, "notes/a"), { owner: "ann", at: fs.serverTimestamp(), n: 0 }));
await assertSucceeds(fs.getDoc(doc(ann, "notes/a")));
await assertSucceeds(admin.doc("notes/a").get()); // the compat API
await assertFails(fs.getDoc(doc(nobody, "notes/a")));
assert.match((await assertFails(fs.getDoc(doc(bob, "notes/a")))).message, /line 5: `resource.data.owner == /);

const hers = (db) => query(collection(db, "notes"), where("owner", "==", "ann"));
assert.equal((await fs.getDocs(hers(ann))).size, 1);
assert.equal((await fs.getCountFromServer(hers(ann))).data().count, 1);
await assertFails(fs.getDocs(collection(ann, "notes")));
await assertFails(fs.getCountFromServer(hers(bob)));

await assertFails(fs.updateDoc(doc(ann, "notes/a"), { owner: "bob" }));
await assertFails(fs.writeBatch(ann).update(doc(ann, "notes/a"), { n: 9 }).delete(doc(ann, "settings/s")).commit());
await fs.runTransaction(ann, async (transaction) => {
  const settings = await transaction.get(doc(ann, "settings/s")); // only read, so it is verified at the commit
  transaction.update(doc(ann, "notes/a"), { n: fs.increment(settings.data().by) });
});
assert.equal((await fs.getDoc(doc(ann, "notes/a"))).data().n, 2);
await assertFails(fs.deleteDoc(doc(bob, "notes/a")));

await environment.clearFirestore();
assert.equal((await fs.getDocs(collection(admin, "notes"))).size, 0);
await assertFails(fs.getDoc(doc(nobody, "settings/s")));
await environment.cleanup();
console.log("passed");
