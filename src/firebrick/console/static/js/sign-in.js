// Signing in to `firebrick serve`. The key stays in the browser, which signs a token with it as the server SDKs do.

import { setToken } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { brand, labelled, problem } from "./lib/widgets.js";

const TOKEN_SECONDS = 3600;
const RS256 = { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };

const utf8 = (text) => new TextEncoder().encode(text);
const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

async function signToken(key) {
  const der = Uint8Array.from(atob(key.private_key.replace(/-----[^-]+-----|\s/g, "")), (c) => c.charCodeAt(0));
  const secret = await crypto.subtle.importKey("pkcs8", der, RS256, false, ["sign"]);
  const now = Math.floor(Date.now() / 1000);
  const claims = {
    iss: key.client_email,
    sub: key.client_email,
    iat: now,
    exp: now + TOKEN_SECONDS,
    scope: "https://www.googleapis.com/auth/datastore",
  };
  const header = { alg: "RS256", typ: "JWT", kid: key.private_key_id };
  const signed = [header, claims].map((part) => base64url(utf8(JSON.stringify(part)))).join(".");
  return `${signed}.${base64url(await crypto.subtle.sign(RS256, secret, utf8(signed)))}`;
}

/** `enter` is called once there is a token, and throws if the server refuses it. */
export function signInScreen(enter) {
  const failure = h("div");
  async function onchange({ target }) {
    try {
      if (!isSecureContext) throw new Error("Open the console over HTTPS, or through localhost, to sign in.");
      const token = await target.files[0]
        .text()
        .then(JSON.parse)
        .then(signToken)
        .catch(() => {
          throw new Error("This is not a key file made by firebrick keys create.");
        });
      setToken(token);
      await enter();
    } catch (error) {
      fill(failure, problem(error));
      target.value = "";
    }
  }
  return h(
    "main.sign-in.card",
    brand(),
    h("h1", "Sign in to the console"),
    h("p.muted", "Choose a key file made by ", h("code", "firebrick keys create"), ". The key stays in this browser."),
    labelled("Key file", h("input", { type: "file", accept: ".json,application/json", onchange })),
    failure,
  );
}
