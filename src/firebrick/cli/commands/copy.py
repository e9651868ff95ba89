import contextlib
from pathlib import Path

import click

from firebrick.model.errors import SetupError


@click.command()
@click.option("--from", "source", required=True, metavar="STORAGE", help="A data folder, or an engine's URL.")
@click.option("--to", "destination", required=True, metavar="STORAGE", help="The same, holding no data yet.")
def copy(source: str, destination: str) -> None:
    """Copy all data from one storage to another.

    Every database is copied, with its create and update times, old versions, indexes and rules, and so are the
    service-account keys. Stop the servers on both first. The source is left as it was.
    """
    from firebrick.app import running

    running.run(_copy(source, destination))


async def _copy(source: str, destination: str) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from firebrick.cluster import copying
    from firebrick.storage.engines import is_url, open_store, redact

    if not is_url(source) and not (Path(source) / "rocksdb").is_dir():
        raise SetupError(f"{redact(source)} is not a Firebrick data folder")
    if source == destination:
        raise SetupError("--from and --to name the same storage")
    async with contextlib.AsyncExitStack() as stack:
        stores = []
        for location in (source, destination):
            stores.append(await open_store(location))
            stack.push_async_callback(stores[-1].close)
        total = await copying.count_rows(stores[0])
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        tenths = 0
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Copying rows", total=total)

            def report(progress: copying.Progress) -> None:
                nonlocal tenths
                bar.update(task, completed=progress.rows)
                if not console.is_terminal and progress.rows * 10 // total > tenths:  # a log gets a line now and then
                    tenths = progress.rows * 10 // total
                    click.echo(f"{progress.rows:,} of {total:,} rows", err=True)

            done = await copying.copy(stores[0], stores[1], report)
    databases = f"{done.databases:,} database{'' if done.databases == 1 else 's'}"
    click.echo(f"Copied {databases} ({done.rows:,} rows, {done.size_bytes / 1e6:,.1f} MB) to {redact(destination)}")
