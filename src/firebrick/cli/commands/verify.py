import asyncio
from pathlib import Path

import click

from firebrick.cli.options import server_options
from firebrick.model.errors import SetupError
from firebrick.settings import Settings
from firebrick.transfer.progress import counted

_PROBLEMS_SHOWN = 20


@click.command()
@click.option("--salvage", is_flag=True, help="First cut a damaged log back, losing any commits after the damage.")
@server_options(production=True, only=("data", "storage"))
def verify(settings: Settings, salvage: bool) -> None:
    """Check that documents and indexes agree.

    It exits with 1 if it finds a problem, and without --salvage changes nothing.
    Stop the server that uses the data folder first. On PostgreSQL or MongoDB, servers may be running.
    """
    data, storage = settings.data, settings.storage
    if storage is None and not (data / "rocksdb" / "CURRENT").is_file():
        raise SetupError(f"{data} is not a Firebrick data folder")
    if salvage and storage is None:
        from firebrick.storage import rocks_opening

        rocks_opening.salvage(data)
    if asyncio.run(_verify(storage or data)):
        raise SystemExit(1)


async def _verify(location: str | Path) -> int:
    from firebrick.database import Databases, Options
    from firebrick.database.verify import Audit
    from firebrick.storage.engines import open_store

    store = await open_store(location)
    total = 0
    try:
        databases = Databases(store, Options())
        await databases.system.check_format()
        for name in await databases.names():
            audit, problems = Audit(await databases.inspect(name)), 0
            async for problem in audit.problems():
                problems += 1
                if problems <= _PROBLEMS_SHOWN:
                    click.echo(f"{name}: {problem}")
            verdict = counted(problems, "problem") if problems else "ok"
            click.echo(f"{name}: {counted(audit.documents)}, {counted(audit.index_rows, 'index row')}, {verdict}")
            total += problems
    finally:
        await store.close()
    return total
