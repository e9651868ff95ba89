"""The web console, at /console."""

import dataclasses
import functools
from typing import Any

from msgspec import msgpack

from firebrick.app import Node
from firebrick.console import browsing, editing, files, index_links, keys, playground, reports, site, usage
from firebrick.console.api import Api, Nothing
from firebrick.database import Database
from firebrick.rules.decisions import merged

_STORE_SAMPLES, _DECISIONS = "store-samples", "decisions"


def install(node: Node) -> None:
    recorder, guard, joined = node.service.recorder, node.service.guard, node.cluster

    async def store_samples(_: bytes) -> bytes:
        await recorder.flush()
        return b""

    async def collect_samples() -> None:
        await recorder.flush()
        if joined:
            await joined.peers.ask_all(_STORE_SAMPLES, b"")

    async def decisions(database: Database, _: Nothing) -> dict[str, Any]:
        await database.strong_time()
        report = guard.report(database)
        others = await joined.peers.ask_all(_DECISIONS, database.name.encode()) if joined else []
        return report | merged([report, *(msgpack.decode(other) for other in others if other)])

    async def own_decisions(name: bytes) -> bytes:
        if database := node.databases.opened.get(name.decode()):
            await database.strong_time()
            return msgpack.encode(guard.report(database))
        return b""

    if joined:
        joined.peers.handle(_DECISIONS, own_decisions)
        joined.peers.handle(_STORE_SAMPLES, store_samples)
    api = Api(node.settings, node.app, node.service)
    browsing.register(api, node.service.committer)
    editing.register(api, node.service.committer)
    files.register(api, node.service.committer)
    reports.register(api, node.service.committer, node.supervisor, collect_samples)
    index_links.register(api)
    usage.register(api, recorder, collect_samples)
    keys.register(api, node.databases)
    issuing_url = node.public_url if node.settings.production else None
    playground.Playground(node.databases, node.service.committer, issuing_url).register(api)
    api.add("GET", "rules", Nothing, decisions)
    node.app.routes += site.ROUTES
    node.spawn(usage.Measurer(node.databases, recorder, node.spawn).run())

    node.notes["Console"] = f"{node.url}/console"
    link = functools.partial(index_links.link, f"{node.public_url}/console")
    node.databases.options = dataclasses.replace(node.databases.options, index_link=link)
