// Signing up, in and out, with the stock Auth SDK.
import {
  createUserWithEmailAndPassword, onAuthStateChanged, sendPasswordResetEmail, signInWithEmailAndPassword, signOut,
  updateProfile,
} from "firebase/auth";
import { clearIndexedDbPersistence, terminate, waitForPendingWrites } from "firebase/firestore";
import { auth, db, uid } from "./firebase.js";

let signingUp = Promise.resolve();

onAuthStateChanged(auth, async (user) => {
  if ((user?.uid ?? "") === uid) return;
  await Promise.allSettled([signingUp]);
  if (location.hash === "#/account") history.replaceState(null, "", "#/");
  location.reload();
});

export const signIn = ({ email, password }) => signInWithEmailAndPassword(auth, email, password);
export const resetPassword = (email) => sendPasswordResetEmail(auth, email, { url: `${location.origin}/#/account` });

export function signUp({ name, email, password }) {
  signingUp = createUserWithEmailAndPassword(auth, email, password).then(({ user }) => updateProfile(user, { displayName: name }));
  return signingUp;
}

const allIsSent = () =>
  Promise.race([waitForPendingWrites(db).then(() => true), new Promise((resolve) => setTimeout(resolve, 2000, false))]);

/**
 * The SDK's `signOut` only forgets its tokens. So the server is told to end the session too, and the cache is emptied,
 * since it holds the private profile.
 */
export async function leave() {
  if (!(await allIsSent()) && !confirm("Some of your changes are not sent yet. Sign out, and lose them?")) return;
  const body = JSON.stringify({ refreshToken: auth.currentUser.refreshToken });
  await Promise.allSettled([
    fetch(`${BACKEND.url}/auth/sign-out?key=${BACKEND.projectId}`, { method: "POST", body, signal: AbortSignal.timeout(5000) }),
    terminate(db).then(() => clearIndexedDbPersistence(db)),
  ]);
  await signOut(auth);
}
