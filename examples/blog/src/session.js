// Signing up, in and out, with the stock Auth SDK.
import {
  createUserWithEmailAndPassword, onAuthStateChanged, sendPasswordResetEmail, signInWithEmailAndPassword, signOut,
  updateProfile,
} from "firebase/auth";
import { auth, uid } from "./firebase.js";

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

/** The SDK's `signOut` only forgets its tokens, so the server is told to end the session too. */
export async function leave() {
  const body = JSON.stringify({ refreshToken: auth.currentUser.refreshToken });
  await fetch(`${BACKEND.url}/auth/sign-out?key=${BACKEND.projectId}`, { method: "POST", body }).finally(() => signOut(auth));
}
