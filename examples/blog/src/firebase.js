// The connection, and who is signed in. Firebrick serves both Firestore and Auth at one URL.
import { initializeApp } from "firebase/app";
import { connectAuthEmulator, indexedDBLocalPersistence, initializeAuth } from "firebase/auth";
import { initializeFirestore, persistentLocalCache, persistentMultipleTabManager } from "firebase/firestore";

const app = initializeApp({ projectId: BACKEND.projectId, apiKey: BACKEND.projectId });
const { host, protocol } = new URL(BACKEND.url);

export const auth = initializeAuth(app, { persistence: indexedDBLocalPersistence });
connectAuthEmulator(auth, BACKEND.url, { disableWarnings: true });

// The persistent cache keeps what was read, and the writes that are not sent yet, across reloads.
const localCache = persistentLocalCache({ tabManager: persistentMultipleTabManager() });
export const db = initializeFirestore(app, { host, ssl: protocol === "https:", localCache });

await auth.authStateReady();

/** Empty for a visitor. The page loads again when this changes. */
export const uid = auth.currentUser?.uid ?? "";
