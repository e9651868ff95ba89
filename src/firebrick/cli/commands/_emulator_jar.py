"""Takes the flags of Google's emulator, as the Firebase CLI gives them, and runs `firebrick dev`."""

import argparse
import json
import os

import click

from firebrick.cli.commands import dev
from firebrick.cli.options import server_options
from firebrick.model.errors import SetupError

FLAGS_VARIABLE = "_FIREBRICK_DEV_FLAGS"

_DEV_FLAGS = {
    "--host": "--host",
    "--port": "--port",
    "--rules": "--rules",
    "--project_id": "--project",
    "--database-edition": "--edition",
    "--functions_emulator": "--functions-emulator",
    "--seed_from_export": "--import",
}


def run() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for theirs, ours in _DEV_FLAGS.items():
        parser.add_argument(theirs, dest=ours)
    given, _ = parser.parse_known_args()  # the rest concern its other ports and its single-project warnings
    flags = [f"{flag}={value}" for flag, value in vars(given).items() if value is not None]
    command = click.command()(server_options(tls_cert=None, tls_key=None)(dev.run))  # the CLI speaks plain HTTP
    try:
        command(["--no-functions", *flags, *json.loads(os.environ[FLAGS_VARIABLE])], prog_name="firebrick dev")
    except SetupError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    run()
