"""How long calls to MongoDB may take."""

import asyncio
import contextlib
from collections.abc import Iterator

import pymongo

ATTEMPT_SECONDS = 5  # a router keeps waiting on a leader that is cut off, but sends a retry to the new one
INTERRUPTED = 11601  # another server has ended the session, which the driver may since have lent to a read


@contextlib.contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Bound the driver's calls in this block, on the server too, and see that a cancellation is not lost in them.

    The driver uses `asyncio.wait_for`, which before Python 3.12 swallows a cancellation that arrives together with
    the result. A loop that was being stopped would then run for ever.
    """
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        with pymongo.timeout(seconds):
            yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError
