"""A Node function under `--functions`, and under the Firebase CLI with Google's Firestore and Functions emulators.

The CLI needs Java 21 or later on the PATH.
"""

import asyncio
import dataclasses
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import targets
from benchmarks.harness import Bench, alone
from tests.automation.test_firebase_cli import PACKAGES
from tests.support import programs

_PROJECT = "demo-benchmark"
_SECONDS_MAX = 600
_FIREBASE_JSON = {
    "functions": {"source": "functions"},
    "emulators": {"firestore": {"port": 8080}, "functions": {"port": 5001}, "ui": {"enabled": False}},
}


@alone(default=False)
async def functions(bench: Bench) -> None:
    """From a write until a listener hears the answer. Both have only loopback, since the CLI would call out."""
    singles, burst = bench.scale(100), bench.scale(500)
    folder = Path(bench.cleanup.enter_context(tempfile.TemporaryDirectory()))
    code, packages = folder / "functions", programs.npm_install(PACKAGES)
    shutil.copytree(Path(__file__).parent.with_name("functions"), code)
    (code / "node_modules").symlink_to(packages)
    (folder / "firebase.json").write_text(json.dumps(_FIREBASE_JSON))
    variables = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(folder))
    variables |= {"METADATA_SERVER_DETECTION": "none", "NO_GCE_CHECK": "true", "CI": "1"}
    variables["FIRESTORE_EMULATOR_BINARY_PATH"] = str(targets.emulator_launcher(folder))
    ask = ["node", "functions/ask.js", str(singles), str(burst)]
    ours = [sys.executable, "-m", "firebrick", "exec", "--data", "data", "--functions", code]
    commands = {
        targets.DEV: [*ours, "--project", _PROJECT, "--", *ask],
        targets.EMULATOR: [packages / ".bin/firebase", "emulators:exec", "--project", _PROJECT, " ".join(ask)],
    }
    for name, command in commands.items():
        command = programs.loopback_only(["timeout", _SECONDS_MAX, *command])
        ran = await asyncio.to_thread(
            subprocess.run, command, cwd=folder, env=variables, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
        times = json.loads((folder / "times.json").read_text())
        record = dataclasses.replace(bench, target=targets.Target(name, "")).record
        record("A write and its function's write, one at a time", statistics.median(times["singles"]), "ms")
        record(f"The same, for a commit of {burst} documents", 1000 * burst / times["burst"], "events/s")
