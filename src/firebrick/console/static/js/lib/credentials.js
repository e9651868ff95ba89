// Who the console is to `firebrick serve`. The key stays in the browser, which signs tokens with it as the SDKs do.
//
// A token is kept until the tab closes. The key is kept only in memory, in a form that cannot be read back: it renews
// the token for as long as the page stays loaded, and no browser ever stores it.

const TOKEN_KEY = "firebrick-token";
const TOKEN_SECONDS = 3600;
const RENEWED_AFTER_SECONDS = TOKEN_SECONDS / 2; // so that no request, however long, begins with a token about to end
const RS256 = { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };

let signer = null; // {secret, email, id, signedAt}

const now = () => Math.floor(Date.now() / 1000);
const utf8 = (text) => new TextEncoder().encode(text);
const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

async function renew(key) {
  const { secret, email, id } = key;
  const iat = now();
  const scope = "https://www.googleapis.com/auth/datastore";
  const claims = { iss: email, sub: email, iat, exp: iat + TOKEN_SECONDS, scope };
  const header = { alg: "RS256", typ: "JWT", kid: id };
  const signed = [header, claims].map((part) => base64url(utf8(JSON.stringify(part)))).join(".");
  sessionStorage.setItem(TOKEN_KEY, `${signed}.${base64url(await crypto.subtle.sign(RS256, secret, utf8(signed)))}`);
  key.signedAt = iat;
}

export async function useKeyFile(file) {
  if (!isSecureContext) throw new Error("Open the console over HTTPS, or through localhost, to sign in.");
  try {
    const key = JSON.parse(await file.text());
    const der = Uint8Array.from(atob(key.private_key.replace(/-----[^-]+-----|\s/g, "")), (c) => c.charCodeAt(0));
    const secret = await crypto.subtle.importKey("pkcs8", der, RS256, false, ["sign"]);
    await renew((signer = { secret, email: key.client_email, id: key.private_key_id }));
  } catch {
    throw new Error("This is not a key file made by firebrick keys create.");
  }
}

/** The token for the next request. `dev` takes the word "owner". */
export async function currentToken() {
  if (signer && now() - signer.signedAt > RENEWED_AFTER_SECONDS) await renew(signer);
  return sessionStorage.getItem(TOKEN_KEY) ?? "owner";
}

export function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
}
