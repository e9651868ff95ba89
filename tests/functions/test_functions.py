"""`--functions`, with the real firebase-functions and firebase-admin packages."""

import datetime
import json
import signal
import ssl
import stat
from pathlib import Path

import psutil
import pytest
from google.cloud.firestore import GeoPoint

from tests.support import engines
from tests.support.production import DATABASE, PROJECT, RULES, Key, Provider, write_certificate
from tests.support.servers import firebrick, wait_until
from tests.support.transfer import command

VALUES = {
    "text": "naïve 😀",
    "numbers": [1, 1.5, None, True],
    "nested": {"empty": {}, "none": []},
    "time": datetime.datetime(2020, 1, 2, 3, 4, 5, 678901, datetime.UTC),
    "bytes": b"\x00\xff",
    "place": GeoPoint(1, 2),
}
TICKS = """
import { initializeApp } from "firebase-admin/app";
import { getFirestore } from "firebase-admin/firestore";
import * as v1 from "firebase-functions/v1";
import { onSchedule } from "firebase-functions/v2/scheduler";

await null;
const note = (kind, time) => getFirestore().collection(kind).add({ time });
initializeApp();
export const first = v1.pubsub.schedule("* * * * * *").onRun((context) => note("first", context.timestamp));
export const second = onSchedule("* * * * * *", (event) => note("second", event.scheduleTime));
const retried = { schedule: "*/2 * * * * *", retryCount: 1, minBackoffSeconds: 0.1 };
export const failing = onSchedule(retried, async (event) => {
  await note("failing", event.scheduleTime);
  throw new Error("no luck");
});
"""


def seen(db, name):
    return wait_until(lambda: db.collection("seen").document(name).get().to_dict(), name)


def runtimes(server):
    return psutil.Process(server.process.pid).children()


def triggers(server, token="owner", database=DATABASE):
    status = server.rest(token).get(f"/firebrick/v1/{database}/model").json()
    return {trigger["name"].removeprefix("functions/"): trigger for trigger in status["triggers"]}


def edit(server, file, text, outcome="Reloaded"):
    before = server.output.count(outcome)
    file.write_text(text)
    wait_until(lambda: server.output.count(outcome) > before, outcome)


def test_a_firebase_project_runs_in_dev(start_server, folder, python_folder, tmp_path):
    (tmp_path / "firebase.json").write_text('{"functions": [{}, {"source": "py", "codebase": "other"}]}')
    (tmp_path / ".firebaserc").write_text('{"projects": {"default": "shop"}}')
    (folder / ".env.default").write_bytes("COLLECTION=aliased\r\n".encode("utf-8-sig"))
    server = start_server(cwd=tmp_path)
    assert "not run: api (HTTPS), signUp (providers/firebase.auth/eventTypes/user.create), legacy (" in server.output
    assert "[py] not run: greet (callable)" in server.output
    db = server.client(PROJECT)
    thing = db.document("things/é 100%")

    def all_see(before, after):
        for kind in ("v1", "v2", "python"):
            wait_until(lambda kind=kind: seen(db, f"{kind} {thing.id}") == {"before": before, "after": after}, kind)

    thing.set(VALUES)
    all_see(None, VALUES)
    thing.set({"n": 1})
    all_see(VALUES, {"n": 1})
    thing.delete()
    all_see({"n": 1}, None)
    assert 'warning: [functions] saw a thing {"id":"é 100%"}' in server.output
    assert "[py] python saw a thing" in server.output
    assert seen(db, "python tick")["job"] == "firebase-schedule-tick-us-central1"
    db.document("exactly/this").set({})
    assert seen(db, "place")["variables"] == ["hello there", "aliased", server.address]
    db.document("roles/ann").set({})
    assert seen(db, "role") == {"uid": "ann"}

    children = runtimes(server)
    server.kill()
    assert len(children) == 2
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))


def test_serve_with_tls_lets_in_its_functions_alone(start_server, folder, python_folder, tmp_path):
    (tmp_path / "firestore.rules").write_text(RULES)
    key = Key(tmp_path / "data", PROJECT)
    flags = "--project", PROJECT, "--data", tmp_path / "data", "--rules", tmp_path / "firestore.rules"
    flags += "--functions", folder, "--functions", python_folder, "--trusted-proxy", "*", *write_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    with Provider() as provider:
        server = start_server(*flags, *provider.flags, command="serve", env={"FIREBRICK_LOG_FORMAT": "json"})

        def write(token, path, **options):
            return server.rest(token, verify=trust).patch(f"/v1/{DATABASE}/documents/{path}", json={}, **options)

        backend = server.rest(key.token, verify=trust)

        def read(path):
            fields = wait_until(lambda: backend.get(f"/v1/{DATABASE}/documents/{path}").json().get("fields"), path)
            return {name: next(iter(value.values())) for name, value in fields.items()}

        authors = {
            "ann": (provider.token("ann"), {"type": "app_user", "id": "ann"}),
            "visitor": (None, {"type": "unauthenticated", "id": None}),
            "backend": (key.token, {"type": "service_account", "id": key.id}),
        }
        for name, (token, author) in authors.items():
            write(token, f"public/{name}").raise_for_status()
            assert read(f"seen/who {name}") == read(f"public/{name}/by/python") == author

    write(key.token, "exactly/this").raise_for_status()
    place = read("seen/place")
    assert [next(iter(each.values())) for each in place["variables"]["values"]] == ["hello there", "chosen", None]
    assert place["elsewhere"] == "7" and backend.get(f"/v1/{DATABASE}/documents/exactly/child").is_success

    assert write("owner", "a/b", headers={"x-forwarded-for": "functions:-1"}).status_code == 401
    assert stat.S_IMODE(Path(place["door"]).parent.stat().st_mode) == 0o700
    processes = psutil.Process(server.process.pid), *runtimes(server)
    listening = {each.laddr.port for one in processes for each in one.net_connections() if each.status == "LISTEN"}
    assert listening == {server.port} and not any(each.net_connections() for each in runtimes(server))
    assert server.stop() == 0 and not Path(place["door"]).parent.exists()
    assert all(json.loads(line)["level"] != "error" for line in server.output.splitlines())


def test_no_event_is_lost_to_a_failure(start_server, folder):
    server = start_server("--project", PROJECT, "--functions", folder)
    db, code = server.client(PROJECT), (folder / "index.js").read_text()

    db.document("trouble/exit").set({})
    assert seen(db, "exit") == {"isFirst": False} and "ended with the code 3" in server.output

    db.document("public/held").set({})
    wait_until(lambda: triggers(server)["who"]["set_aside"])
    assert triggers(server)["who"]["last_error"] == "Error: not yet" and "index.js:" in server.output

    db.document("trouble/slow").set({})
    wait_until(lambda: db.document("tried/slow").get().exists)
    assert server.stop() == 0

    (folder / "index.js").write_text("syntax error")
    server.restart()
    assert "SyntaxError" in server.output
    db = server.client(PROJECT)
    assert seen(db, "slow") == {"isFirst": True}
    db.document("public/late").set({})
    db.document("switches/on").set({})
    assert triggers(server)["who"]["backlog"] == 2 and triggers(server)["trouble"]["backlog"] == 0
    server.restart()
    (folder / "index.js").write_text(code)
    db = server.client(PROJECT)
    assert seen(db, "who late") == seen(db, "who held") == {"type": "service_account", "id": "owner"}


@pytest.mark.long
def test_a_function_that_never_returns_is_ended(start_server, folder):
    server = start_server("--project", PROJECT, "--functions", folder)
    (stuck,), db = runtimes(server), server.client(PROJECT)
    db.document("trouble/spin").set({})
    assert seen(db, "spin") == {"isFirst": False}
    wait_until(lambda: not stuck.is_running())


def test_changed_code_takes_over(start_server, folder):
    server = start_server("--project", PROJECT, "--functions", folder)
    db, code = server.client(PROJECT), (folder / "index.js").read_text()
    edit(server, folder / "index.js", "syntax error", "Kept the previous")
    db.document("things/a").set({})
    assert seen(db, "v2 a") == {"before": None, "after": {}}

    db.document("public/held").set({})
    added = 'exports.added = v2.firestore.onDocumentDeleted("things/{id}", () => note("added", { ran: true }));'
    edit(server, folder / "index.js", f"{code}\n{added}\ndelete exports.who;")
    db.document("things/a").delete()
    assert seen(db, "added") == {"ran": True}
    wait_until(lambda: triggers(server)["who"]["set_aside"] and len(runtimes(server)) == 1)
    assert triggers(server)["who"]["is_removed"]

    db.document("switches/on").set({})
    edit(server, folder / "index.js", code)
    assert seen(db, "who held") and "added" not in triggers(server)
    assert triggers(server)["second"]["delivered"] == 2


def test_a_schedule_fires_once_in_a_cluster(start_server, folder, tmp_path):
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "index.js").write_text(TICKS)
    flags = "--project", PROJECT, "--storage", engines.storage_url("postgres"), "--functions", folder
    first, second = start_server(*flags), start_server(*flags)
    db = second.client(PROJECT)

    def times(kind):
        return sorted(document.get("time") for document in db.collection(kind).stream())

    wait_until(lambda: len(times("failing")) > 2)
    first.stop(signal.SIGKILL)
    before = len(times("second"))
    wait_until(lambda: len(times("second")) > before + 1)
    for kind in ("first", "second"):
        assert len(set(fired := times(kind))) == len(fired) > 2
    assert max(map((tries := times("failing")).count, tries)) == 2


@pytest.mark.long
def test_writes_through_any_worker_fire_once_with_their_author(start_server, folder, tmp_path):
    url = engines.storage_url("postgres")
    key = Key(tmp_path / "unused", PROJECT, storage=url)
    server = start_server(
        "--project", PROJECT, "--storage", url, "--functions", folder, "--workers", 2, command="serve"
    )
    root = f"/v1/{DATABASE}/documents"
    for number in range(8):
        with server.rest(key.token) as http:
            http.patch(f"{root}/public/{number}", json={}).raise_for_status()
    with server.rest(key.token) as http:
        wait_until(lambda: len(http.get(f"{root}/seen").json().get("documents", [])) == 8)
        notes = http.get(f"{root}/seen").json()["documents"]
        assert {note["fields"]["id"]["stringValue"] for note in notes} == {key.id}
        wait_until(lambda: triggers(server, key.token)["who"]["delivered"] == 8)
    assert server.stop() == 0


@pytest.mark.long
def test_the_server_itself_as_author_and_a_copy_in_another_project(start_server, folder, tmp_path):
    override = {"collectionGroup": "public", "fieldPath": "until", "ttl": True, "indexes": []}
    (tmp_path / "indexes.json").write_text(json.dumps({"fieldOverrides": [override]}))
    flags = "--project", PROJECT, "--project", "drill", "--indexes", tmp_path / "indexes.json"
    server = start_server(*flags, "--functions", folder)
    db = server.client(PROJECT)
    db.document("public/old").set({"until": VALUES["time"]})
    wait_until(lambda: seen(db, "who old") == {"type": "system", "id": None})

    command(server, "backup", tmp_path / "backup", "--project", PROJECT)
    command(server, "restore", tmp_path / "backup", "--project", "drill")
    server.client("drill").document("public/drill").set({})
    copied = triggers(server, database="projects/drill/databases/(default)")["who"]
    assert (copied["only_in_original"], copied["backlog"], copied["delivered"]) == (DATABASE, 0, 0)


@pytest.mark.long
def test_which_commands_run_functions(start_server, tmp_path):
    (tmp_path / "functions").mkdir()
    (tmp_path / "firebase.json").write_text('{"functions": {"source": "functions"}}')
    assert "not run: they need --project" in start_server("--ephemeral", cwd=tmp_path).output
    assert "has neither a package.json" in start_server("--ephemeral", "--project", PROJECT, cwd=tmp_path).output
    assert "unctions" not in start_server("--project", PROJECT, "--no-functions", cwd=tmp_path).output
    ran = firebrick("exec", "--project", PROJECT, "--", "true", cwd=tmp_path)
    assert ran.returncode == 0 and "unctions" not in ran.stderr
    assert "there is no folder" in firebrick("dev", "--port", 0, "--project", PROJECT, "--functions", "typo").stderr
