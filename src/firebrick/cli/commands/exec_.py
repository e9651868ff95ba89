import os
import shutil
import signal
import subprocess
import sys

import click

from firebrick.cli.options import server_options
from firebrick.settings import Settings

_NOT_FOUND, _NOT_RUNNABLE, _SIGNALLED = 127, 126, 128  # exit codes, as a shell gives them


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
# What a file says of these is meant for `dev` or `serve`: it could expose this server, or overwrite a seed.
@server_options(
    host="localhost", port=0, tls_cert=None, tls_key=None, ephemeral=True, export_on_exit=None, functions=()
)
def exec_(settings: Settings, command: tuple[str, ...]) -> None:
    """Run a command against a throw-away server.

    The command finds the server in FIRESTORE_EMULATOR_HOST, and its exit code is returned. For example:
    firebrick exec -- npm test
    """
    from firebrick.app import logs, running

    logs.configure(settings)
    with running.in_thread(settings) as node:
        running.tune_process()
        if "Import" in node.notes:
            click.echo(f"Import: {node.notes['Import']}", err=True)
        # Those two would lead `firebrick get` and its like to some other server.
        environment = {
            key: value for key, value in os.environ.items() if key not in ("FIREBRICK_SERVER", "FIREBRICK_KEY")
        }
        environment["FIRESTORE_EMULATOR_HOST"] = node.address
        environment.setdefault("FIREBASE_AUTH_EMULATOR_HOST", node.address)  # unless an Auth emulator is running
        if settings.projects:
            environment["GOOGLE_CLOUD_PROJECT"] = environment["GCLOUD_PROJECT"] = settings.projects[0]
        code = _run(command, environment)
    sys.exit(code)


def _run(command: tuple[str, ...], environment: dict[str, str]) -> int:
    from firebrick.app import running

    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number == signal.SIGINT and os.isatty(0)):  # a terminal sends Ctrl-C to both of us
            child.send_signal(number)

    # The command decides when to end. The server stays for its clean-up, and then for --export-on-exit.
    running.on_stop_signals(pass_on)
    program = shutil.which(command[0])
    try:
        if len(command) == 1 and not program:  # one quoted line, as `firebase emulators:exec` takes it
            child = subprocess.Popen(command[0], shell=True, env=environment)
        else:
            child = subprocess.Popen([program or command[0], *command[1:]], env=environment)
    except OSError as error:
        click.echo(f"Error: cannot run {command[0]}: {error.strerror}", err=True)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE

    for number in early:
        child.send_signal(number)
    code = child.wait()
    return code if code >= 0 else _SIGNALLED - code
