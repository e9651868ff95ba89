// The connection, and who is signed in. A real app would use Firebase Auth; `firebrick dev` takes mock tokens.
import { initializeApp } from "firebase/app";
import { connectFirestoreEmulator, getFirestore } from "firebase/firestore";

export const uid = new URLSearchParams(location.search).get("as") ?? "author";

export const db = getFirestore(initializeApp({ projectId: BACKEND.projectId }));
connectFirestoreEmulator(db, BACKEND.host, BACKEND.port, { mockUserToken: { user_id: uid } });

export function signInAs(account) {
  location.search = new URLSearchParams({ as: account });
}
