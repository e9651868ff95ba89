"""What `import`, `export`, `backup` and `restore` share: the server's end of `transfer`, reached over HTTP."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Collection
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import quote

import click
import msgspec

from firebrick.cli.client import Target
from firebrick.model.errors import FailedPrecondition, Unavailable, Unknown
from firebrick.transfer import exporting, frames, progress, replacing
from firebrick.transfer.importing import Counts, Send
from firebrick.transfer.loading import Command, Description
from firebrick.transfer.moving import Move

_PATIENCE_SECONDS = 30


def chosen_database(target: Target) -> str | None:
    """The database of `--database`, if that was given. These commands otherwise cover them all."""
    source = click.get_current_context().get_parameter_source("database")
    return None if source is click.core.ParameterSource.DEFAULT else target.database


def sender(target: Target, create: bool = False) -> Send:
    query = f"?run={secrets.token_hex(8)}" + "&create" * create

    async def send(name: str, command: Command) -> Description:
        """A command may be repeated, so a long import outlasts a cluster's failover."""
        url, content = quote(f"/firebrick/v1/{name}/load") + query, msgspec.msgpack.encode(command)
        deadline = monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                response = await asyncio.to_thread(target.http.post, url, content=content)
                return msgspec.msgpack.decode(response.content, type=Description)
            except (Unavailable, Unknown):
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(1)

    return send


def save(target: Target, path: Path, output: exporting.Output, replace: bool, **request: Any) -> Counts:
    """Save the chosen databases through `output`, which writes to `path`."""
    dumped = replacing.guarded(_dump(target, request), path, replace)
    try:
        with progress.shown() as report:
            return asyncio.run(exporting.save(dumped, output, report))
    except replacing.UnrelatedCopy as error:
        raise FailedPrecondition(f"{error} If the server's data is right, save elsewhere or give --replace.") from None


async def _dump(target: Target, request: dict[str, Any]) -> AsyncGenerator[frames.Frame]:
    """Nothing else runs in this command's event loop, so reading may block it."""
    request = {"project": target.chosen_project, "database": chosen_database(target), **request}
    decoder = frames.Decoder()
    with target.http.stream("POST", "/firebrick/v1/dump", json=request) as response:
        for data in response.iter_bytes():
            for frame in decoder.feed(data):
                yield frame


def summarize(verb: str, counts: Counts, preposition: str, ending: str = "") -> None:
    for name, count in counts.items():
        click.echo(f"{verb} {progress.counted(count)} {preposition} {name}{ending}")
    if not counts:
        click.echo(f"{verb} 0 documents{ending}")


def note_left_out(sources: Collection[str], move: Move) -> None:
    for name in sources:
        if name not in move.targets:
            click.echo(f"Left out {name}", err=True)
