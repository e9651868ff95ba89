"""The command and the environment with which a codebase is run."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import dotenv

from firebrick import firebase_json
from firebrick.model.errors import SetupError

_HOSTS = Path(__file__).with_name("hosts")
_CODE = (".js", ".cjs", ".mjs", ".json", ".py", ".secret.local")
_NOT_CODE = ("node_modules", "venv", "__pycache__")


class Access(NamedTuple):
    """How a runtime reaches the server."""

    socket: Path  # in a folder that only we can enter
    address: str  # HOST:PORT, which stands for the socket in Node
    idle_key: Path  # a service-account key that opens nothing
    sign_in: str | None  # HOST:PORT, if the server stands in for the Auth emulator


def is_code(entry: os.DirEntry[str]) -> bool:
    """Whether a change to a file, or in a folder, calls for a reload. Functions may write files of their own."""
    if entry.is_dir(follow_symlinks=False):
        return not (entry.name in _NOT_CODE or entry.name.startswith("."))
    return entry.name.endswith(_CODE) or entry.name.startswith(".env")


def prepare(folder: Path, project: str, production: bool, access: Access) -> tuple[list[str], dict[str, str]]:
    """Raises SetupError."""
    variables = _variables(folder, project, production, access)
    if (folder / "package.json").is_file():
        if not (node := shutil.which("node")):
            raise SetupError("Node.js is not installed")
        options = (
            f"{variables.get('NODE_OPTIONS', '')} --require {json.dumps(str(_HOSTS / 'door.cjs'), ensure_ascii=False)}"
        )
        variables |= {"NODE_OPTIONS": options, "FIRESTORE_EMULATOR_HOST": access.address}
        return [node, str(_HOSTS / "node.cjs")], variables | {"_FIREBRICK_DOOR": str(access.socket)}
    if (folder / "main.py").is_file():
        own = (folder / name / "bin" / "python" for name in ("venv", ".venv"))
        python = next((str(path) for path in own if path.exists()), sys.executable)
        variables |= {"PYTHONUNBUFFERED": "1", "FIRESTORE_EMULATOR_HOST": f"unix:{access.socket}"}
        return [python, str(_HOSTS / "python.py")], variables
    raise SetupError(f"{folder} has neither a package.json nor a main.py")


def _variables(folder: Path, project: str, production: bool, access: Access) -> dict[str, str]:
    # Code often names its bucket or Realtime Database as it loads. Unlike the usual names, these can be no stranger's.
    config = {"projectId": project, "storageBucket": "none.invalid", "databaseURL": "https://none.firebaseio.invalid"}
    variables = {"FIREBASE_CONFIG": json.dumps(config)} | ({} if production else {"FUNCTIONS_EMULATOR": "true"})
    variables |= {name: value for name, value in os.environ.items() if not name.startswith("FIREBRICK_")}
    own = [f".env.{name}" for name in (*firebase_json.aliases_of(project, folder), project)]
    for name in (".env", *own, *(() if production else (".env.local", ".secret.local"))):
        variables |= _read(folder / name)
    if not variables.get("GOOGLE_APPLICATION_CREDENTIALS"):
        # The SDKs insist on some, and would otherwise take the developer's own, or ask a metadata server.
        variables |= {"GOOGLE_APPLICATION_CREDENTIALS": str(access.idle_key), "METADATA_SERVER_DETECTION": "none"}
        variables |= {"NO_GCE_CHECK": "true"}
        if access.sign_in:
            variables.setdefault("FIREBASE_AUTH_EMULATOR_HOST", access.sign_in)
    direct = ",".join(filter(None, ["127.0.0.1", variables.get("no_grpc_proxy") or variables.get("no_proxy")]))
    return variables | {"GCLOUD_PROJECT": project, "GOOGLE_CLOUD_PROJECT": project, "no_grpc_proxy": direct}


def _read(file: Path) -> dict[str, str]:
    try:
        values = dotenv.dotenv_values(file, interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SetupError(f"cannot read {file}: {error}") from None
    return {name: value or "" for name, value in values.items()}
