import click

from firebrick.cli.client import Target, target_options
from firebrick.cli.parameters import Place


@click.command()
@click.argument("file", type=Place())
@click.option("--replace", is_flag=True, help="Replace an earlier backup that this data does not carry on from.")
@target_options
def backup(target: Target, file: str, replace: bool) -> None:
    """Save one consistent snapshot of a running server, to a file or an s3:// URL.

    It holds indexes, rules, users and keys too, for every project and database that you may read, unless --project or
    --database names one. An earlier backup in FILE is not replaced by an empty or an unrelated one.
    """
    from firebrick.cli import places, transfers
    from firebrick.transfer import archive, progress

    with places.writing(file) as path, progress.shown() as report:
        counts = transfers.Dump(target, keys=True).replace(path, archive.writing(path), report, replace)
    transfers.summarize("Backed up", counts, "from", f" to {file}")
