"""Samples all traffic, keeps the samples' history in bounds, and splits hot ranges where the engine can."""

import asyncio
import logging
import time

from firebrick.app import Node
from firebrick.insight import splitting
from firebrick.insight.history import History
from firebrick.insight.recorder import FLUSH_SECONDS, Recorder
from firebrick.storage.contract import StorageError
from firebrick.storage.topology import SharedStore

logger = logging.getLogger(__name__)

_TRIM_SECONDS = 60


def install(node: Node) -> Recorder:
    history = History(node.store)
    recorder = node.service.observer = Recorder(history)

    async def look_after() -> None:
        trimmed_at = time.monotonic()
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            await recorder.flush()
            try:
                if isinstance(node.store, SharedStore):
                    await splitting.balance(node.store, node.databases.system, history, int(time.time()), FLUSH_SECONDS)
                if time.monotonic() - trimmed_at > _TRIM_SECONDS:
                    trimmed_at = time.monotonic()
                    await history.trim(int(time.time()))
            except StorageError as error:
                logger.warning("housekeeping of traffic samples will be tried again: %s", error)

    node.spawn(recorder.run())
    node.spawn(look_after())
    node.on_stop.append(recorder.flush)
    return recorder
