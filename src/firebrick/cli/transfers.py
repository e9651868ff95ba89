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
from firebrick.transfer.commands import Command, Description
from firebrick.transfer.importing import Counts, Send
from firebrick.transfer.moving import Move

_PATIENCE_SECONDS = 30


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


class Dump:
    """A request for the chosen databases, or for what `request` names."""

    def __init__(self, target: Target, **request: Any) -> None:
        self._target = target
        self._request = {"project": target.chosen_project, "database": target.chosen_database, **request}
        self.time = 0
        """Of the snapshot, once it is saved."""

    def save(self, output: exporting.Output, report: progress.Report) -> Counts:
        return asyncio.run(exporting.save(self._frames(), output, report))

    def replace(self, path: Path, output: exporting.Output, report: progress.Report, allow_unrelated: bool) -> Counts:
        """Save through an output that writes to `path`, unless a better copy is there."""
        try:
            return asyncio.run(exporting.save(replacing.guarded(self._frames(), path, allow_unrelated), output, report))
        except replacing.UnrelatedCopy as error:
            advice = "If the server's data is right, save elsewhere or give --replace."
            raise FailedPrecondition(f"{error} {advice}") from None

    async def _frames(self) -> AsyncGenerator[frames.Frame]:
        """Nothing else runs in this command's event loop, so reading may block it."""
        decoder = frames.Decoder()
        with self._target.http.stream("POST", "/firebrick/v1/dump", json=self._request) as response:
            for data in response.iter_bytes():
                for frame in decoder.feed(data):
                    if isinstance(frame, frames.Header):
                        self.time = frame.time
                    yield frame


def summarize(verb: str, counts: Counts, preposition: str, ending: str = "", err: bool = False) -> None:
    for name, count in counts.items():
        click.echo(f"{verb} {progress.counted(count)} {preposition} {name}{ending}", err=err)
    if not counts:
        click.echo(f"{verb} 0 documents{ending}", err=err)


def note_left_out(sources: Collection[str], move: Move) -> None:
    for name in sources:
        if name not in move.targets:
            click.echo(f"Left out {name}", err=True)
