import asyncio
import json
import os
import shutil
import signal
import subprocess

import pytest

from firebrick.model import protos
from firebrick.model.values import Reference
from firebrick.transfer import importing, log, progress
from firebrick.transfer.commands import Description, Load
from firebrick.transfer.frames import Page
from firebrick.transfer.moving import Move
from tests.support import clients, programs
from tests.support.servers import COMMAND, firebrick, wait_until
from tests.support.transfer import EXPORT, OUTPUT, command, contents, expected, put


@pytest.fixture
def export(tmp_path):
    """A copy of the emulator's export."""
    return shutil.copytree(EXPORT, tmp_path / "export")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lines(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_data_goes_to_the_project_that_it_came_from(server):
    assert "Imported 8 documents into projects/demo-export/databases/(default)" in command(server, "import", EXPORT)
    assert contents(server, "demo-export") == expected()


@pytest.mark.parametrize("below", ["", "firestore_export", "firestore_export/firestore_export.overall_export_metadata"])
def test_references_follow_the_data(server, project, below):
    command(server, "import", EXPORT / below, "--project", project, "--database", "other")
    assert contents(server, project, "other") == expected(project, "other")


def test_an_export_that_was_made_on_windows(server, project, export):
    overall = export / "firestore_export/firestore_export.overall_export_metadata"
    records = [record.replace(b"/", b"\\") for _, record in log.read(overall)]
    with overall.open("wb") as file:
        log.Writer(file).write(records)
    metadata = export / "firebase-export-metadata.json"
    metadata.write_text(metadata.read_text().replace("/", "\\\\"))
    command(server, "import", export, "--project", project)
    assert contents(server, project) == expected(project)


def test_an_import_overwrites_by_name_and_listeners_hear_it(server, project, db):
    db.document("posts/p1").set({"title": "Mine", "more": 1})
    db.document("posts/p2").set({})
    heard = []
    watch = db.document("posts/p1").on_snapshot(lambda found, *_: heard.append(found[0].to_dict()))
    wait_until(lambda: heard)
    command(server, "import", EXPORT, "--project", project)
    wait_until(lambda: heard[-1] == {"title": "First"})
    watch.unsubscribe()
    assert contents(server, project) == {**expected(project), "posts/p2": {}}
    assert [post.id for post in db.collection("posts").order_by("title").stream()] == ["p1"]


@pytest.mark.parametrize("name", ["folder", "file.jsonl"])
def test_a_round_trip_keeps_every_type_and_named_databases(server, project, database, tmp_path, name):
    command(server, "import", EXPORT, "--project", project)
    far = "projects/elsewhere/databases/(default)/documents/a/b"
    links = {"near": [{"to": Reference(f"{database}/documents/posts/p1")}], "far": Reference(far)}
    put(server, f"projects/{project}/databases/named", {"links/l": links})
    assert "Exported 1 document from" in command(server, "export", tmp_path / name, "--project", project)
    copy = clients.new_project()
    command(server, "import", tmp_path / name, "--project", copy)
    assert contents(server, copy) == expected(copy)
    moved = json.dumps(contents(server, project, "named")).replace(project, copy)
    assert contents(server, copy, "named") == json.loads(moved)
    assert far in moved

    one = clients.new_project()
    assert "Left out" in command(server, "import", tmp_path / name, "--project", one, "--database", "named")
    assert (list(contents(server, one, "named")), contents(server, one)) == (["links/l"], {})
    assert "several databases" in command(server, "import", tmp_path / name, "--database", "third", fails=True)


def test_collection_groups_and_an_earlier_time(server, project, database, tmp_path):
    before = put(server, database, {"a/1": {"n": 1}, "b/1": {}, "b/1/a/2": {}}).ToJsonString()
    put(server, database, {"a/1": {"n": 2}, "a/3": {}})
    command(server, "export", tmp_path / "a.jsonl", "--project", project, "--collection", "a", "--at", before)
    rows = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert {row["path"]: row["data"] for row in rows} == {"a/1": {"n": 1}, "b/1/a/2": {}}
    command(server, "import", EXPORT, "--project", project, "--database", "some", "--collection", "comments")
    assert set(contents(server, project, "some")) == {"posts/p1/comments/c1", "posts/missing/comments/c2"}


def test_an_export_keeps_the_other_emulators_parts(server, project, database, export):
    (export / "auth_export").mkdir()
    (export / "auth_export/accounts.json").write_text("{}")
    auth = {"version": "14.0.0", "path": "auth_export"}
    (export / "firebase-export-metadata.json").write_text("\ufeff" + json.dumps({"version": "14.0.0", "auth": auth}))
    put(server, database, {"a/b": {}})
    command(server, "export", export, "--project", project)
    metadata = json.loads((export / "firebase-export-metadata.json").read_text())
    assert (metadata["auth"], metadata["firestore"]["path"]) == (auth, "firestore_export")
    assert {path.name for path in export.iterdir()} == {
        "auth_export",
        "firestore_export",
        "firebase-export-metadata.json",
    }
    assert "Imported 1 document " in command(server, "import", export)


def test_an_export_to_the_firestore_part_of_a_folder_replaces_that_part(server, project, database, export):
    put(server, database, {"a/b": {}})
    command(server, "export", export / "firestore_export", "--project", project, "--replace")
    assert files_in(export).keys() == files_in(EXPORT).keys()
    assert "Imported 1 document " in command(server, "import", export)


def test_a_failed_export_leaves_the_previous_one(server, project, database, export, monkeypatch):
    def full(self, records):
        raise OSError(28, "No space left on device")

    put(server, database, {"a/b": {}})
    assert "no database" in command(server, "export", export, "--project", "never-used", fails=True)
    monkeypatch.setattr(log.Writer, "write", full)
    assert "No space left" in command(server, "export", export, "--project", project, fails=True)
    assert files_in(export) == files_in(EXPORT)
    assert len(list(export.iterdir())) == 2


def test_an_export_does_not_replace_a_folder_of_other_files(server, database, project, tmp_path):
    put(server, database, {"a/b": {}})
    (tmp_path / "firestore_export").mkdir()
    (tmp_path / "firestore_export/notes.txt").write_text("mine")
    assert "not an export" in command(server, "export", tmp_path, "--project", project, fails=True)
    assert list(files_in(tmp_path).values()) == [b"mine"]


def flip(data):
    return data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (OUTPUT, flip, r"output-0, byte "),
        (OUTPUT, lambda data: data[:-100], "the file ends inside a record"),
        (OUTPUT, lambda data: data[:32768], "the file ends inside a record"),
        (OUTPUT, lambda data: data[: 7 + int.from_bytes(data[4:6], "little")], "output-0: found 1 documents"),
        (OUTPUT, None, "output-0: No such file"),
        ("firestore_export/firestore_export.overall_export_metadata", flip, "overall_export_metadata, byte 8"),
        ("firestore_export/firestore_export.overall_export_metadata", lambda data: b"", "parts is missing"),
        ("firebase-export-metadata.json", lambda data: data[:-9], "firebase-export-metadata.json:6"),
        ("firebase-export-metadata.json", lambda data: data.replace(b'"firestore_export/', b'"../'), "outside"),
    ],
)
def test_a_damaged_export_is_refused_before_anything_is_written(server, project, export, file, damage, message):
    path = export / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert message in command(server, "import", export, "--project", project, fails=True)
    assert contents(server, project) == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"path": "a/b", "data": {', "seed.jsonl:3: "),
        ('{"path": "a", "data": {}}', "seed.jsonl:3: 'a' is not a document path"),
        ('{"path": "a/b", "fields": {}}', "seed.jsonl:3: Object contains unknown field `fields`"),
        ('{"path": "a/b", "data": {"__x__": 1}}', "seed.jsonl:3: The field '__x__' has a reserved name"),
        ('{"path": "a/b", "data": {"n": 9223372036854775808}}', "does not fit in 64 bits"),
        ('{"path": "a/b", "data": {"t": {"__timestamp__": "2024-01-01"}}}', "__timestamp__ needs"),
        ('{"path": "a/b", "data": {"s": "\\ud800"}}', "seed.jsonl:3: "),
        ('{"path": "a/b", "data": {"n": [[1]]}}', "seed.jsonl:3: The field 'n' holds an array directly inside"),
        ('{"path": "a/b", "data": {"n": ' + "[" * 5000 + "]" * 5000 + "}}", "seed.jsonl:3: "),
        ('{"path": "a/b", "data": {"s": "' + "x" * 2**20 + '"}}', "seed.jsonl:3: The value of property"),
        (json.dumps({"path": "a/b", "data": {"n": list(range(41_000))}}), "too many index entries for entity 'a/b'"),
    ],
    ids=lambda text: text[:50],
)
def test_a_bad_line_is_refused_before_anything_is_written(server, project, tmp_path, line, message):
    (tmp_path / "seed.jsonl").write_text('{"path": "a/fine", "data": {}}\n\n' + line)
    assert message in command(server, "import", tmp_path / "seed.jsonl", "--project", project, fails=True)
    assert contents(server, project) == {}


def test_lines_as_people_write_them(server, project, db, tmp_path):
    text = (
        '{"path": "a/b", "data": {"n": 1}}\r\n\r\n{"path": "/a/b", "data": {"n": 2.0, "to": {"__reference__": "c/d"}}}'
    )
    (tmp_path / "seed.jsonl").write_bytes(text.encode("utf-8-sig"))
    command(server, "import", tmp_path / "seed.jsonl", "--project", project)
    data = db.document("a/b").get().to_dict()
    assert (repr(data["n"]), data["to"]) == ("2.0", db.document("c/d"))


def test_a_backup_is_not_taken_for_lines(server, project, database, tmp_path):
    put(server, database, {"a/b": {}})
    command(server, "backup", tmp_path / "backup", "--project", project)
    assert "use `firebrick restore`" in command(server, "import", tmp_path / "backup", fails=True)


async def test_requests_overlap_only_if_they_name_different_documents(database):
    running, together = set(), set()

    async def send(name, command):
        if isinstance(command, Load):
            running.add(number := protos.Document.FromString(command.documents[0]).fields["n"].integer_value)
            together.add(frozenset(running))
            await (second.wait() if number == 0 else asyncio.sleep(0.02))
            second.set()
            running.remove(number)
        return Description(False, False, False)

    async def pages():
        for number, name in enumerate("abbb"):
            document = protos.Document(name=f"{database}/documents/c/{name}", fields={"n": {"integer_value": number}})
            yield Page(database, [document.SerializeToString()])

    second = asyncio.Event()
    async with asyncio.timeout(60):
        counts = await importing.restore(pages(), {database: None}, 4, Move([database]), send, progress.ignore)
    assert (counts[database], together) == (4, set(map(frozenset, [{0}, {0, 1}, {2}, {3}])))


def test_documents_whose_index_entries_outgrow_one_commit(server, project, db, tmp_path):
    rows = [{"path": f"{'c' * 1000}/{n}", "data": {"tags": list(range(100))}} for n in range(80)]
    command(server, "import", lines(tmp_path / "wide.jsonl", *rows), "--project", project)
    assert db.collection("c" * 1000).count().get()[0][0].value == 80


@pytest.mark.slow
def test_a_large_import_is_checked_by_worker_processes(server, project, db, tmp_path):
    rows = [{"path": f"a/{n}", "data": {"n": n, "text": "x" * 7000}} for n in range(2000)]
    file = lines(tmp_path / "large.jsonl", *rows, {"path": "odd", "data": {}})
    refused = firebrick("import", file, "--project", project, env=server.env)
    assert (refused.returncode, "large.jsonl:2001: " in refused.stderr, "Traceback" in refused.stderr) == (
        1,
        True,
        False,
    )
    assert contents(server, project) == {}
    assert firebrick("import", lines(file, *rows), "--project", project, env=server.env).returncode == 0
    assert db.collection("a").sum("n").get()[0][0].value == sum(range(2000))


def test_dev_seeds_only_an_empty_database_and_exports_on_exit(start_server, export):
    server = start_server("--import", export, "--export-on-exit", "--project", "shop")
    assert "8 documents into projects/shop/databases/(default)" in server.output
    assert contents(server, "shop") == expected("shop")
    server.client("shop").document("posts/p1").set({"title": "Edited"})
    edited = contents(server, "shop")
    server.restart()
    assert "skipped projects/shop/databases/(default), which is not empty" in server.output
    assert contents(server, "shop") == edited
    assert server.stop(signal.SIGINT) == 0
    command(other := start_server("--ephemeral"), "import", export)
    assert contents(other, "shop") == edited


@pytest.mark.parametrize("name", ["seed", "seed.jsonl"])
@pytest.mark.parametrize("pulled", [{"users/ann": {"n": 2}}, {"users/ann": {"n": 1}, "users/bob": {}}])
@pytest.mark.slow
def test_a_seed_that_changed_elsewhere_is_not_overwritten(
    start_server, server, project, database, tmp_path, name, pulled
):
    seed = tmp_path / name
    flags = "--import", seed, "--export-on-exit"
    own = start_server(*flags, cwd=tmp_path)
    put(own, database, {"users/ann": {"n": 1}})
    assert own.stop() == 0
    put(server, database, pulled)
    command(server, "export", seed, "--project", project)
    result = firebrick("dev", "--port", "0", *flags, cwd=tmp_path)
    assert result.returncode == 1 and "would overwrite them" in result.stderr

    plain = start_server(cwd=tmp_path)
    command(plain, "import", seed)
    assert contents(plain, project) == contents(server, project)
    plain.stop()
    own.start()  # the two agree again
    put(own, database, {"users/cy": {}})
    own.restart()  # and what only the data has is no reason to refuse
    assert "users/cy" in contents(own, project)


def test_a_seed_that_changes_while_the_server_runs_is_left_alone(start_server, tmp_path):
    seed = lines(tmp_path / "seed.jsonl", {"path": "users/ann", "data": {}})
    first = start_server("--import", seed, "--project", "shop", cwd=tmp_path)
    first.client("shop").document("users/own").set({})
    first.restart("--export-on-exit")  # the seed is as it was, so it may be replaced
    pulled = lines(seed, {"path": "users/pulled", "data": {}}).read_text()
    assert first.stop() == 0 and "left as it is" in first.output
    [beside] = tmp_path.glob("seed-*.jsonl")
    assert seed.read_text() == pulled and "users/own" in beside.read_text()


def test_a_seed_that_was_exported_from_this_server_meanwhile_is_replaced(start_server, database, tmp_path):
    server = start_server("--ephemeral", "--import", seed := tmp_path / "seed.jsonl", "--export-on-exit")
    put(server, database, {"d/1": {}})
    command(server, "export", seed)
    put(server, database, {"d/2": {}})
    assert server.stop() == 0 and len(seed.read_text().splitlines()) == 2


def test_closing_the_terminal_still_exports(tmp_path):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    arguments = ["dev", "--port", "0", "--ephemeral", "--import", EXPORT, "--export-on-exit", tmp_path / "out.jsonl"]
    with subprocess.Popen([*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with os.fdopen(ours, "rb") as terminal:
            assert any(b"FIRESTORE_EMULATOR_HOST" in line for line in terminal)
        process.send_signal(signal.SIGHUP)
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 8


@pytest.mark.parametrize(("verb", "name"), [("export", "out"), ("export", "out.jsonl"), ("backup", "out.backup")])
def test_a_misspelt_name_replaces_no_documents_with_none(server, project, database, tmp_path, verb, name):
    put(server, database, {"users/ann": {}})
    misspelt = clients.new_project()
    assert contents(server, misspelt) == {}  # in `dev`, that makes it exist
    for _ in range(2):
        command(server, verb, tmp_path / name, "--project", misspelt)
    command(server, verb, tmp_path / name, "--project", project)
    before = files_in(tmp_path)
    assert "earlier copy was kept" in command(server, verb, tmp_path / name, "--project", misspelt, fails=True)
    if verb == "export":
        assert "earlier copy was kept" in command(server, verb, tmp_path / name, "--collection", "usres", fails=True)
    assert files_in(tmp_path) == before


def test_a_seed_from_another_project_than_the_folders_says_so(tmp_path):
    (tmp_path / "firebase.json").write_text("{}")
    (tmp_path / ".firebaserc").write_text('{"projects": {"default": "shop"}}')
    result = firebrick("exec", "--import", EXPORT, "--", "true", cwd=tmp_path)
    assert "8 documents into projects/demo-export/" in result.stderr and "`--project shop`" in result.stderr


def test_dev_does_not_start_or_export_after_a_failed_import(export):
    (export / OUTPUT).write_bytes(flip((export / OUTPUT).read_bytes()))
    before = files_in(export)
    result = firebrick("dev", "--port", "0", "--import", export, "--export-on-exit")
    assert (result.returncode, "output-0, byte" in result.stderr) == (1, True)
    assert files_in(export) == before


def test_the_emulators_export_and_import_calls(server, project, database, tmp_path):
    command(server, "import", EXPORT, "--project", project)
    call = {"database": database, "export_directory": str(tmp_path), "export_name": "saved"}
    copy = clients.new_project()
    with server.rest(None) as rest:
        assert rest.post(f"/emulator/v1/projects/{project}:export", json=call).status_code == 200
        metadata = tmp_path / "saved/saved.overall_export_metadata"
        assert rest.post(f"/emulator/v1/projects/{copy}:import", json={"exportDirectory": str(metadata)}).is_success
        for outside in ({"export_directory": "../../../nowhere"}, {"export_name": "../up"}, {"export_directory": 1}):
            assert rest.post(f"/emulator/v1/projects/{project}:export", json=call | outside).status_code == 400
    assert contents(server, copy) == expected(copy)


@pytest.mark.long
def test_googles_emulator_loads_an_empty_export(server, project, tmp_path):
    assert "Exported 0 documents" in command(server, "export", tmp_path, "--project", project)
    assert "Imported 0 documents" in command(server, "import", tmp_path)
    seed = tmp_path / "firestore_export/firestore_export.overall_export_metadata"
    with programs.google_emulator("--seed_from_export", seed) as emulator:
        assert contents(emulator, project) == {}


def test_through_googles_emulator_and_back(server, project, tmp_path):
    command(server, "import", EXPORT, "--project", project)
    command(server, "import", EXPORT, "--project", project, "--database", "named")
    command(server, "export", tmp_path, "--project", project)
    seed = tmp_path / "firestore_export/firestore_export.overall_export_metadata"
    with programs.google_emulator("--seed_from_export", seed) as emulator, emulator.rest() as rest:
        assert contents(emulator, project) == expected(project)
        assert contents(emulator, project, "named") == expected(project, "named")
        call = {"database": f"projects/{project}/databases/(default)", "export_directory": str(tmp_path / "back")}
        (tmp_path / "back").mkdir()
        assert rest.post(f"/emulator/v1/projects/{project}:export", json=call).is_success
    command(server, "import", tmp_path / "back", "--project", copy := clients.new_project())
    assert (contents(server, copy), contents(server, copy, "named")) == (expected(copy), expected(copy, "named"))
