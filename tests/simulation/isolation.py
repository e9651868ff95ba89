"""Making the product's every choice follow from the seed. It changes the process for good, so tests start another."""

import asyncio
import functools
import gc
import importlib.metadata
import logging
import os
import random
import secrets
import sys
import time
import warnings

from firebrick.app import node
from firebrick.automation.triggers import endpoint as trigger_endpoint
from firebrick.cluster import endpoint, peer
from firebrick.database import locks
from firebrick.database.pacing import Pacer
from firebrick.database.slots import Displaced
from firebrick.model.errors import FirestoreError
from firebrick.realtime.views import View
from firebrick.sharing import waiting
from tests.simulation import network
from tests.simulation.world import World, number_of

_EXPECTED = (FirestoreError, Displaced, TimeoutError, ConnectionError, asyncio.CancelledError)


def is_expected(error):
    return (
        all(map(is_expected, error.exceptions)) if isinstance(error, ExceptionGroup) else isinstance(error, _EXPECTED)
    )


def install(is_traced):
    replace(time, "monotonic", lambda: World.current.now)
    replace(time, "perf_counter", lambda: World.current.now)
    replace(time, "time_ns", lambda: World.current.loop.wall_nanoseconds() if World.current.loop else 0)
    replace(os, "urandom", lambda count: World.current.rng.randbytes(count))
    replace(secrets, "token_bytes", os.urandom)
    locks.id = View.__hash__ = number_of
    Pacer.due = lambda pacer: World.current.rng.random() < World.current.plan.slowness
    peer.connect, endpoint._WebSocket = network.connect, network.accepted
    trigger_endpoint.Endpoint.send = lambda endpoint, event: World.current.record.deliver(event)

    # These two would take much of a short run, and have no part in a commit.
    node.Recorder = _NoRecorder
    importlib.metadata.version = functools.cache(importlib.metadata.version)

    logger = logging.getLogger("firebrick")
    logger.addHandler(_Log())
    logger.propagate = False
    logger.setLevel(logging.INFO if is_traced else logging.ERROR)
    sys.set_asyncgen_hooks(finalizer=_close_generator)

    # An abandoned coroutine runs its `finally` blocks when it is collected, so that must wait until its run is over.
    sys.unraisablehook = lambda unraisable: None
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    gc.disable()
    gc.collect()
    gc.freeze()


def reset(seed):
    """Between runs."""
    waiting.PAYERS.clear()
    World(seed)  # which lets go of the last one
    gc.collect()
    random.seed(seed)


def replace(module, name, value):
    """There, and wherever the product has imported it by name."""
    original = getattr(module, name)
    setattr(module, name, value)
    for key, each in () if name.startswith("_") else sys.modules.items():
        if key.startswith("firebrick.") and vars(each).get(name) is original:
            setattr(each, name, value)


def _close_generator(generator):
    if loop := World.current.loop:
        loop.create_task(generator.aclose())


class _NoRecorder:
    def __init__(self, history):
        pass

    def __getattr__(self, name):
        return lambda *arguments, **options: None


class _Log(logging.Handler):
    """The product survives a fault of its own by logging it. Here that fails the run."""

    def emit(self, record):
        if (world := World.current).loop:
            world.trace(world.loop.name, "logs:", record.getMessage())
            if record.exc_info and not is_expected(record.exc_info[1]):
                world.fail(record.exc_info[1])
