import json
from typing import Any

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options


@click.group()
def explain() -> None:
    """Show what a request would do, without doing it."""


@explain.command()
@click.argument("path")
@click.argument("fields", metavar="JSON", required=False)
@target_options
@click.option("--replace", is_flag=True, help="Replace the whole document, not just the fields given.")
@click.option("--delete", is_flag=True, help="Delete the document; give no JSON.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def write(target: Target, path: str, fields: str | None, replace: bool, delete: bool, as_json: bool) -> None:
    """Show the life of a write: its mutations, its locks, and the ranges that take part.

    JSON holds the fields to set in the document at PATH, as an SDK's update() takes them: "hours.opens" is a field
    of the map "hours". Nothing is committed.
    """
    if delete == (fields is not None) or (delete and replace):
        raise click.UsageError("give either the fields as JSON or --delete")
    request = {
        "path": path,
        "fields": fields or "{}",
        "mode": "delete" if delete else "replace" if replace else "update",
    }
    plan = target.call("POST", "/console/api/explain-write", request, database=target.name)
    if as_json:
        click.echo(json.dumps(plan, indent=2))
    else:
        _print_plan(plan)


def _print_plan(plan: dict[str, Any]) -> None:
    if plan["effect"] == "nothing":
        display.line("This write leaves ", (plan["path"], "bold"), " as it is, so no row is written.")
        return
    changed = f", changing {', '.join(plan['changed_fields'])}" if plan["effect"] == "update" else ""
    display.line(f"This write would {plan['effect']} ", (plan["path"], "bold"), f"{changed}. Nothing was committed.")
    display.line()

    listed = f", the first {len(plan['mutations'])} listed" * (len(plan["mutations"]) < plan["mutation_count"])
    display.section(
        f"Mutations: {plan['mutation_count']:,}{listed} (hosted Firestore: {plan['hosted_mutation_count']:,})",
        ["table", "action", "key", "shard"],
        [[row["table"], row["action"], row["key"], row["shard"]] for row in plan["mutations"]],
    )
    display.section(
        "Locks", ["mode", "document", "why"], [[lock["mode"], lock["path"], lock["why"]] for lock in plan["locks"]]
    )
    ranges = [
        [
            span["start"],
            span["shard"],
            span["leader"] or "unknown",
            ", ".join(f"{k} {n}" for k, n in span["rows"].items()),
        ]
        for span in plan["ranges"]
    ]
    display.section("Ranges", ["from", "shard", "leader", "rows"], ranges)
    shards = len({span["shard"] for span in plan["ranges"]})
    if plan["two_phase"]:
        display.line(("Two-phase commit", "bold"), f": the rows lie on {shards} shards.")
    else:
        display.line(("One-phase commit", "bold"), ": all rows lie on one shard.")
    if following := plan["consequences"]:
        display.line()
        rows = [[each["kind"], "may follow" if each["indirect"] else "follows", each["effect"]] for each in following]
        display.section("After the commit", ["kind", "when", "effect"], rows)
