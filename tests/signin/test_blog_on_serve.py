"""examples/blog on `serve` with TLS, in Chromium: two people sign up, and stay signed in whatever the servers do."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.support import blogs, production
from tests.support.engines import storage_url
from tests.support.relay import Relay
from tests.support.servers import PATIENCE_SECONDS, Server
from tests.support.signin import PASSWORD

NEW = "another rare phrase"


def fill_in(page, title, **fields):
    form = page.get_by_role("form", name=title)
    for name, value in fields.items():
        form.locator(f"[name={name}]").fill(value)
    form.get_by_role("button").click()
    return form.get_by_role("status")


def test_two_people_across_a_restart_and_a_failover(browser, mailbox, tmp_path):
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    url, folder, errors = storage_url("postgres"), blogs.copy(tmp_path / "blog"), []
    with ThreadPoolExecutor() as threads:  # the browser has this thread's event loop
        key = threads.submit(production.Key, tmp_path / "data", "demo-blog", storage=url).result()

    def visit(address):
        page = stack.enter_context(browser.new_page(ignore_https_errors=True))
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", errors.append)
        page.goto(address)
        return page

    def both_are_signed_in(title):
        """Each loads the page, has to refresh an ID token, and then writes what only they may."""
        with servers[0].rest(key.token) as backend:
            backend.post("/firebrick/v1/projects/demo-blog/users/rotate-keys").raise_for_status()
        for page, screen in ((ann, "write"), (bob, "")):
            page.goto(f"{blog}#/{screen}")
            page.evaluate("() => { const now = Date.now; Date.now = () => now() + 3600e3 }")
        ann.get_by_label("Title").fill(title)
        ann.get_by_label("Text").fill("Some text.")
        ann.get_by_role("button", name="Publish").click()
        card = bob.locator("article", has_text=title)
        expect(card.locator(".byline a")).to_have_text("Writer One")
        card.get_by_role("button", name="Like").click()
        expect(ann.locator(".like")).to_have_text("1")
        for page in (ann, bob):
            page.reload()
            expect(page.get_by_label("Your page")).to_contain_text("W")

    with contextlib.ExitStack() as stack:
        balancer = stack.enter_context(Relay(0))
        public_url = f"https://{balancer.address}"
        blog = stack.enter_context(blogs.running(folder, "node", "serve.js", BLOG_SERVER=public_url))
        flags = ["--storage", url, "--public-url", public_url, "--app-origin", blog]
        flags += ["--smtp-url", mailbox.settings["smtp_url"], "--mail-from", "kiln@example.com"]
        flags += production.write_certificate(tmp_path)
        servers = [stack.enter_context(Server(*flags, command="serve", cwd=folder))]
        balancer.port = servers[0].port

        ann, bob = visit(f"{blog}#/account"), visit(f"{blog}#/account")
        said = fill_in(ann, "Sign up", name="Writer One", email="one@example.com", password="password")
        expect(said).to_contain_text("less common")
        fill_in(ann, "Sign up", name="Writer One", email="one@example.com", password=PASSWORD)
        fill_in(bob, "Sign up", name="Writer Two", email="two@example.com", password=PASSWORD)
        expect(ann.get_by_label("Your page")).to_have_text("WO")
        expect(bob.get_by_label("Your page")).to_have_text("WT")

        bob.get_by_role("button", name="Sign out").click()
        bob.get_by_role("link", name="Sign in").click()
        expect(fill_in(bob, "Reset password", email="Two@example.com")).to_contain_text("on its way")
        bob.goto(mailbox.link("two@example.com", "Reset your password for Kiln"))
        bob.get_by_label("New password").fill(NEW)
        bob.get_by_role("button", name="Save").click()
        bob.get_by_role("link", name="Continue").click()
        expect(fill_in(bob, "Sign in", email="two@example.com", password=PASSWORD)).to_contain_text("is wrong")
        fill_in(bob, "Sign in", email="two@example.com", password=NEW)
        expect(bob.get_by_label("Your page")).to_have_text("WT")

        servers[0].stop()
        servers[0].restart()
        balancer.hang_up()
        both_are_signed_in("After a restart")

        servers.append(stack.enter_context(Server(*flags, command="serve", cwd=folder)))
        with servers[0].rest(key.token) as backend:
            (led,) = backend.get("/firebrick/v1/cluster").json()["databases"]
        assert led["sequencer"] == servers[0].address
        servers.pop(0).kill()
        balancer.port = servers[0].port
        balancer.hang_up()
        both_are_signed_in("After a failover")
    assert not errors
