"""The real Firebase CLI, acting on a running `serve`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.automation.test_firebase_cli import PACKAGES
from tests.deploy.test_deploy import allowing
from tests.serve.test_index_file import index, override, save
from tests.support import programs
from tests.support.production import PROJECT, Key, write_certificate
from tests.support.servers import Server, firebrick


def in_namespace(scenario, folder):
    (folder / "node_modules").symlink_to(programs.npm_install(PACKAGES))
    certificate = str(folder / "cert.pem")
    variables = {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "CI": "1"}
    variables |= {"NODE_EXTRA_CA_CERTS": certificate, "SSL_CERT_FILE": certificate}
    script = (
        f"import pathlib, sys, tests.deploy.test_firebase_deploy as t; t.run(t.{scenario}, pathlib.Path(sys.argv[1]))"
    )
    result = subprocess.run(
        programs.loopback_only([sys.executable, "-c", script, folder]),
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def run(scenario, folder):
    (folder / "host.toml").write_text(f'project = "{PROJECT}"\nlog-format = "text"\n[[database]]\nid = "logs"')
    databases = [{"database": "(default)", "rules": "app.rules", "indexes": "app.json"}]
    with Server(
        "--config", folder / "host.toml", "--data", folder / "data", *write_certificate(folder), command="serve"
    ):
        key = Key(folder / "data", PROJECT, "--name", "ci")
        (folder / "firebase.json").write_text(
            json.dumps({"firestore": [*databases, {"database": "logs", "rules": "logs.rules"}]})
        )
        (folder / "app.rules").write_text(allowing("a"))
        (folder / "logs.rules").write_text(allowing("b"))
        save(folder / "app.json", [index("a", "b")], [override("body"), override("until", group="carts", ttl=True)])

        def ours(*arguments, fails=False, input=None):
            result = firebrick(arguments[0], "--key", key.path, *arguments[1:], cwd=folder, input=input)
            assert bool(result.returncode) == fails, (arguments, result.stdout, result.stderr)
            return result.stdout

        def firebase(*arguments, **options):
            return ours("firebase", "--", *arguments, "--project", PROJECT, **options)

        scenario(folder, firebase, ours, key)


def deploys(folder, firebase, ours, key):
    assert "Deploy complete" in firebase("deploy", "--only", "firestore")
    shown = ours("deploy", "--dry-run")
    assert shown.count("rules are unchanged") == 2 and "indexes are unchanged" in shown
    listed = firebrick("rules", "history", "--key", key.path, "--database", "logs").stdout
    assert f"ci (key {key.id})" in listed and "From the Firebase CLI" in listed


def everything_else(folder, firebase, ours, key):
    def result(*arguments):
        return json.loads(firebase(*arguments, "--json")).get("result")

    firebase("deploy", "--only", "firestore")
    assert "already up to date" in firebase("deploy", "--only", "firestore")
    (folder / "app.rules").write_text("service cloud.firestore {\n  match }")
    assert "[E] 2:9" in firebase("deploy", "--only", "firestore:rules", fails=True)
    save(folder / "app.json", [index("c", "d")])
    firebase("deploy", "--only", "firestore:indexes", "--force")
    (listed,) = result("firestore:indexes")["indexes"]
    assert listed["fields"][0]["fieldPath"] == "c"

    firebase("firestore:databases:create", "more", "--location", "nam5")
    firebase("firestore:databases:update", "more", "--point-in-time-recovery", "ENABLED")
    assert result("firestore:databases:get", "more")["pointInTimeRecoveryEnablement"].endswith("_ENABLED")
    firebase("firestore:databases:delete", "more", "--force")
    assert len(result("firestore:databases:list")) == 2

    for path in ("a/1", "a/1/b/2", "c/3"):
        ours("set", path, '{"n": 1}')
    schedule = result("firestore:backups:schedules:create", "--recurrence", "DAILY", "--retention", "2d")["name"]
    firebase("firestore:backups:schedules:update", schedule, "--retention", "3d")
    assert [each["retention"] for each in result("firestore:backups:schedules:list")] == ["259200s"]
    firebase("firestore:backups:schedules:delete", schedule, "--force")
    (backup,) = [each["name"] for each in result("firestore:backups:list")["backups"]]
    assert result("firestore:backups:get", backup)["state"] == "READY"
    firebase("firestore:databases:restore", "--database", "again", "--backup", backup)
    firebase("firestore:backups:delete", backup, "--force")
    assert "n" in ours("get", "a/1/b/2", "--database", "again")
    root = f"projects/{PROJECT}/databases"
    firebase("firestore:databases:clone", f"{root}/(default)", f"{root}/twin")

    firebase("firestore:delete", "a", "--recursive", "--force")
    ours("get", "a/1/b/2", fails=True)
    firebase("firestore:bulkdelete", "--collection-ids", "c", "--interactive", input="y\n")
    ours("get", "c/3", fails=True)
    firebase("firestore:operations:list", fails=True)


def operations_in_dev(folder, firebase, ours, key):
    def result(*arguments):
        flags = "--project", PROJECT, "--json"
        return json.loads(firebrick("firebase", "--server", dev.address, "--", *arguments, *flags, cwd=folder).stdout)[
            "result"
        ]

    with Server("--ephemeral") as dev:
        result("deploy", "--only", "firestore")
        first, *_ = result("firestore:operations:list")
        assert result("firestore:operations:describe", first["name"].rpartition("/")[2])["done"]


def test_firebase_deploy(tmp_path):
    in_namespace("deploys", tmp_path)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("scenario", ["everything_else", "operations_in_dev"])
def test_the_other_firestore_commands(tmp_path, scenario):
    in_namespace(scenario, tmp_path)


@pytest.mark.parametrize("arguments", ["deploy", "deploy --only firestore,hosting", "projects:list"])
def test_no_token_goes_to_another_service(tmp_path, arguments):
    (tmp_path / "firebase").touch(0o755)
    result = firebrick("firebase", "--server", "localhost:1", "--", *arguments.split(), env={"PATH": str(tmp_path)})
    assert result.returncode == 1 and "must be `deploy --only firestore`" in result.stderr
