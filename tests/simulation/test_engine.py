"""The simulated engine is held to the same suite as the real ones, at its weakest but with nothing failing."""

import asyncio
import random
import types

import pytest

from firebrick.storage.contract import Conflict, StorageError, Swap, Uncertain
from tests.simulation.engine import Engine, Fate, MemoryStore
from tests.storage import test_contract
from tests.storage.test_contract import HEAD, write  # noqa: F401

globals().update({name: test for name, test in vars(test_contract).items() if name.startswith("test_")})


class Route:
    next_fate = None

    def delay(self, **kind):
        return 0

    to_engine = delay

    def long_delay(self):
        return 0.01

    def fails_read(self):
        return False

    def fate(self, is_empty):
        fate, self.next_fate = self.next_fate, None
        return fate


@pytest.fixture
async def engine():
    world = types.SimpleNamespace(rng=random.Random(1), after=asyncio.get_running_loop().call_later, is_traced=False)
    return Engine(world, staleness=0.5)


@pytest.fixture
def store(engine):
    return MemoryStore(engine, Route())


async def test_another_opening_sees_what_was_applied(engine, write, monkeypatch):  # noqa: F811
    async def open_store(location):
        return MemoryStore(engine, Route())

    monkeypatch.setattr(test_contract, "open_store", open_store)
    await test_contract.test_another_opening_sees_what_was_applied(None, write)


async def test_a_replica_lags_but_not_behind_its_position(store, write):  # noqa: F811
    positions = [await write({b"a": bytes([n])}) for n in range(10)]
    seen = {await store.reader(positions[5], nearest=True).get(b"a") for _ in range(200)}
    assert seen == {bytes([n]) for n in range(5, 10)}


@pytest.mark.parametrize("fate", Fate)
async def test_a_later_swap_settles_a_batch_that_failed(engine, store, fate):
    store.route.next_fate = fate
    with pytest.raises(StorageError) as failure:
        await store.apply({b"a": b"1"}, Swap(HEAD, None, b"1"))
    assert isinstance(failure.value, Uncertain) == (fate is not Fate.REFUSED)
    try:
        await store.apply({}, Swap(HEAD, None, b"fence"))
        has_landed = False
    except Conflict:
        has_landed = True
    await asyncio.sleep(2 * store.route.long_delay())
    assert engine.get(b"a", engine.position) == (b"1" if has_landed else None)
    assert has_landed == (fate is Fate.LANDS) or fate is Fate.LANDS_LATE
