"""The console of `firebrick serve`: keys, HTTPS and a proxy, in a real browser."""

import contextlib
import re
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import jwt
import pytest
from playwright.sync_api import expect

from tests.console.pages import confirm, details, press
from tests.support import production

SELF_SIGNED = {"ignore_https_errors": True}


def apart(command, *arguments):
    """Commands start an event loop, and the browser holds this thread's."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(command, *arguments).result()


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    production.write_certificate(folder := tmp_path_factory.mktemp("certificates"))
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


@pytest.fixture(scope="module")
def server(browser, certificates, tmp_path_factory):
    with production.serving(tmp_path_factory.mktemp("serve"), **certificates) as server:
        assert server.scheme == "https"
        server.writer = apart(server.key)
        yield server


@pytest.fixture
def database():
    return production.DATABASE


def sign_in(page, key):
    page.get_by_label("Key file").set_input_files(key.path)


def begin_field(page, name):
    press(page, "Add field")
    page.get_by_label("Field", exact=True).fill(name)


def test_over_https_a_key_signs_in_and_a_read_only_one_is_shown_no_editing_controls(server, visit):
    page = visit("data", browser_options=SELF_SIGNED, path="notes/n")
    page.get_by_label("Key file").set_input_files({"name": "x.json", "mimeType": "application/json", "buffer": b"{}"})
    expect(page.get_by_role("alert")).to_contain_text("This is not a key file")
    sign_in(page, server.writer)
    begin_field(page, "written")
    confirm(page)
    editing = page.locator("main button").filter(has_text=re.compile("Add field|Edit|Start|Import|Delete|Dupl|Create"))
    editing = editing.or_(page.get_by_label(re.compile("^(Add|Edit|Start|Delete)")))
    expect(details(page)).to_contain_text("written")
    assert editing.count() > 8
    press(page, "Sign out")

    sign_in(page, apart(server.key, "--read-only"))
    expect(details(page)).to_contain_text("written")
    expect(editing).to_have_count(0)
    press(page, "Table")
    page.get_by_label("Select n", exact=True).check()
    page.locator("td.cell").first.dblclick()
    expect(editing.or_(page.get_by_role("dialog"))).to_have_count(0)
    page.get_by_role("link", name="Indexes").click()
    expect(page.get_by_text("No composite indexes")).to_be_visible()
    expect(editing).to_have_count(0)


def test_a_token_is_renewed_before_it_ends(server, visit):
    page = visit("data", browser_options=SELF_SIGNED, path="notes/renewed")
    page.clock.set_system_time(time.time() - 50 * 60)
    sign_in(page, server.writer)
    begin_field(page, "kept")
    page.clock.set_system_time(time.time())
    with page.expect_request("**/edit-document*") as saving:
        confirm(page)
    token = saving.value.headers["authorization"].split()[1]
    assert jwt.decode(token, options={"verify_signature": False})["exp"] > time.time() + 30 * 60


def test_a_form_outlasts_its_sign_in(server, visit):
    page = visit("data", browser_options=SELF_SIGNED, path="notes/outlasting")
    sign_in(page, key := apart(server.key))
    begin_field(page, "kept")
    apart(key.revoke)
    expect(page.get_by_role("dialog", name="Sign in again")).to_be_visible()
    sign_in(page, server.writer)
    expect(page.get_by_role("dialog", name="Sign in again")).to_have_count(0)
    confirm(page)
    expect(details(page)).to_contain_text("kept")


@contextlib.contextmanager
def proxy(upstream, prefix, tls_cert, tls_key):
    """Ends TLS, and passes on what is below a path."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {**self.headers, "x-forwarded-for": "127.0.0.1", "x-forwarded-proto": "https"}
            with contextlib.suppress(OSError, httpx.HTTPError):  # a wait for changes outlives its page
                answer = client.request(self.command, self.path.removeprefix(prefix), headers=headers, content=body)
                self.send_response(answer.status_code)
                for name in answer.headers.keys() - {"content-length", "content-encoding", "transfer-encoding"}:
                    self.send_header(name, answer.headers[name])
                self.end_headers()
                self.wfile.write(answer.content)
            return None

        do_GET = do_POST = forward

        def log_message(self, *arguments):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls_cert, tls_key)
    client = httpx.Client(base_url=upstream, timeout=None, trust_env=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.socket = context.wrap_socket(listener.socket, server_side=True, do_handshake_on_connect=False)
        listener.socket.listen(128)
        listener.handle_error = lambda *_: None  # the browser drops its first connection, for the certificate
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        yield SimpleNamespace(url=f"https://127.0.0.1:{listener.server_port}{prefix}")
        listener.shutdown()


def test_behind_a_proxy_at_a_path_of_its_own(visit, certificates, tmp_path):
    with production.serving(tmp_path) as behind, proxy(behind.url, "/db", **certificates) as front:
        page = visit("data", on=front, browser_options=SELF_SIGNED)
        page.goto(f"{front.url}/console")
        sign_in(page, key := apart(behind.key))
        press(page, "Start a collection here")
        page.get_by_label("Collection id").fill("notes")
        page.get_by_label("Document id").fill("n")
        confirm(page)
        expect(details(page).get_by_role("heading", name="n", exact=True)).to_be_visible()
        with behind.rest(key.token) as http:
            fields = {"fields": {"from": {"stringValue": "elsewhere"}}}
            http.patch(f"/v1/{production.DATABASE}/documents/notes/n", json=fields).raise_for_status()
        expect(details(page)).to_contain_text("elsewhere")
        for name, text in (("Cluster", "Sequences writes"), ("Derived and triggers", "No triggers")):
            page.get_by_role("link", name=name).click()
            expect(page.get_by_text(text)).to_be_visible()
        page.close()
