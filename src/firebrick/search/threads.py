"""Where searches do what would hold up the event loop. The libraries that they call there let go of the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from firebrick.sharing import waiting

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
HELPERS = ThreadPoolExecutor(CORES, "search-helper")
"""For a search that shares its work out."""
_SEARCHES = ThreadPoolExecutor(CORES, "search")


async def aside(work: Callable[[], T]) -> T:
    return await waiting.aside(_SEARCHES, work)
