"""The real Firebase CLI, with Firebrick as its Firestore."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support import programs
from tests.support.servers import COMMAND, firebrick

PACKAGES = {
    "firebase": programs.NPM_PACKAGES["firebase"],
    "firebase-admin": "13.10.0",
    "firebase-functions": "7.4.1",
    "firebase-tools": "15.38.1",
}


def test_functions_auth_import_and_export(tmp_path, server, project, db):
    folder = shutil.copytree(Path(__file__).parent / "firebase_project", tmp_path / "project")
    for place in (folder, folder / "functions"):
        (place / "node_modules").symlink_to(programs.npm_install(PACKAGES))
    db.document("things/log").set({"imported": True})
    exported = firebrick("export", folder / "seed", "--server", server.address, "--project", project)
    assert exported.returncode == 0, exported.stderr

    arguments = ["emulators:exec", "--project=demo-cli", "--import=seed", "--export-on-exit=out", "node scenario.js"]
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    result = subprocess.run(
        programs.loopback_only([*COMMAND, "firebase", "--", *arguments]),
        cwd=folder,
        env={**os.environ, **home, "TMPDIR": str(tmp_path), "FUNCTIONS_DISCOVERY_TIMEOUT": "120", "CI": "1"},
        capture_output=True,
        text=True,
    )
    log = (folder / "firestore-debug.log").read_text() if (folder / "firestore-debug.log").exists() else ""
    assert result.returncode == 0 and "scenario passed" in result.stdout, result.stdout + result.stderr + log
    assert "Firebrick is listening" in log
    assert list((folder / "out").glob("firestore_export/*.overall_export_metadata"))


def test_other_uses_of_java_and_the_exit_code_pass_through(tmp_path):
    for name, script in {"firebase": 'java -jar other.jar "$@"', "java": 'echo "real java: $*"; exit 7'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "a cache")}
    result = firebrick("firebase", "--", "emulators:start", "--data", "x", env=environment)
    assert (result.returncode, result.stdout) == (7, "real java: -jar other.jar emulators:start --data x\n")


def test_a_missing_cli_is_explained(tmp_path):
    result = firebrick("firebase", "--", "emulators:start", env={"PATH": str(tmp_path)})
    assert (result.returncode, "npm install -g firebase-tools" in result.stderr) == (1, True)
