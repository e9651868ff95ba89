import json
import time
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Command, Target, target_options
from firebrick.cli.parameters import Time
from firebrick.model import clock, paths
from firebrick.model.errors import FirestoreError
from firebrick.transfer import progress

_POLL_SECONDS = 0.5
_SWITCHES = {  # by option: the Admin API's field, and how its values start
    "recovery": ("pointInTimeRecoveryEnablement", "POINT_IN_TIME_RECOVERY"),
    "protection": ("deleteProtectionState", "DELETE_PROTECTION"),
}


@click.group()
def databases() -> None:
    """Manage the databases of a project on a running server."""


def _switches(command: Command) -> Command:
    for flag, name, meaning in [
        ("delete-protection", "protection", "Refuse to delete or replace the database."),
        ("point-in-time-recovery", "recovery", "Keep old versions for 7 days rather than an hour."),
    ]:
        command = click.option(f"--{flag}/--no-{flag}", name, default=None, help=meaning)(command)
    return command


def _fields(switches: dict[str, bool | None]) -> dict[str, str]:
    given = [(*_SWITCHES[name], on) for name, on in switches.items() if on is not None]
    return {field: f"{prefix}_{'ENABLED' if on else 'DISABLED'}" for field, prefix, on in given}


def _url(name: str) -> str:
    return quote(f"/v1/{name}", safe="/():")


def _finish(target: Target, operation: dict[str, Any], step: str) -> None:
    """Wait for a long-running operation. It goes on if we are interrupted."""
    with progress.shown(None) as report:
        while not operation.get("done"):
            report(step, int(operation["metadata"].get("progressPercentage", {}).get("completedWork", 0)), 100)
            time.sleep(_POLL_SECONDS)
            operation = target.call("GET", _url(operation["name"]))
    if error := operation.get("error"):
        raise FirestoreError.of(error["code"], error["message"])


@databases.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def list_(target: Target, as_json: bool) -> None:
    """List the databases, and how far back each can be read or rewound."""
    found = target.call("GET", _url(f"projects/{target.project}/databases")).get("databases", [])
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        display.columns(("ID", "EDITION", "POINT-IN-TIME RECOVERY", "DELETE PROTECTION", "BACK TO"), map(_row, found))


def _row(database: dict[str, Any]) -> list[str]:
    switches = ["on" if database[field].endswith("_ENABLED") else "off" for field, _ in _SWITCHES.values()]
    edition, earliest = database["databaseEdition"].lower(), f"{database['earliestVersionTime'][:19]}Z"
    return [paths.id_of(database["name"]), edition, *switches, earliest]


@databases.command()
@click.argument("database_id", metavar="ID")
@click.option("--edition", type=click.Choice(["standard", "enterprise"]), default="standard", show_default=True)
@_switches
@target_options
def create(target: Target, database_id: str, edition: str, **switches: bool | None) -> None:
    """Create an empty database."""
    url, wanted = _url(f"projects/{target.project}/databases"), _fields(switches) | {"databaseEdition": edition.upper()}
    _finish(target, target.call("POST", url, wanted, databaseId=database_id), "Creating")
    click.echo(f"Created {paths.database_name(target.project, database_id)}")


@databases.command()
@click.argument("database_id", metavar="[ID]", required=False)
@_switches
@target_options
def update(target: Target, database_id: str | None, **switches: bool | None) -> None:
    """Switch point-in-time recovery or delete protection on or off."""
    if not (wanted := _fields(switches)):
        raise click.UsageError("Say what to change, such as --point-in-time-recovery.")
    name = _existing(target, database_id)
    _finish(target, target.call("PATCH", _url(name), wanted, updateMask=",".join(wanted)), "Updating")
    click.echo(f"Updated {name}")


@databases.command()
@click.argument("new_id", metavar="NEW_ID")
@click.option("--at", type=Time(), help="As it was at a time, such as 09:30 or 2025-03-01T09:30:00Z. [default: now]")
@target_options
def clone(target: Target, new_id: str, at: int | None) -> None:
    """Copy the database of --database to a new one, with its indexes and rules."""
    snapshot = {"database": _existing(target, None), "snapshotTime": _now(target) if at is None else clock.rfc3339(at)}
    request = {"databaseId": new_id, "pitrSnapshot": snapshot}
    _finish(target, target.call("POST", _url(f"projects/{target.project}/databases:clone"), request), "Cloning")
    click.echo(f"Cloned {target.name} at {snapshot['snapshotTime']} to {paths.database_name(target.project, new_id)}")


def _now(target: Target) -> str:
    """By the server's clock, so that it is after every write so far."""
    request = {"documents": [paths.document_name(target.name, "any/document")]}
    return str(target.call("POST", f"{target.documents()}:batchGet", request)[0]["readTime"])


@databases.command()
@click.argument("database_id", metavar="[ID]", required=False)
@click.option("--to", type=Time(), required=True, help="A time such as 09:30 or 2025-03-01T09:30:00Z.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@target_options
def rewind(target: Target, database_id: str | None, to: int, yes: bool) -> None:
    """Put a database's documents back as they were at a time.

    The time must be in the last hour, or the last 7 days with point-in-time recovery. Only what has changed since is
    written, and no triggers fire. A rewind can itself be rewound.
    """
    name, moment = _existing(target, database_id), clock.to_datetime(to).astimezone().isoformat(" ")
    if not yes:
        click.confirm(f"Undo every write to {name} since {moment}?", abort=True)
    started = target.call("POST", quote(f"/firebrick/v1/{name}/rewind"), {"time": clock.rfc3339(to)})
    click.echo(f"To undo this, rewind to {started['undoTime']}")
    _finish(target, target.call("GET", _url(started["operation"])), "Rewinding")
    click.echo(f"Put {name} back as it was at {moment}")


@databases.command()
@click.argument("database_id", metavar="ID")
@click.option("--yes", is_flag=True, help="Do not ask.")
@target_options
def delete(target: Target, database_id: str, yes: bool) -> None:
    """Delete a database with all its documents and old versions. Its backups stay."""
    name = _existing(target, database_id)
    if yes or click.confirm(f"Delete {name} and all its documents?", abort=True):
        _finish(target, target.call("DELETE", _url(name)), "Deleting")
        click.echo(f"Deleted {name}")


def _existing(target: Target, database_id: str | None) -> str:
    """The name of the database with this id, or else that of --database. In `dev`, using a misspelt one makes it."""
    name = paths.database_name(target.project, database_id or target.database)
    paths.parse_database(name)
    target.call("GET", _url(name))
    return name
