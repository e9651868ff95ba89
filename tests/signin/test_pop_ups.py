"""Pop-ups and redirects, which are not offered, as the stock web SDK meets them in Chromium."""

from playwright.sync_api import expect

from tests.support import programs
from tests.support.servers import PATIENCE_SECONDS

ATTEMPT = """async ([server, setUp, method, authDomain]) => {
  const sdk = "https://www.gstatic.com/firebasejs/VERSION";
  const { initializeApp } = await import(`${sdk}/firebase-app.js`);
  const web = await import(`${sdk}/firebase-auth.js`);
  const auth = web[setUp](initializeApp({ projectId: "shop", apiKey: "shop", authDomain }));
  web.connectAuthEmulator(auth, server, { disableWarnings: true });
  window.outcome = web[method](auth, new web.GoogleAuthProvider()).catch((error) => error.code);
}""".replace("VERSION", programs.NPM_PACKAGES["firebase"])


def test_each_fails_as_the_manual_says(browser, shop):
    package, home = programs.npm_install() / "firebase", f"{shop.url}/app"

    def answer(route):
        """The SDK's bundles come from its package, and nothing else is fetched but from our server."""
        url = route.request.url
        if url == home:
            route.fulfill(content_type="text/html", body="")
        elif url.startswith(shop.url):
            route.continue_()
        elif url.startswith("https://www.gstatic.com/firebasejs/"):
            route.fulfill(path=package / url.rpartition("/")[2], headers={"access-control-allow-origin": "*"})
        else:
            route.abort()

    def attempt(set_up, method, domain=None):
        page.goto(home)
        page.evaluate(ATTEMPT, [shop.url, set_up, method, domain])

    with browser.new_page() as page:
        page.route("**/*", answer)
        for set_up, method, error in (
            ("initializeAuth", "signInWithPopup", "auth/argument-error"),
            ("initializeAuth", "signInWithRedirect", "auth/argument-error"),
            ("getAuth", "signInWithPopup", "auth/internal-error"),  # since it cannot load Google's script here
            ("getAuth", "signInWithRedirect", "auth/auth-domain-config-required"),
        ):
            attempt(set_up, method)
            assert page.evaluate("outcome") == error, (set_up, method)
        attempt("getAuth", "signInWithRedirect", "shop.example")
        expect(page.get_by_role("heading")).to_contain_text("not offered", timeout=PATIENCE_SECONDS * 1000)
