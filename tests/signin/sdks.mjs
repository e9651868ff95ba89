// What an app does with the web SDK, and its backend with the Admin SDK. It prints what each step gave, so that
// Firebrick can be compared with the Auth emulator. FIREBASE_AUTH_EMULATOR_HOST says where, and GCLOUD_PROJECT for what.
import { initializeApp as initializeAdmin } from "firebase-admin/app";
import { getAuth as getAdmin } from "firebase-admin/auth";
import { initializeApp } from "firebase/app";
import * as web from "firebase/auth";

const { FIREBASE_AUTH_EMULATOR_HOST: host, GCLOUD_PROJECT: projectId } = process.env;
const auth = web.getAuth(initializeApp({ projectId, apiKey: projectId }));
web.connectAuthEmulator(auth, `http://${host}`, { disableWarnings: true });
const admin = getAdmin(initializeAdmin({ projectId }));
const seen = {};

async function step(name, work) {
  seen[name] = (await work().catch((error) => error.code ?? Promise.reject(error))) ?? "done";
}

async function who(credential) {
  const { email, emailVerified, displayName, photoURL, isAnonymous, providerData } = auth.currentUser;
  const { claims } = await auth.currentUser.getIdTokenResult();
  const isNew = credential && web.getAdditionalUserInfo(credential).isNewUser;
  const providers = providerData.map(({ providerId }) => providerId).sort();
  return { email, emailVerified, displayName, photoURL, isAnonymous, providers, isNew, role: claims.role };
}

const record = ({ uid, email, emailVerified, displayName, phoneNumber, disabled, customClaims, providerData }) => ({
  uid, email, emailVerified, displayName, phoneNumber, disabled, customClaims,
  providers: providerData.map(({ providerId }) => providerId).sort(),
});

async function mailed(requestType) {
  const { oobCodes } = await (await fetch(`http://${host}/emulator/v1/projects/${projectId}/oobCodes`)).json();
  return oobCodes.findLast((each) => each.requestType === requestType);
}

const signIn = (email, password) => web.signInWithEmailAndPassword(auth, email, password);
const google = (claims) => web.GoogleAuthProvider.credential(JSON.stringify({ email_verified: true, ...claims }));

await step("sign up", () => web.createUserWithEmailAndPassword(auth, "One@example.com", "secret-1").then(who));
await step("sign up again", () => web.createUserWithEmailAndPassword(auth, "one@example.com", "secret-1"));
await step("weak password", () => web.createUserWithEmailAndPassword(auth, "x@example.com", "abc"));
await step("bad address", () => web.createUserWithEmailAndPassword(auth, "nonsense", "secret-1"));
await step("wrong password", () => signIn("one@example.com", "wrong-1"));
await step("no account", () => signIn("nobody@example.com", "wrong-1"));
await step("methods", () => web.fetchSignInMethodsForEmail(auth, "one@example.com"));
await step("profile", async () => {
  await web.updateProfile(auth.currentUser, { displayName: "One", photoURL: "https://example.com/1.png" });
  await auth.currentUser.reload();
  return who();
});
await step("verify", async () => {
  await web.sendEmailVerification(auth.currentUser);
  await web.applyActionCode(auth, (await mailed("VERIFY_EMAIL")).oobCode);
  await auth.currentUser.reload();
  return who();
});
await step("change password", async () => {
  await web.reauthenticateWithCredential(auth.currentUser, web.EmailAuthProvider.credential("one@example.com", "secret-1"));
  await web.updatePassword(auth.currentUser, "secret-2");
  return signIn("one@example.com", "secret-2").then(who);
});
await step("reset", async () => {
  await web.sendPasswordResetEmail(auth, "one@example.com");
  const { oobCode } = await mailed("PASSWORD_RESET");
  const email = await web.verifyPasswordResetCode(auth, oobCode);
  await web.confirmPasswordReset(auth, oobCode, "secret-3");
  const again = await web.confirmPasswordReset(auth, oobCode, "secret-4").catch((error) => error.code);
  return [email, again, await signIn(email, "secret-3").then(who)];
});
await step("change address", async () => {
  await web.verifyBeforeUpdateEmail(auth.currentUser, "uno@example.com");
  await web.applyActionCode(auth, (await mailed("VERIFY_AND_CHANGE_EMAIL")).oobCode);
  return signIn("uno@example.com", "secret-3").then(who);
});
await step("link google", () => web.linkWithCredential(auth.currentUser, google({ sub: "g1" })).then(who));
await step("google", () => web.signInWithCredential(auth, google({ sub: "g1" })).then(who));
await step("new by google", () => web.signInWithCredential(auth, google({ sub: "g2", email: "two@example.com", name: "Two" })).then(who));
await step("anonymous", () => web.signInAnonymously(auth).then(who));
await step("link a taken google", () => web.linkWithCredential(auth.currentUser, google({ sub: "g1" })));
await step("link password", () =>
  web.linkWithCredential(auth.currentUser, web.EmailAuthProvider.credential("three@example.com", "secret-1")).then(who),
);
await step("unlink", () => web.unlink(auth.currentUser, "password").then(({ providerData }) => providerData));
await step("delete", () => web.deleteUser(auth.currentUser).then(() => auth.currentUser === null));
await step("link in mail", async () => {
  await web.sendSignInLinkToEmail(auth, "four@example.com", { url: "http://localhost:5000/", handleCodeInApp: true });
  const arrival = (await fetch((await mailed("EMAIL_SIGNIN")).oobLink, { redirect: "manual" })).headers.get("location");
  return [web.isSignInWithEmailLink(auth, arrival), await web.signInWithEmailLink(auth, "four@example.com", arrival).then(who)];
});
await step("custom token", async () => web.signInWithCustomToken(auth, await admin.createCustomToken("own", { role: "a" })).then(who));

const five = { uid: "five", email: "five@example.com", password: "secret-1", displayName: "Five", phoneNumber: "+15555550105" };
await step("create", () => admin.createUser(five).then(record));
await step("create again", () => admin.createUser({ uid: "five" }));
await step("taken address", () => admin.createUser({ email: five.email }));
await step("taken number", () => admin.createUser({ phoneNumber: five.phoneNumber }));
await step("by address", () => admin.getUserByEmail(five.email).then(record));
await step("by provider", () => admin.getUserByProviderUid("google.com", "g2").then(({ email }) => email));
await step("several", () => admin.getUsers([{ uid: "five" }, { uid: "none" }]).then((found) => [found.users.length, found.notFound]));
await step("unknown", () => admin.getUser("none"));
await step("claims", async () => {
  await admin.setCustomUserClaims("five", { role: "editor" });
  await signIn(five.email, five.password);
  const { uid, role, firebase } = await admin.verifyIdToken(await auth.currentUser.getIdToken(true), true);
  return [uid, role, firebase.sign_in_provider, firebase.identities];
});
await step("cookie", async () => {
  const cookie = await admin.createSessionCookie(await auth.currentUser.getIdToken(), { expiresIn: 3600e3 });
  return (await admin.verifySessionCookie(cookie)).uid;
});
await step("update", () => admin.updateUser("five", { displayName: null, phoneNumber: null, emailVerified: true }).then(record));
await step("no claims", () => admin.setCustomUserClaims("five", null).then(() => admin.getUser("five")).then((user) => user.customClaims ?? {}));
await step("reset link", () => admin.generatePasswordResetLink(five.email).then((link) => new URL(link).searchParams.get("mode")));
await step("disable", () => admin.updateUser("five", { disabled: true }).then(() => auth.currentUser.getIdToken(true)));
await step("disabled", () => signIn(five.email, five.password));
await step("revoke", async () => {
  await web.signInAnonymously(auth);
  await admin.revokeRefreshTokens(auth.currentUser.uid);
  return auth.currentUser.getIdToken(true).then(() => "refreshed");
});
await step("import", () => admin.importUsers([{ uid: "six", email: "six@example.com" }]).then(({ successCount }) => successCount));
await step("list and delete", async () => {
  const first = await admin.listUsers(4);
  const rest = await admin.listUsers(100, first.pageToken);
  const { successCount } = await admin.deleteUsers([...first.users, ...rest.users].map(({ uid }) => uid));
  return [first.users.length, rest.users.length, successCount, (await admin.listUsers()).users];
});

await step("second factor", async () => {
  await web.createUserWithEmailAndPassword(auth, "seven@example.com", "secret-1");
  return web.TotpMultiFactorGenerator.generateSecret(await web.multiFactor(auth.currentUser).getSession());
});
await step("saml", () => web.signInWithCredential(auth, web.SAMLAuthProvider.credentialFromJSON({ providerId: "saml.a", signInMethod: "saml.a", pendingToken: "x" })));
await step("policy", () => web.validatePassword(auth, "abc").then(({ isValid }) => isValid));
await step("tenant", async () => {
  auth.tenantId = "other";
  await web.createUserWithEmailAndPassword(auth, "eight@example.com", "secret-1");
});
console.log(`SEEN ${JSON.stringify(seen)}`);
