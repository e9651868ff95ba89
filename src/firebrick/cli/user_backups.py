"""Restoring the accounts in a backup."""

from pathlib import Path
from urllib.parse import quote

import click
import msgspec

from firebrick.cli.client import Target
from firebrick.model import paths
from firebrick.transfer import archive, progress
from firebrick.transfer.frames import Users
from firebrick.transfer.moving import Move


def restore(target: Target, file: Path, summary: archive.Summary, move: Move, replace: bool) -> None:
    """Getting documents back must not undo a reset password, or bring back a deleted account, unless that is asked."""
    for source, total in summary.users.items():
        is_orphan = source not in summary.definitions and target.chosen_project in (None, source.split("/")[1])
        if not (name := source if is_orphan else move.targets.get(source)):
            continue
        project, database_id = paths.parse_database(name)
        if database_id != paths.DEFAULT_DATABASE:  # a copy of the documents, beside the project's own
            continue
        url, users = f"/firebrick/v1/projects/{quote(project, safe='')}/users", progress.counted(total, "user")
        if replace:
            target.call("DELETE", url)
        elif target.call("GET", url)["users"]:
            click.echo(f"Left out the backup's {users}, since {project} has some. To swap them, give --replace-users.")
            continue
        done = 0
        with progress.shown() as report:
            for frame in archive.read(file):
                if isinstance(frame, Users) and frame.database == source:
                    target.http.post(f"{url}/restore", content=msgspec.msgpack.encode(frame.accounts))
                    report("Restoring users", done := done + len(frame.accounts), total)
        click.echo(f"Restored {users} into {project}")
