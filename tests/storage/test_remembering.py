"""What the embedded engine remembers of earlier reads and counts never differs from what it stores."""

from random import Random

import pytest

from firebrick.storage import rocks_opening
from firebrick.storage.contract import Swap
from firebrick.storage.counted_runs import CountedRuns
from firebrick.storage.rocks import RocksStore
from firebrick.storage.row_cache import RowCache


@pytest.mark.parametrize("seed", range(3))
async def test_reads_and_counts_follow_writes(seed, monkeypatch):
    monkeypatch.setattr(rocks_opening, "CACHE_BYTES", 20_000)
    random, store, rows, head = Random(seed), RocksStore(None), {}, None

    def key():
        return b"%05d" % random.randrange(8000)

    for step in range(150):
        size = random.choice([0, 1, 1, 1, 20, 2000]) if step % 70 else 30_000
        batch = {key(): random.choice([None, b"", random.randbytes(99)]) for _ in range(size)}
        await store.apply(batch, Swap(b"04000 head", head, head := b"%d" % step))
        rows = {key: value for key, value in (rows | batch | {b"04000 head": head}).items() if value is not None}
        keys = [b"%05d" % random.randrange(300) for _ in range(50)]
        assert await store.get_many(keys) == list(map(rows.get, keys))
        for _ in range(2):
            start, end, limit = random.choice([b"0", key()]), random.choice([b"1", key()]), random.choice([512, 3000])
            found = sorted(key for key in rows if start <= key < end)[:limit]
            assert await store.count(start, end, limit) == (len(found), found[-1] if len(found) == limit else None)
    await store.close()


def test_a_count_walks_again_only_where_something_was_written():
    keys, runs, walked = [b"%05d" % n for n in range(0, 40_000, 2)], CountedRuns(), []

    def walk(start, end, limit):
        walked.extend(found := [key for key in keys if start <= key < end][:limit])
        return len(found), found[-1] if found else start

    assert runs.count(b"0", b"9", 10**6, walk) == (len(walked), None) == (20_000, None)
    keys = sorted([*keys, b"10001"])
    runs.note([b"10001"])
    for most in (1100, 520):
        walked.clear()
        assert runs.count(b"00100", b"9", 10**6, walk) == (19_951, None) and len(walked) < most


def test_the_cache_keeps_to_its_size_as_rows_come_and_grow():
    cache, read = RowCache(100_000), []

    def fetch(keys):
        read.extend(keys)
        return [bytes(880)] * len(keys)

    def kept():
        return len(list(filter(None, cache.get_many(keys, lambda keys: [None] * len(keys)))))

    keys = [b"%d" % n for n in range(500)]
    cache.get_many(keys, fetch)
    assert 90 < kept() <= 100 and cache.get_many(keys[-1:], fetch)[0] and read == keys
    cache.note(dict.fromkeys(keys, bytes(9880)))
    assert 5 < kept() <= 10
