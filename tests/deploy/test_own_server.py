"""docs/own-server.md, followed from top to bottom with the Firebase project in `shop`."""

import contextlib
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.automation.test_firebase_cli import PACKAGES
from tests.signin.test_moving import KEY, USERS
from tests.support import blogs, docs, programs
from tests.support.production import write_certificate
from tests.support.servers import PATIENCE_SECONDS, Server, embedded, firebrick, wait_until
from tests.support.signin import Mailbox

PAGE = "own-server.md"
BUYER = USERS[0] | {"customAttributes": "{}"}  # whose password at Firebase was user1password
STAFF = BUYER | {"localId": "staff", "email": "staff@example.com", "customAttributes": '{"role": "staff"}'}
del STAFF["phoneNumber"]


def order(buyer, product, total, day):
    placed = {"__timestamp__": f"2024-05-{day}T12:00:00Z"}
    return {"buyer": buyer, "product": {"__reference__": f"products/{product}"}, "total": total, "placedAt": placed}


DOCUMENTS = {
    "products/mug": {"price": 12, "stock": 5},
    "products/bowl": {"price": 20, "stock": 3},
    "orders/a": order("one", "mug", 10, day=11),
    "orders/b": order("one", "bowl", 18, day=12),
    "orders/c": order("staff", "mug", 9, day=13),
}


def take_out_of_firebase(folder):
    """Leave what step 1 does: an export laid out as the hosted service's, and the accounts."""
    lines = "".join(json.dumps({"path": path, "data": data}) + "\n" for path, data in DOCUMENTS.items())
    with embedded() as source:
        for call in (("import", "-"), ("export", folder.parent / "export")):
            firebrick(*call, "--project", "shop", env=source.env, input=lines).check_returncode()
    snapshot = (folder.parent / "export" / "firestore_export").rename(folder / "snapshot")
    (snapshot / "firestore_export.overall_export_metadata").rename(snapshot / "snapshot.overall_export_metadata")
    (folder / "users.json").write_text(json.dumps({"users": [BUYER, STAFF]}))


@contextlib.contextmanager
def hosting(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as host:
        threading.Thread(target=host.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


def test_from_firebase_to_a_restored_backup(browser, tmp_path):
    folder, port = shutil.copytree(Path(__file__).parent / "shop", tmp_path / "shop"), programs.free_port()
    _, install, start, *later = docs.blocks(PAGE, "sh")
    imports, compare, deploy, status, drill, find, restore = later
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def ours(text):
        for theirs, mine in names.items():
            text = text.replace(theirs, str(mine))
        return text

    def run(commands):
        script = ["bash", "-ec", ours(commands)]
        done = subprocess.run(
            script, cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        print(commands, done.stdout, done.stderr)
        assert done.returncode == 0
        for exported in re.findall(r"^export (.*)", ours(commands), re.MULTILINE):
            env.update(variable.split("=") for variable in exported.split())
        return done.stdout

    def serve():
        assert start == "firebrick serve --host 0.0.0.0\n" and start in docs.blocks(PAGE, "ini")[0]
        return stack.enter_context(Server("--port", port, command="serve", cwd=folder, env=env))  # on loopback only

    def open_app():
        page = stack.enter_context(browser.new_page(ignore_https_errors=True))
        page.goto(site)
        return lambda *call: page.evaluate("call => shop(...call)", list(call))

    with contextlib.ExitStack() as stack:
        mailbox, site = stack.enter_context(Mailbox()), stack.enter_context(hosting(folder / "web"))
        names = {
            "db.example.com": "localhost",
            "8443": port,
            "https://shop.example.com": site,
            "smtp://USER:PASSWORD@mail.example.com:587": mailbox.settings["smtp_url"],
            "/mnt/backups": tmp_path / "backups",
            "BASE64_SIGNER_KEY": KEY,
            "npm --prefix functions install": f"ln -s {programs.npm_install(PACKAGES)} functions/node_modules",
        }
        take_out_of_firebase(folder)

        # Steps 2 to 4
        (tmp_path / "backups").mkdir()
        _, certificate, _, key = write_certificate(tmp_path)
        shutil.copy(certificate, folder / "fullchain.pem")
        shutil.copy(key, folder / "privkey.pem")
        (folder / "firebrick.toml").write_text(ours(docs.blocks(PAGE, "toml")[0]))
        run(install)
        server = serve()
        wait_until(lambda: "priceOrder" in server.output and "not run: checkout" in server.output, "the functions")

        # Steps 5 and 6
        run(imports)
        assert re.match(r"3\n.*one@example.com.*staff@example.com", run(compare), re.DOTALL)
        run(deploy)

        # Step 7
        (folder / "web" / "firebase.js").write_text(ours(docs.blocks(PAGE, "js")[0]))
        (folder / "web" / "index.html").write_text('<script src="bundle.js"></script>')
        (folder / "web" / "node_modules").symlink_to(blogs.packages())
        run("web/node_modules/.bin/esbuild web/app.js --bundle --outfile=web/bundle.js")
        buyer, staff = open_app(), open_app()
        assert buyer("orders", "one") == "permission-denied"
        assert buyer("signIn", "one@example.com", "user2password") == "auth/invalid-credential"
        assert buyer("signIn", "one@example.com", "user1password") == "one"
        assert buyer("orders", "one") == [["bowl", 18, 3], ["mug", 10, 5]]  # so the import fired no function
        assert buyer("orders", "staff") == "permission-denied"
        assert buyer("buy", "mug") == 12
        assert staff("signIn", "staff@example.com", "user1password") == "staff"
        assert staff("orders", "one") == (bought := [["mug", 12, 4], ["bowl", 18, 3], ["mug", 10, 4]])
        assert staff("forgot", "staff@example.com") is None
        assert mailbox.link("staff@example.com").startswith(f"https://localhost:{port}/")
        assert "functions/priceOrder" in run(status)

        # Step 8
        assert re.search(r"^4\n.*one@example.com", run(drill), re.DOTALL | re.MULTILINE)

        # The server is lost
        server.stop()
        shutil.rmtree(folder / "firebrick-data")
        for lost in ("admin.json", "functions/node_modules"):
            (folder / lost).unlink()
        del env["FIREBRICK_KEY"]
        run(install)
        serve()
        *_, names["LOCATION"] = re.findall(r" 6 .* (\S+\.backup)$", run(find), re.MULTILINE)
        run(restore)
        buyer = open_app()
        assert buyer("signIn", "one@example.com", "user1password") == "one"
        assert buyer("orders", "one") == bought
        assert buyer("orders", "staff") == "permission-denied"
        assert buyer("buy", "bowl") == 20
