"""The web SDK in a real browser, against `serve` over TLS, signed in as docs/serving.md says."""

import re
from pathlib import Path

from tests.support.production import write_certificate

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text()
SCRIPT = """async ({ uid, token, appUrl }) => {
    const { initializeApp } = await import(appUrl);
    const { initializeFirestore, doc, setDoc, getDoc, runTransaction } = await import("/firebase-firestore.js");
    const app = initializeApp({ projectId: "shop" }), idToken = async () => token;
    EXAMPLE
    const own = doc(db, "users", uid);
    await setDoc(own, { visits: 1 });
    await runTransaction(db, async (t) => t.update(own, { visits: (await t.get(own)).get("visits") + 1 }));
    return [(await getDoc(own)).data(), await getDoc(doc(db, "users/bob")).catch((error) => error.code)];
}"""


def test_a_signed_in_user_reaches_their_own_data_only(browser, node_modules, serve, provider, tmp_path):
    _, certificate, _, key = write_certificate(tmp_path)
    server = serve(provider, tls_cert=certificate, tls_key=key)
    (example,) = re.findall(r"```javascript\n(.*?)```", PAGE, re.DOTALL)
    bundles = node_modules / "firebase"
    app_url = re.search(r"https://[\w./]+/firebase-app\.js", (bundles / "firebase-firestore.js").read_text())[0]

    def from_disk(route):
        """The SDK, which would come from Google's CDN."""
        route.fulfill(path=bundles / route.request.url.rpartition("/")[2])

    with browser.new_page(ignore_https_errors=True) as page:
        page.route(re.compile(r"/firebase-\w+\.js$"), from_disk)
        page.goto(f"https://localhost:{server.port}/healthz")  # any page on another origin than 127.0.0.1
        script = SCRIPT.replace("EXAMPLE", example.replace("db.example.com:8443", server.address))
        result = page.evaluate(script, {"uid": "ann", "token": provider.token("ann"), "appUrl": app_url})
    assert result == [{"visits": 2}, "permission-denied"]
