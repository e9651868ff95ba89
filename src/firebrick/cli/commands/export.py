from pathlib import Path
from typing import TYPE_CHECKING

import click

from firebrick.cli.client import Target, target_options
from firebrick.cli.parameters import Place, Time
from firebrick.model.errors import FailedPrecondition, FirestoreError

if TYPE_CHECKING:
    from firebrick.cli.transfers import Dump
    from firebrick.transfer.importing import Counts


@click.command()
@click.argument("destination", metavar="DESTINATION", type=Place(may_be_pipe=True))
@click.option(
    "--format",
    "form",
    type=click.Choice(["google", "jsonl", "csv", "parquet"]),
    help="[default: as the name ends; jsonl for -; else google]",
)
@click.option("--collection", "collections", metavar="ID", multiple=True, help="Only this collection group.")
@click.option(
    "--at",
    type=Time(),
    help="As it was at a time such as 2025-03-01T09:30:00Z: in the last hour, or week with point-in-time recovery.",
)
@click.option("--since", type=Time(), help="Only what changed after such a time, deletions included.")
@click.option("--replace", is_flag=True, help="Replace an earlier export that this data does not carry on from.")
@target_options
def export(
    target: Target,
    destination: str,
    form: str | None,
    collections: tuple[str, ...],
    at: int | None,
    since: int | None,
    replace: bool,
) -> None:
    """Export documents in Google's format, as JSON Lines, or as a Parquet or CSV table.

    DESTINATION is a folder, a file, an s3:// URL, or - for standard output. A table holds one collection group of one
    database. The other formats are one consistent snapshot of every project and database, unless --project or
    --database names one.

    An earlier export is replaced only when the new one is complete, and not by an empty one. Unless it is a table, it
    is not replaced by an unrelated one either. The Firebase CLI's other files in a folder are kept.
    """
    from firebrick.cli import places, transfers
    from firebrick.model import clock
    from firebrick.transfer import formats

    is_piped = destination == places.PIPE
    form = form or ("jsonl" if is_piped else formats.to_write(destination))
    if form in formats.TABLES and len(collections) != 1:
        raise click.UsageError("A table holds one collection group: name it with --collection.")
    if form == "google" and since is not None:
        raise click.UsageError("Google's format cannot hold deletions: with --since, write .jsonl, .parquet or .csv.")
    one = {"project": target.project, "database": target.database} if form in formats.TABLES else {}
    with places.writing(destination, is_folder=form == "google") as path:
        is_new = not (path.is_file() or any(path.glob("*")))
        if since is not None and not (is_new or replace):
            raise FailedPrecondition(f"{path} exists. To lose what it holds for these changes alone, give --replace.")
        may_be_empty = is_new and not one and since is None
        dump = transfers.Dump(target, collections=collections, time=at, since=since, missing_ok=may_be_empty, **one)
        counts = _save(dump, path, form, replace, since is not None)
    if places.is_local(destination):
        _tell_dev(target, path)
    where = "standard output" if is_piped else destination
    transfers.summarize("Exported", counts, "from", f" to {where}", err=is_piped)
    if since is not None or form in formats.TABLES:
        click.echo(f"For what changes from here on, give --since {clock.rfc3339(dump.time)}", err=True)


def _save(dump: "Dump", path: Path, form: str, replace: bool, only_changes: bool) -> "Counts":
    from firebrick.cli import display
    from firebrick.transfer import exporting, formats, progress

    with progress.shown() as report:
        if form not in formats.TABLES:
            output = exporting.output_for(path, lines=form == "jsonl")
            return dump.save(output, report) if only_changes else dump.replace(path, output, report, replace)
        from firebrick.transfer.tables.writing import Table

        table = Table(path, form == "csv", only_changes, report)
        counts = dump.save(table.output(), report)
    for name, count in table.misfits.items():
        note = f"Note: {name} leaves out {progress.counted(count, 'value')} of another type. See the column __other__."
        click.echo(display.printable(note), err=True)
    return counts


def _tell_dev(target: Target, path: Path) -> None:
    import contextlib

    with contextlib.suppress(FirestoreError):  # only `dev` asks to be told
        target.call("POST", "/firebrick/v1/exported", str(path.resolve()))
