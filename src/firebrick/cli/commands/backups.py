import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options
from firebrick.model.errors import NotFound
from firebrick.transfer import progress


@click.group()
def backups() -> None:
    """Manage the backups that a running server keeps of a project."""


def _path(target: Target, *backup_id: str) -> str:
    return "/".join(
        ["/firebrick/v1/projects", *(quote(part, safe="") for part in (target.project, "backups", *backup_id))]
    )


@backups.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def list_(target: Target, as_json: bool) -> None:
    """List the backups, oldest first, and say how the schedule is going."""
    answer = target.call("GET", _path(target))
    if as_json:
        click.echo(json.dumps(answer, indent=2))
        return
    if answer["backups"]:
        display.columns(("ID", "DATABASES", "DOCUMENTS", "SIZE", "EXPIRES", "LOCATION"), map(_row, answer["backups"]))
    else:
        click.echo(f"{target.project} has no backups in {answer['target']}.")
    if not (schedule := answer["schedule"]):
        click.echo("To take them on a schedule, add a [backup] table to the server's firebrick.toml.", err=True)
    elif schedule["failures"]:
        display.line((f"The last scheduled backup failed: {schedule['error']}", "red"))
    else:
        click.echo(f"The next is due at {schedule['nextTime']}.", err=True)


def _row(backup: dict[str, Any]) -> list[str]:
    expiry = f"{backup['expireTime'][:16]}Z" if backup["expireTime"] else "kept"
    documents, size = f"{sum(backup['documents'].values()):,}", f"{backup['sizeBytes'] / 1e6:,.1f} MB"
    return [backup["id"], ",".join(backup["documents"]), documents, size, expiry, backup["location"]]


@backups.command()
@target_options
def create(target: Target) -> None:
    """Have the server take a backup of the whole project now, and read it back."""
    backup = target.call("POST", _path(target))
    click.echo(f"Backed up {progress.counted(sum(backup['documents'].values()))} to {backup['location']}")


@backups.command()
@click.argument("backup_id", metavar="ID")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False))
@target_options
def download(target: Target, backup_id: str, file: Path) -> None:
    """Copy a backup to a new file, for `firebrick restore`. The ID `latest` is the newest."""
    from firebrick.transfer import files

    if file.exists():
        raise click.ClickException(f"{file} exists already")
    if backup_id == "latest":
        if not (every := target.call("GET", _path(target))["backups"]):
            raise NotFound(f"{target.project} has no backups.")
        backup_id = every[-1]["id"]
    with (
        files.reporting(),
        target.http.stream("GET", _path(target, backup_id)) as response,
        files.replacing_file(file, private=True) as output,
    ):
        output.writelines(response.iter_bytes())
    click.echo(f"Downloaded {backup_id} to {file}")


@backups.command()
@click.argument("backup_id", metavar="ID")
@click.option("--yes", is_flag=True, help="Do not ask.")
@target_options
def delete(target: Target, backup_id: str, yes: bool) -> None:
    """Delete a backup for good."""
    if yes or click.confirm(f"Delete the backup {backup_id} of {target.project}?", abort=True):
        target.call("DELETE", _path(target, backup_id))
        click.echo(f"Deleted the backup {backup_id}")
