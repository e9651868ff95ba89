"""Only a disk that has kept syncing quickly may hold up the event loop."""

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
