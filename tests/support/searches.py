"""Searches on a `pipelines.Engine`."""

import asyncio
import re

from firebrick.database import indexes
from firebrick.database.config import IndexField, IndexSpec
from tests.support.pipelines import fn, stage
from tests.support.servers import PATIENCE_SECONDS

BEST = [{"direction": "descending", "expression": fn.score()}]
TEXT = IndexSpec.of("c", False, [IndexField(("text",), "search")])


def vector_index(dimension):
    return IndexSpec.of("c", False, [IndexField(("v",), "vector", dimension)])


def ranked(query, **options):
    return stage.search(query=fn.document_matches(query), sort=BEST, add_fields={"score": fn.score()}, **options)


async def declare(engine, *specs):
    """And wait until they are built."""
    await indexes.declare(engine.database, specs, [])
    async with asyncio.timeout(PATIENCE_SECONDS):
        while any(engine.database.index_usage.progress_beside(spec) is not None for spec in specs):
            await asyncio.sleep(0.002)


async def documents_read(engine, *stages):
    return int(re.search(r"documents read: (\d+)", (await engine.analyze(*stages))[1])[1])
