"""Only a disk that has kept syncing quickly may hold up the event loop."""

import asyncio
import threading

import pytest

from firebrick.storage import syncing

QUICK, SLOW = syncing.QUICK_SECONDS / 5, syncing.QUICK_SECONDS * 20


@pytest.fixture
def on_loop(monkeypatch):
    """Makes syncs that take so long, and gives how many of them were on the loop."""
    syncer, now, threads = syncing.Syncer(), [0.0], []
    monkeypatch.setattr(syncing, "perf_counter", lambda: now[0])

    async def run(times, size=100):
        def sync(seconds):
            threads.append(threading.current_thread())
            now[0] += seconds

        threads.clear()
        for seconds in times:
            await syncer.run(lambda seconds=seconds: sync(seconds), size)
        assert len(threads) == len(times)
        return threads.count(threading.current_thread())

    yield run
    syncer.thread.shutdown()


async def test_a_slow_disk_never_syncs_on_the_loop(on_loop):
    assert await on_loop([SLOW] * 200) == 0


async def test_a_quick_disk_makes_small_syncs_on_the_loop_until_one_is_slow(on_loop):
    assert await on_loop([QUICK] * 20) == 0
    await on_loop([QUICK] * 100)
    assert await on_loop([QUICK] * 10) == 10
    assert await on_loop([QUICK] * 10, size=1 << 20) == 0
    assert 1 <= await on_loop([SLOW] * 200) <= 2
    assert await on_loop([SLOW] * 200) == 0


async def test_a_sync_waits_for_one_whose_caller_was_cancelled(monkeypatch):
    monkeypatch.setattr(syncing, "QUICK_SECONDS", 1)
    syncer, disk, ended = syncing.Syncer(), threading.Event(), []
    await syncer.run(list, 100)
    first = asyncio.create_task(syncer.run(lambda: disk.wait() and ended.append("first"), 1 << 20))
    await asyncio.sleep(0.01)
    first.cancel()
    second = asyncio.create_task(syncer.run(lambda: ended.append("second"), 100))
    await asyncio.sleep(0.01)
    disk.set()
    await second
    syncer.thread.shutdown()
    assert ended == ["first", "second"]
