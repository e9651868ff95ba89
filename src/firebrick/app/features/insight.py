"""Samples all traffic, keeps the samples' history in bounds, and splits hot ranges where the engine can."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from firebrick.app import Node
from firebrick.insight import splitting
from firebrick.insight.history import FLUSH_SECONDS
from firebrick.realtime.hub import Hubs
from firebrick.storage.contract import StorageError
from firebrick.storage.topology import SharedStore

logger = logging.getLogger(__name__)

TRIM_SECONDS, SPLIT_SECONDS = 300, 10


def install(node: Node, hubs: Hubs) -> None:
    recorder, history, joined = node.service.recorder, node.service.recorder.history, node.cluster
    hubs.meter, node.service.guard.meter = recorder.delivered, recorder.consulted

    async def trim() -> None:
        if joined is None or joined.is_first:
            await history.trim(now := int(recorder.wall_clock()))
            await recorder.daily.trim(now)

    async def split() -> None:
        if joined and joined.is_first and isinstance(node.store, SharedStore):
            await splitting.balance(node.store, node.databases.system, history, int(recorder.wall_clock()))

    async def start() -> None:
        node.spawn(recorder.run())
        for seconds, work in ((FLUSH_SECONDS, recorder.flush), (TRIM_SECONDS, trim), (SPLIT_SECONDS, split)):
            node.spawn(_every(seconds, work))

    node.on_start.append(start)
    node.on_stop.append(recorder.flush)


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await work()
        except StorageError as error:
            logger.warning("work on traffic samples failed, and will be tried again: %s", error)
