import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.automation.test_firebase_cli import PACKAGES
from tests.support import programs, tiers

PYTHON_SDK = "firebase-functions==0.6.0"  # it cannot share our environment, for it pins an old google-events


@pytest.fixture
def folder(tmp_path):
    """A copy of the Node codebase, with its packages."""
    copy = shutil.copytree(Path(__file__).parent / "node", tmp_path / "functions")
    (copy / "node_modules").symlink_to(programs.npm_install(PACKAGES))
    return copy


@pytest.fixture
def python_folder(tmp_path):
    """A copy of the Python codebase, with a virtual environment that is made on first use."""
    tiers.slow("uses packages from PyPI")
    venv, uv = programs.CACHE.resolve() / PYTHON_SDK.replace("==", "-"), programs.require("uv")
    venv.mkdir(parents=True, exist_ok=True)
    with venv.with_name(f"{venv.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "complete").exists():
            subprocess.run([uv, "venv", "--clear", "--python", sys.executable, venv], cwd=tmp_path, check=True)
            subprocess.run([uv, "pip", "install", "--python", venv, PYTHON_SDK], cwd=tmp_path, check=True)
            (venv / "complete").touch()
    copy = shutil.copytree(Path(__file__).parent / "python", tmp_path / "py")
    (copy / "venv").symlink_to(venv)
    return copy
