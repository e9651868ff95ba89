import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options
from firebrick.cli.options import folders_files
from firebrick.model import paths
from firebrick.model.errors import SetupError, reading_text
from firebrick.settings import DatabaseSettings
from firebrick.transfer import progress

_POLL_SECONDS_MAX = 2

_File = click.Path(path_type=Path, exists=True, dir_okay=False)


@click.command()
@click.option("--rules", type=_File, metavar="FILE", help="Send these rules, in place of the project's files.")
@click.option("--indexes", type=_File, metavar="FILE", help="Send these indexes, in place of the project's files.")
@click.option("--only", type=click.Choice(["rules", "indexes"]), help="Leave the other as it is.")
@click.option("--message", "-m", default="", metavar="TEXT", help="A note for the history, such as the commit.")
@click.option("--dry-run", is_flag=True, help="Only check the files, and show what would change.")
@click.option("--yes", is_flag=True, help="Drop indexes and change TTL policies without asking.")
@click.option("--no-wait", is_flag=True, help="Do not wait for indexes to be built.")
@target_options
def deploy(
    target: Target,
    rules: Path | None,
    indexes: Path | None,
    only: str | None,
    message: str,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
) -> None:
    """Send the project's rules and indexes to a running server.

    They are the files that firebase.json or firebrick.toml names, for every database unless --database names one.
    Nothing changes unless all of them are valid.
    """
    if rules or indexes:
        databases = [DatabaseSettings(target.database, rules, indexes)]
    else:
        databases = folders_files(target.project, target.chosen_database, needs_indexes=only != "rules")
    requests: dict[str, dict[str, Any]] = {}
    for each in databases:
        files = {"rules": each.rules, "indexes": each.indexes}
        if sent := {kind: _read(file) for kind, file in files.items() if file and only in (None, kind)}:
            requests[paths.database_name(target.project, each.id)] = sent
    if not requests:
        raise SetupError("there is nothing to deploy: name the files in firebase.json, or give --rules or --indexes")

    plans = {name: target.call("POST", _path(name), {**sent, "dryRun": True}) for name, sent in requests.items()}
    for name, plan in plans.items():
        _show(name, requests[name], plan)
    if dry_run:
        click.echo("Nothing was deployed, since this is a dry run.")
        return
    if any(plan["removals"] for plan in plans.values()) and not yes:
        click.confirm("Make the changes marked with ! (--yes agrees without asking)?", abort=True)
    for name, sent in requests.items():
        done = target.call("POST", _path(name), {**sent, "message": message, "removals": plans[name]["removals"]})
        version = f" Its rules are at version {done['version']}." if "rules" in sent else ""
        display.line(f"Deployed to {name}.{version}")
    if not no_wait:
        _follow_builds(target, [name for name, sent in requests.items() if "indexes" in sent])


def _path(database_name: str) -> str:
    return quote(f"/firebrick/v1/{database_name}/deploy")


def _read(file: Path) -> dict[str, str]:
    with reading_text(file):
        return {"name": file.name, "content": file.read_text(encoding="utf-8-sig")}


def _show(name: str, sent: dict[str, Any], plan: dict[str, Any]) -> None:
    display.line((name, "bold"))
    for warning in plan["warnings"]:
        place = f"{sent['rules']['name']}:{warning['line']}:{warning['column']}"
        display.line(("warning: ", "yellow"), f"{place}: {warning['description']}")
    display.difference(plan["diff"])
    if "rules" in sent and not plan["diff"]:
        display.line("The rules are unchanged.")
    for addition in plan["additions"]:
        display.line((f"+ {addition}", "green"))
    for removal in plan["removals"]:
        display.line((f"! {removal}", "red"))
    if "indexes" in sent and not (plan["additions"] or plan["removals"]):
        display.line("The indexes are unchanged.")
    display.line()


def _follow_builds(target: Target, names: list[str]) -> None:
    seen: dict[str, dict[str, Any]] = {}
    pause = 0.05
    with progress.shown() as report:
        while True:
            builds = {
                f"{build['name']} in {paths.id_of(name)}": build
                for name in names
                for build in target.call("GET", f"{_path(name)}/builds")["builds"]
            }
            seen |= builds
            for title, build in seen.items():
                total = build["total"] if title in builds else build["total"] or 1
                report(display.printable(title), build["done"] if title in builds else total, total)
            if all(build["failure"] for build in builds.values()):
                break
            time.sleep(pause := min(2 * pause, _POLL_SECONDS_MAX))
    for title in seen.keys() - builds.keys():
        display.line(f"Built the {title}.")
    if failures := [f"the {title} could not be built: {build['failure']}" for title, build in builds.items()]:
        raise SetupError("\n".join(map(display.printable, failures)))
