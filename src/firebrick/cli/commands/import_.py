from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options
from firebrick.cli.parameters import Place

if TYPE_CHECKING:
    from firebrick.transfer.tables.csv_reading import Sheet


@click.command("import")
@click.argument("source", metavar="SOURCE", type=Place(may_be_pipe=True))
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), help="Of a file. [default: as the name ends]")
@click.option(
    "--collection",
    "collections",
    metavar="ID",
    multiple=True,
    help="Only this collection group. For CSV without a __path__ column, the collection to fill.",
)
@click.option("--id", "id_column", metavar="COLUMN", help="For CSV, the column of document ids. [default: new ids]")
@click.option("--type", "types", metavar="COLUMN=TYPE", multiple=True, help="For CSV, a column's type, as in zip=text.")
@click.option("--decimal", type=click.Choice([".", ","]), help="For CSV, the decimal mark. [default: as cells show]")
@click.option("--encoding", metavar="NAME", help="For CSV, such as cp1252 or utf-16. [default: utf-8]")
@click.option("--keep-total", is_flag=True, help="For CSV, import even a last row that sums the others.")
@target_options
def import_(target: Target, source: str, form: str | None, collections: tuple[str, ...], **for_csv: Any) -> None:
    """Import an export folder, a JSON Lines file or a CSV file.

    SOURCE may also be an s3:// URL, or - for standard input. All of it is checked before anything is written, and
    documents are overwritten by name.

    Data goes to the project and database that it came from, unless --project or --database names another; references
    then follow it. If it came from several, they pick one.
    """
    import asyncio
    import contextlib

    from firebrick.cli import places, transfers
    from firebrick.model import paths
    from firebrick.model.errors import SetupError
    from firebrick.transfer import formats, importing, jsonl, progress, staging
    from firebrick.transfer.moving import Move

    target.call("GET", "/firebrick/v1/databases")  # so that a wrong address or key shows before a long check
    project = jsonl.NO_PROJECT
    with contextlib.suppress(SetupError):  # it is needed only for lines that name no database
        project = target.project

    async def run(path: Path, sheet: "Sheet | None", report: progress.Report) -> importing.Counts:
        only = () if sheet and not sheet.has_paths else collections
        default = target.name if sheet else paths.database_name(project, target.database)
        async with staging.stage(path, default, report, only, sheet.lines() if sheet else None) as staged:
            jsonl.check_projects(staged.databases)
            move = Move(staged.databases, target.chosen_project, target.chosen_database)
            transfers.note_left_out(staged.databases, move)
            return await importing.overwrite(staged, move, transfers.sender(target), report)

    with places.reading(source) as path:
        is_csv = path.is_file() and (form or formats.to_read(source)) == "csv"
        if path.is_file() and not is_csv and any(for_csv.values()):
            raise click.UsageError("--id, --type, --decimal, --encoding and --keep-total need --format csv.")
        sheet = _read_sheet(path, collections, **for_csv) if is_csv else None
        with progress.shown() as report:
            counts = asyncio.run(run(path, sheet, report))
    transfers.summarize("Imported", counts, "into")
    if sheet and sheet.total_line:
        click.echo(f"Left out line {sheet.total_line}, which is a total of the others. --keep-total imports it.")
    if sheet and sheet.kinds:
        display.columns(("COLUMN", "READ AS"), sheet.kinds.items())
    if sheet and not (sheet.has_paths or sheet.id_column):
        click.echo("The documents have new ids. To take them from a column instead, give --id COLUMN.")


def _read_sheet(
    path: Path,
    collections: tuple[str, ...],
    id_column: str | None,
    types: tuple[str, ...],
    decimal: str | None,
    encoding: str | None,
    keep_total: bool,
) -> "Sheet":
    from firebrick.transfer import files
    from firebrick.transfer.tables.csv_reading import KINDS, Options, Sheet

    declared = {name: kind for name, _, kind in (each.rpartition("=") for each in types)}
    if "" in declared or not set(declared.values()) <= set(KINDS):
        raise click.BadParameter(f"write COLUMN=TYPE, with one of {', '.join(KINDS)}.", param_hint="--type")
    try:
        "".encode(encoding := encoding or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{encoding!r} is not an encoding.", param_hint="--encoding") from None
    collection = collections[0].strip("/") if len(collections) == 1 else None
    with files.reporting():
        return Sheet(path, Options(collection, id_column, declared, decimal, keep_total, encoding))
