"""Running the Firebase CLI with Firebrick as its Firestore.

The CLI registers Firestore triggers only with an emulator that it has started itself, as `java -jar JAR FLAGS`. It lets
a variable replace JAR. So we put a `java` first on the PATH that runs our JAR, a script, and passes all else on.

For a running server it needs only variables, which replace the address of each of Google's APIs.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import click

from firebrick.cli.client import Target
from firebrick.cli.commands import _emulator_jar
from firebrick.cli.options import server_options
from firebrick.model import paths
from firebrick.model.errors import SetupError
from firebrick.settings import Settings

_JAVA = """#!/bin/sh
# Written by `firebrick firebase`, which needs no Java for Firestore.
if [ "$*" = "-Duser.language=en -Dfile.encoding=UTF-8 -version" ]; then
    echo 'openjdk version "21" (Firebrick stands in)' >&2
    exit
fi
for argument; do
    if [ "$argument" = "$FIRESTORE_EMULATOR_BINARY_PATH" ]; then
        while [ "$1" != "$argument" ]; do shift; done
        exec "$@"
    fi
done
PATH=$_FIREBRICK_PATH
exec java "$@"
"""
_API_VARIABLES = (
    "FIRESTORE_URL",
    "FIREBASE_RULES_URL",
    "FIREBASE_RESOURCEMANAGER_URL",
    "FIREBASE_SERVICE_USAGE_URL",
    "FIREBASE_TOKEN_URL",
)
_JAR = f"""#!/bin/sh
exec "$_FIREBRICK_PYTHON" -P -m {_emulator_jar.__name__} "$@"
"""


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="-- ARGUMENTS...")
@click.option("--server", metavar="HOST:PORT", help="Act on this running server, or on the one at this URL.")
@click.option("--key", type=click.Path(path_type=Path), metavar="FILE", help="Act on this key's server, with the key.")
@server_options(only=["data"], ephemeral=True)
def firebase(settings: Settings, arguments: tuple[str, ...], server: str | None, key: Path | None) -> None:
    """Run the Firebase CLI with Firebrick as its Firestore.

    For example, `firebrick firebase -- emulators:start`. The Auth and Functions emulators work beside it, triggers
    included. As with Google's emulator the data is gone afterwards, unless you give --data.

    With --server or --key, `deploy --only firestore` and the `firestore:` commands act on a running server.
    """
    if os.name != "posix":
        raise SetupError("`firebrick firebase` needs Linux, macOS or WSL")
    path = os.environ.get("PATH", os.defpath)
    program = shutil.which("firebase", path=os.pathsep.join([str(Path("node_modules/.bin").absolute()), path]))
    if program is None:
        raise SetupError("the Firebase CLI is not installed: run `npm install -g firebase-tools`")
    if server or key:
        os.execve(program, [program, *arguments], _pointing_at(Target(server, None, "", key), arguments))
    if _starts_firestore(arguments):
        _check_files(settings)
        if not settings.ephemeral and {"--import", "--export-on-exit"} <= {word.split("=")[0] for word in arguments}:
            raise SetupError(
                "--data keeps the data, so --import would be skipped and then overwritten: drop one of them"
            )

    flags = ["--ephemeral"] if settings.ephemeral else ["--data", str(settings.data.absolute())]
    if settings.config:
        flags += ["--config", str(settings.config.absolute())]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firebrick" / "firebase-cli"
    _install(folder / "java", _JAVA)
    _install(folder / "firebrick.jar", _JAR)
    environment = os.environ | {
        "PATH": f"{folder}{os.pathsep}{path}",
        "FIRESTORE_EMULATOR_BINARY_PATH": str(folder / "firebrick.jar"),
        "_FIREBRICK_PATH": os.environ.get("_FIREBRICK_PATH", path),
        "_FIREBRICK_PYTHON": sys.executable,
        _emulator_jar.FLAGS_VARIABLE: json.dumps(flags),
    }
    os.execve(program, [program, *arguments], environment)  # signals and the exit code are then the CLI's own


def _pointing_at(target: Target, arguments: tuple[str, ...]) -> dict[str, str]:
    """Any other command would send our token to Google."""
    command, targets = next(iter(arguments), ""), {each.partition(":")[0] for each in _only(arguments)}
    if not (command.startswith("firestore:") or (command == "deploy" and targets == {"firestore"})):
        raise SetupError("on a running server, the command must be `deploy --only firestore` or `firestore:...`")
    if target.key_id and not target.url.startswith("https:"):
        raise SetupError(f"the Firebase CLI sends a key only over TLS, and {target.url} has none")
    if target.key_id and command.startswith("firestore:operations"):
        raise SetupError(f"`{command}` would send your Google login in place of the key, so it works only with dev")
    environment = {name: value for name, value in os.environ.items() if name != "FIRESTORE_EMULATOR_HOST"}
    token = target.authorization().removeprefix("Bearer ")
    return environment | dict.fromkeys(_API_VARIABLES, target.url) | {"FIREBASE_TOKEN": token}


def _only(arguments: tuple[str, ...]) -> list[str]:
    return [each for found in re.findall(r"(?:^| )--only[ =](\S+)", " ".join(arguments)) for each in found.split(",")]


def _starts_firestore(arguments: tuple[str, ...]) -> bool:
    only = _only(arguments)
    return not {"emulators:start", "emulators:exec"}.isdisjoint(arguments) and (not only or "firestore" in only)


def _check_files(settings: Settings) -> None:
    """Raise what would stop the server, since the CLI would bury that in a log file."""
    from firebrick.automation.derived import dependencies
    from firebrick.automation.triggers import definitions
    from firebrick.database import index_file
    from firebrick.rules.ruleset import Ruleset
    from firebrick.rules.stored import StoredRules

    dependencies.load(settings)
    definitions.parse(settings)
    for files in (settings.database(paths.DEFAULT_DATABASE), *settings.databases):
        if files.rules:
            Ruleset(StoredRules.read(files.rules).source).check_deployable()
        if files.indexes:
            index_file.read(files.indexes)


def _install(script: Path, text: str) -> None:
    """Replace the file in one step, since another run may be using it."""
    try:
        script.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=script.parent, delete=False) as file:
            file.write(text)
        Path(file.name).chmod(0o755)
        Path(file.name).replace(script)
    except OSError as error:
        raise SetupError(f"cannot write {script}: {error.strerror}; set XDG_CACHE_HOME to another folder") from None
