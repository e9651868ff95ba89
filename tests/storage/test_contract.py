"""One suite for every engine: the promises of `firebrick.storage.contract`."""

import asyncio
import itertools
import random

import pytest

from firebrick.storage.contract import KEY_BYTES_MAX, PAGE_BYTES, VALUE_BYTES_MAX, Conflict, HintedBatch, Swap
from firebrick.storage.engines import open_store
from firebrick.storage.topology import describe
from tests.support.engines import SHARED_ENGINES, storage_url

HEAD = b"\xff\xffhead"
END = b"\xff\xff"


class Writer:
    """Applies batches under a counter, as a sequencer does."""

    def __init__(self, store):
        self.store = store
        self.numbers = itertools.count()
        self.head = None

    async def __call__(self, batch):
        swap = Swap(HEAD, self.head, b"%d" % next(self.numbers))
        position = await self.store.apply(batch, swap)
        self.head = swap.value
        return position


@pytest.fixture(params=["memory", "folder", *SHARED_ENGINES])
def location(request, tmp_path):
    if request.param in SHARED_ENGINES:
        return storage_url(request.param)
    return tmp_path if request.param == "folder" else None


@pytest.fixture
async def store(location):
    store = await open_store(location)
    if (await describe(store)).can_split:
        await store.isolate(b"b", b"m")  # so that batches and scans cross shards
    yield store
    await store.close()


@pytest.fixture
def write(store):
    return Writer(store)


async def scan_all(reader, start, end, limit, reverse=False):
    found, more = [], True
    while more:
        rows, more = await reader.scan(start, end, limit, reverse)
        assert len(rows) <= limit
        assert rows or not more
        found += rows
        if rows:
            start, end = (start, rows[-1][0]) if reverse else (rows[-1][0] + b"\x00", end)
    return found


async def count_all(reader, start, end, limit):
    total = 0
    while True:
        count, last = await reader.count(start, end, limit)
        assert count <= limit
        total += count
        if last is None:
            return total
        start = last + b"\x00"


async def test_batches_put_replace_and_remove(store, write):
    await write({b"a": b"1", b"c": b"", b"z": b"\x00\xff", b"absent": None})
    await write({b"a": b"2", b"z": None})
    reader = store.reader()
    assert await reader.get_many([b"z", b"a", b"c", b"a", b"absent"]) == [None, b"2", b"", b"2", None]
    assert await reader.get_many([]) == []
    assert await reader.get(HEAD) == b"1"
    assert await reader.scan(b"", END, 10) == ([(b"a", b"2"), (b"c", b"")], False)
    assert await reader.scan(b"c", b"a", 10) == await reader.scan(b"a", b"a", 10) == ([], False)
    assert await reader.count(b"c", b"a", 10) == (0, None)


async def test_a_failed_swap_changes_nothing(store):
    with pytest.raises(Conflict):
        await store.apply({b"c": b"0"}, Swap(HEAD, b"never written", b"0"))
    await store.apply({b"a": b"1"}, Swap(HEAD, None, b"1"))
    for expected in (None, b"", b"2"):
        with pytest.raises(Conflict):
            await store.apply({b"a": None, b"c": b"2"}, Swap(HEAD, expected, b"3"))
    assert await store.reader().get_many([HEAD, b"a", b"c"]) == [b"1", b"1", None]
    await store.apply({b"c": b"4"}, Swap(HEAD, b"1", b"1"))
    assert await store.reader().get(b"c") == b"4"


@pytest.mark.parametrize("expected", [None, b"start"])
async def test_one_of_many_racing_swaps_wins(store, expected):
    if expected:
        await store.apply({}, Swap(HEAD, None, expected))
    racers = [store.apply({b"c%d" % n: b"won"}, Swap(HEAD, expected, b"%d" % n)) for n in range(6)]
    outcomes = await asyncio.gather(*racers, return_exceptions=True)
    [winner] = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, Conflict)]
    assert await store.reader().get(HEAD) == b"%d" % winner
    assert await scan_all(store.reader(), b"", END, 10) == [(b"c%d" % winner, b"won")]


async def test_scans_and_counts_agree_with_a_sorted_dict(store, write):
    """Keys crowd around the lengths at which PostgreSQL and MongoDB cut them, and hold the awkward bytes."""
    rng = random.Random(4)

    def key():
        stem = rng.choice([b"a", b"c", b"\x80"]) * rng.choice([1, 1, 2598, 2600, 7000, 32766, 32768])
        return stem + bytes(rng.choices(b"\x00\x01$.\x7f\x80\xff", k=rng.randrange(4)))

    model = {}
    for _ in range(2):
        batch = {key(): rng.randbytes(3) for _ in range(40)} | dict.fromkeys(rng.sample(sorted(model), len(model) // 4))
        await write(batch)
        model = {key: value for key, value in (model | batch).items() if value is not None}
        reader = store.reader()
        probes = [*batch, *(key() for _ in range(20))]
        assert await reader.get_many(probes) == [model.get(key) for key in probes]
        for start, end in [(b"", END), *(sorted((key(), key())) for _ in range(6))]:
            wanted = sorted(row for row in model.items() if start <= row[0] < end)
            limit = rng.choice([3, 11, 1000])
            assert await scan_all(reader, start, end, limit) == wanted
            assert await scan_all(reader, start, end, limit, reverse=True) == wanted[::-1]
            assert await count_all(reader, start, end, limit) == len(wanted)


@pytest.mark.parametrize("removals", [0, 150])
async def test_a_large_batch_may_mix_new_rows_with_stored_ones(store, write, removals):
    keys = [b"%c%05d" % (b"acz"[n % 3], n) for n in range(9000)]
    await write(first := dict.fromkeys(keys[::7], b"old"))
    await write(second := dict.fromkeys(keys[700:], b"new") | dict.fromkeys(keys[:removals]))
    with pytest.raises(Conflict):
        await store.apply(dict.fromkeys(keys[:700], b"lost"), Swap(HEAD, b"0", b"lost"))
    wanted = sorted(row for row in (first | second).items() if row[1] is not None)
    assert await scan_all(store.reader(), b"", END, 5000) == wanted


@pytest.mark.parametrize("hinted", [slice(None, None, 7), slice(0), slice(None)], ids=["right", "too few", "too many"])
async def test_a_hint_never_changes_what_a_batch_does(store, write, hinted):
    keys = [b"%c%03d" % (b"acz"[n % 3], n) for n in range(150)]
    await write(dict.fromkeys(keys[::7], b"old"))
    batch = HintedBatch(dict.fromkeys(keys, b"new") | {keys[0]: None}, set(keys[hinted]))
    with pytest.raises(Conflict):
        await store.apply(batch, Swap(HEAD, b"other", b"lost"))
    await write(batch)
    assert await scan_all(store.reader(), b"", END, 500) == [(key, b"new") for key in sorted(keys[1:])]


async def test_batches_that_swap_their_own_rows_all_go_through(store):
    async def write_some(slot):
        for n, (before, after) in enumerate(itertools.pairwise([None, b"1", b"2", b"3"])):
            rows = {b"%c%d %d" % (letter, slot, n): b"row" for letter in b"acz"}
            position = await store.apply(rows, Swap(HEAD + b"%d" % slot, before, after))
        return position

    positions = await asyncio.gather(*map(write_some, range(8)))
    assert await count_all(store.reader(max(positions), nearest=True), b"", END, 100) == 8 * 3 * 3


async def test_scans_made_together_each_get_their_own_rows(store, write):
    rng = random.Random(6)
    rows = [(b"%c%02d" % (letter, n), b"%d" % n) for letter in b"acz" for n in range(60)]
    rows = sorted([*rows, (b"c30" + bytes(40_000), b"long"), (b"z10!", bytes(PAGE_BYTES))])
    await write(dict(rows))
    for width, reverse in itertools.product([1, 4, 100], [False, True]):
        firsts = rng.choices(range(len(rows)), k=40)
        spans = [(rows[at][0][:3], rows[min(at + rng.randint(0, width), len(rows) - 1)][0][:3]) for at in firsts]
        reader = store.reader()
        found = await asyncio.gather(*(scan_all(reader, *span, rng.choice([2, 50]), reverse) for span in spans))
        assert found == [
            [row for row in rows if start <= row[0] < end][:: -1 if reverse else 1] for start, end in spans
        ]


async def test_the_longest_keys_and_values(store, write):
    rng = random.Random(5)
    stem = b"\xf0" + rng.randbytes(KEY_BYTES_MAX - 2)
    rows = [(stem + b"a", rng.randbytes(VALUE_BYTES_MAX)), (stem + b"b", b"small")]
    await write(dict(rows))
    assert await store.reader().get_many([stem + b"a", stem + b"c"]) == [rows[0][1], None]
    assert await scan_all(store.reader(), stem, END, 10) == rows
    await write({stem + b"a": None})
    assert await scan_all(store.reader(), b"", END, 10, reverse=True) == rows[1:]


async def test_a_page_of_large_values_stops_early(store, write):
    rows = [(b"c%03d" % n, bytes([n]) * (PAGE_BYTES // 40)) for n in range(100)]
    await write(dict(rows))
    page, more = await store.reader().scan(b"", END, 1000)
    assert more
    assert len(page) < 80
    assert [row async for page in store.reader().pages(b"", END) for row in page] == rows


@pytest.mark.parametrize("nearest", [False, True])
async def test_a_reader_never_sees_half_a_batch_or_goes_back(store, write, nearest):
    keys = [b"a", b"c", b"z"]
    position = await write(dict.fromkeys(keys, b"\x00"))

    async def count_up():
        for n in range(1, 31):
            await write(dict.fromkeys(keys, bytes([n])))
            await asyncio.sleep(0)

    writing = asyncio.create_task(count_up())
    reader, seen = store.reader(position, nearest), []
    for key in itertools.cycle(keys):
        seen.append(await reader.get(key))
        await asyncio.sleep(0)
        if writing.done():
            break
    await writing
    assert seen == sorted(seen)


@pytest.mark.parametrize("location", SHARED_ENGINES, indirect=True)
async def test_another_opening_sees_what_was_applied(location, write):
    other = await open_store(location)
    positions = []
    for n in range(10):
        positions.append(await write({b"a": b"%d" % n, b"c": b"%d" % n}))
        assert await other.reader(positions[-1], nearest=n % 2 == 1).get_many([b"a", b"c"]) == [b"%d" % n] * 2
    assert positions == sorted(set(positions))
    await other.apply({}, Swap(HEAD, write.head, b"taken over"))
    with pytest.raises(Conflict):
        await write({})
    await other.close()
