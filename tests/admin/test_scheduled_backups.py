"""The `[backup]` table and `firebrick backups`, on a folder and on a real S3 server."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path

import msgspec
import pytest

from firebrick import settings
from firebrick.admin.project_backups import ProjectBackups
from firebrick.admin.shelf import Held, Label, is_superseded
from firebrick.model import clock
from firebrick.model.errors import SetupError
from firebrick.settings import BackupSettings
from firebrick.transfer import archive, commands
from tests.support import engines
from tests.support.buckets import s3_server
from tests.support.production import DATABASE, PROJECT, serving
from tests.support.servers import embedded, wait_until
from tests.support.transfer import admin_client, command, contents, put

EVERY_SECOND = "* * * * * *"
AT_ONCE = 1e-9  # days


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as bucket:
        yield bucket


@pytest.fixture(params=["folder", "s3"])
def target(request, tmp_path):
    """A target, and the folder in which the backups of `dev` then appear."""
    if request.param == "folder":
        return str(tmp_path / "safe"), tmp_path / "safe/dev" / PROJECT
    return f"s3://bucket/{tmp_path.name}", request.getfixturevalue("bucket") / tmp_path.name / "dev" / PROJECT


@contextlib.contextmanager
def scheduled(target, *plan, **more):
    with (
        tempfile.TemporaryDirectory() as data,
        embedded(projects=(PROJECT,), backup=BackupSettings(target, *plan), **{"data": Path(data), **more}) as server,
    ):
        yield server


def listing(server, *flags):
    return json.loads(command(server, "backups", "list", "--json", *flags))


def with_documents(server):
    return [backup for backup in listing(server)["backups"] if any(backup["documents"].values())]


def metric(server, name):
    with server.rest() as rest:
        found = re.search(rf"^firebrick_{name}\S* (\S+)$", rest.get("/metrics").text, re.MULTILINE)
    return found and float(found[1])


@pytest.mark.slow
def test_backups_are_taken_and_expire_but_a_server_that_lost_its_data_keeps_the_last_good_one(target):
    url, folder = target
    with scheduled(url, EVERY_SECOND, "UTC", AT_ONCE) as server:
        put(server, DATABASE, {"orders/1": {"total": 5}})
        first = wait_until(lambda: with_documents(server))[0]["id"]
        wait_until(lambda: not list(folder.glob(f"{first}.*")), "the first to expire")
        assert metric(server, "backup_failures") == 0 and 0 < metric(server, "backup_age_seconds") < 100
    with scheduled(url, EVERY_SECOND, "UTC", AT_ONCE) as empty:
        put(empty, DATABASE, {"orders/2": {"total": 7}})
        seen = set()
        wait_until(lambda: seen.update(each["id"] for each in with_documents(empty)) or len(seen) > 3)
        good = with_documents(empty)[0]
        assert good["expireTime"] is None
        command(empty, "restore", good["location"], "--replace")
        assert list(contents(empty, PROJECT)) == ["orders/1"]


@pytest.mark.slow
@pytest.mark.long
def test_a_backup_that_does_not_read_back_is_a_failure_and_removes_no_other(target, monkeypatch):
    url, folder = target
    writing = archive.writing

    @contextlib.contextmanager
    def losing_the_end(path):
        with writing(path) as write:
            yield write
        os.truncate(path, path.stat().st_size - 5)

    with scheduled(url, EVERY_SECOND, "UTC", AT_ONCE) as server:
        wait_until(lambda: listing(server)["backups"])
        monkeypatch.setattr(archive, "writing", losing_the_end)
        wait_until(lambda: metric(server, "backup_failures") > 1)
        assert "did not read back" in command(server, "backups", "list")
        (kept,) = listing(server)["backups"]
        archive.verify(folder / f"{kept['id']}.backup")
        monkeypatch.undo()
        wait_until(lambda: metric(server, "backup_failures") == 0)


def test_the_commands_and_their_keys(target, tmp_path):
    url, folder = target
    with serving(tmp_path / "server", projects=(PROJECT, "other"), backup=BackupSettings(url)) as server:
        key, reader, stranger = server.key(), server.key("--read-only"), server.key(project="other")
        wait_until(lambda: listing(server, "--key", key.path)["schedule"]["lastSuccessTime"], "one at the start")
        command(server, "set", "orders/1", "total=5", "--key", key.path)
        assert "Backed up 1 document" in command(server, "backups", "create", "--key", key.path)
        first, second = listing(server, "--key", reader.path)["backups"]
        command(server, "backups", "download", "latest", tmp_path / "copy", "--key", key.path)
        summary = archive.verify(tmp_path / "copy")
        assert (summary.documents, set(summary.keys)) == ({DATABASE: 1}, {key.id, reader.id})
        for arguments in (["list"], ["download", second["id"], tmp_path / "x"], ["delete", second["id"], "--yes"]):
            refusal = command(server, "backups", *arguments, "--key", stranger.path, "--project", PROJECT, fails=True)
            assert "PERMISSION_DENIED" in refusal
        assert "read-only" in command(
            server, "backups", "delete", first["id"], "--yes", "--key", reader.path, fails=True
        )
        command(server, "backups", "delete", first["id"], "--key", key.path, input="n\n", fails=True)
        command(server, "backups", "delete", first["id"], "--key", key.path, input="y\n")
        assert {file.stem for file in (folder.parents[1] / PROJECT).iterdir()} == {second["id"]}


def test_a_restart_takes_no_second_backup_and_the_admin_apis_are_listed_too(tmp_path):
    place = {"target": str(tmp_path / "safe"), "data": tmp_path / "data"}
    with scheduled(**place) as server:
        wait_until(lambda: listing(server)["schedule"]["lastSuccessTime"])
    with scheduled(**place) as server:
        daily = {"daily_recurrence": {}, "retention": {"seconds": 1000}}
        admin_client(server).create_backup_schedule(parent=DATABASE, backup_schedule=daily)
        wait_until(lambda: any(".backups" in each["location"] for each in listing(server)["backups"]))
        assert len(listing(server)["backups"]) == 2


def test_a_cluster_takes_each_backup_once(tmp_path):
    target, storage = str(tmp_path / "safe"), {"storage": engines.storage_url("postgres"), "ephemeral": False}
    with scheduled(target, EVERY_SECOND, **storage) as staying:
        with scheduled(target, EVERY_SECOND, **storage) as leaving:
            wait_until(lambda: len(listing(leaving)["backups"]) > 3)
            assert metric(leaving, "backup_failures") == metric(staying, "backup_failures") == 0
        count = len(listing(staying)["backups"])
        wait_until(lambda: len(listing(staying)["backups"]) > count + 1)
        seconds = [each["time"][:19] for each in listing(staying)["backups"]]
    assert len(seconds) - len(set(seconds)) <= 1  # the first is not on the schedule


def test_a_refused_key_shows_in_the_metrics(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with scheduled("s3://bucket/refused") as server:
        wait_until(lambda: metric(server, "backup_failures") == 1)
        assert metric(server, "backup_age_seconds") > 0
        assert "s3://bucket/refused/dev/shop" in command(server, "backups", "create", fails=True)


def test_a_backup_without_a_ready_database(tmp_path):
    """During a restore it would pass for the day's good one. With no database at all, it still has the users."""
    with embedded(projects=(PROJECT,), data=tmp_path) as server, server.rest() as rest:
        put(server, DATABASE, {"a/1": {}})
        begin = msgspec.msgpack.encode(commands.Begin("token", replace=True))
        rest.post(f"/firebrick/v1/{DATABASE}/load", content=begin).raise_for_status()
        assert "being restored" in command(server, "backups", "create", fails=True)
        rest.delete(f"/v1/{DATABASE}").raise_for_status()
        before = clock.rfc3339(clock.now())[:19]
        assert rest.post(f"/firebrick/v1/projects/{PROJECT}/backups").json()["time"] >= before


def plan_of(tmp_path, text):
    (tmp_path / "firebrick.toml").write_text(text)
    return ProjectBackups(settings.load({}, production=True, config=tmp_path / "firebrick.toml"), None, tmp_path)


@pytest.mark.parametrize(("uid", "users", "superseded"), [("kept", 3, True), ("kept", 0, False), ("new", 3, False)])
def test_a_backup_of_users_alone_outlasts_those_of_a_server_that_lost_them(uid, users, superseded):
    old = Label("old", 1, 0, (Held(DATABASE, "kept", 0),), users=2)
    later = Label("later", 2, 0, (Held(DATABASE, uid, 0),), users=users)
    assert is_superseded(old, [old, later], ()) is superseded


def test_the_table(tmp_path):
    plan = plan_of(tmp_path, '[backup]\ntarget = "safe"\nschedule = "30 2 * * *"\ntime-zone = "Europe/Oslo"')
    assert plan.target == str(tmp_path / "safe")
    assert clock.rfc3339(plan.next_run(0)) == "1970-01-01T01:30:00Z"


def test_a_throw_away_server_takes_none(tmp_path):
    with embedded(projects=(PROJECT,), backup=BackupSettings(str(tmp_path))) as server:
        assert listing(server, "--project", PROJECT)["schedule"] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[backup]]\ntarget = "a"', "write [backup]"),
        ("[backup]", "missing required field `target`"),
        ('[backup]\ntarget = "gs://a"', "s3://BUCKET/PATH"),
        ('[backup]\ntarget = "a"\nschedule = "daily"', "not a schedule"),
        ('[backup]\ntarget = "a"\nschedule = "0 0 30 2 *"', "not a schedule"),
        ('[backup]\ntarget = "a"\ntime-zone = "Mars"', "not a time zone"),
        ('[backup]\ntarget = "a"\nretention-days = 0', "retention-days"),
    ],
)
def test_mistakes_in_the_table(tmp_path, text, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        plan_of(tmp_path, text)
