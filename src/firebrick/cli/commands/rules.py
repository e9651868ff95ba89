import json
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options
from firebrick.model.errors import SetupError


@click.group()
def rules() -> None:
    """See the security rules that a database has had, and go back to earlier ones."""


def _call(target: Target, verb: str, path: str, body: Any = None) -> Any:
    return target.call(verb, quote(f"/firebrick/v1/{target.name}/rules") + path, body)


@rules.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def history(target: Target, as_json: bool) -> None:
    """List the versions of the rules, the newest first, with who made each and when."""
    found = _call(target, "GET", "/versions")

    def row(version: dict[str, Any]) -> list[str]:
        number = f"{version['number']}{' (in force)' * (version['number'] == found['inForce'])}"
        time = f"{version['time'][:19].replace('T', ' ')} UTC"
        return [
            number,
            time,
            version["how"] + " in dev" * version["ofDev"],
            version["who"] or version["file"],
            version["message"],
        ]

    if as_json:
        click.echo(json.dumps(found, indent=2))
    elif found["versions"]:
        display.table(["Version", "When", "How", "By", "Message"], map(row, found["versions"]))
    else:
        click.echo(f"{target.name} has had no rules.")


@rules.command()
@click.argument("version", type=click.IntRange(1), required=False)
@target_options
def show(target: Target, version: int | None) -> None:
    """Print a version of the rules, by default the one in force."""
    if not (version := version or _call(target, "GET", "/versions")["inForce"]):
        raise SetupError(f"no version of the rules is in force in {target.name}")
    click.echo(_call(target, "GET", f"/versions/{version}")["content"], nl=False)


@rules.command()
@click.argument("version", type=click.IntRange(1), required=False)
@click.option("--message", "-m", default="", metavar="TEXT", help="A note for the history.")
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
@target_options
def rollback(target: Target, version: int | None, message: str, dry_run: bool) -> None:
    """Put an earlier version of the rules in force, by default the one before the latest.

    It becomes a new version, so a rollback can be rolled back.
    """
    done = _call(target, "POST", ":rollback", {"version": version, "message": message, "dryRun": dry_run})
    display.difference(done["diff"])
    if dry_run:
        click.echo("Nothing was changed, since this is a dry run.")
    else:
        click.echo(f"The rules of {target.name} are at version {done['version']}.")
