import json
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options


@click.group()
def indexes() -> None:
    """See a running server's indexes and those that its queries need, and apply its index file."""


def _report(target: Target, project: str) -> Any:
    return target.call("GET", quote(f"/firebrick/v1/projects/{project}/databases/{target.database}/indexes"))


@indexes.command()
@target_options
def export(target: Target) -> None:
    """Print the firestore.indexes.json that the queries seen so far need, with what is declared already.

    It covers the queries of every project, unless --project names one.
    """
    click.echo(json.dumps(_report(target, target.chosen_project or "-")["file"], indent=2))


@indexes.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@target_options
def list_(target: Target, as_json: bool) -> None:
    """List composite and collection-group indexes, with their state, progress and use.

    Uses are counted by the server that answers, since it started.
    """
    found = _report(target, target.project)["indexes"]
    if as_json:
        click.echo(json.dumps(found, indent=2))
    elif found:
        display.table(["Collection", "Scope", "Fields", "Origin", "State", "Uses"], map(_row, found))
    else:
        click.echo(f"{target.name} has only its automatic single-field indexes.")


@indexes.command()
@click.option("--dry-run", is_flag=True, help="Only list the changes.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@target_options
def apply(target: Target, dry_run: bool, yes: bool) -> None:
    """Make the changes in the server's index file that `serve` does not make by itself.

    Those are dropping an index, removing or narrowing a field override, and starting or ending a TTL policy.
    """
    path = quote(f"/firebrick/v1/{target.name}/index-changes")
    if not (changes := target.call("GET", path)):
        click.echo(f"No change is waiting for {target.name}.")
        return
    click.echo("\n- ".join([f"In {target.name}, the server's index file would:", *changes]))
    if not dry_run and (yes or click.confirm("Apply these changes?", abort=True)):
        target.call("POST", path, changes)
        click.echo("Applied.")


def _row(index: dict[str, Any]) -> list[str]:
    fields = ", ".join(f"{field['fieldPath']} {field['mode']}" for field in index["fields"])
    state = "not declared, so its queries are refused" if "refused" in index else index["state"].lower()
    if "documentsDone" in index:
        state += f", {index['documentsDone']:,} of {index['documentsTotal']:,}"
    if "failure" in index:
        state += f": {index['failure']}"
    scope = "group" if index["queryScope"] == "COLLECTION_GROUP" else "collection"
    return [index["collectionGroup"], scope, fields, index["origin"], state, f"{index['uses']:,}"]
