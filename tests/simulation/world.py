"""Virtual time, and event loops that run in it.

Everything that happens is an event in one queue, and all chance comes from one generator, so a seed decides the whole
run. Each server has a loop of its own. Pausing or killing a server is then only a matter of not running that loop.
"""

import asyncio
import heapq
import itertools
import random

_TURN_SECONDS = 20e-6
_EPOCH_SECONDS = 1_800_000_000
_NUMBERED = {}


def number_of(thing):
    """Stands in for a memory address, on which the order of a set would otherwise depend."""
    return (_NUMBERED.get(id(thing)) or _NUMBERED.setdefault(id(thing), (len(_NUMBERED), thing)))[0]


class Violation(AssertionError):
    """The product broke a promise."""


class World:
    current: "World"

    def __init__(self, seed, is_traced=False):
        _NUMBERED.clear()
        World.current = self
        self.rng = random.Random(seed)
        self.now = self._began = 1000.0
        self.loop = None  # the one that is running
        self.tasks = []
        self.failure = None
        self.is_traced = is_traced
        self._events = []
        self._order = itertools.count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def is_quiet_until(self, time):
        return not self._events or self._events[0][0] > time

    def fail(self, error):
        self.failure = self.failure or error

    def trace(self, *words):
        if self.is_traced:
            print(f"{self.now - self._began:10.6f}", *words)

    def run(self, main):
        """Until the coroutine has ended. What is still running then is abandoned."""
        task = Loop(self, "clients").create_task(main)
        events = self._events
        try:
            while not (self.failure or task.done()):
                time, _, action, arguments = heapq.heappop(events)
                if time > self.now:
                    self.now = time
                action(*arguments)
        finally:
            self.loop = None
            asyncio._set_running_loop(None)
            _NUMBERED.clear()
        if self.failure:
            raise self.failure
        return task.result()


class _Future(asyncio.Future):
    __hash__ = number_of


class _Task(asyncio.Task):
    __hash__ = number_of


class _Handle:
    __slots__ = ("arguments", "callback")

    def __init__(self, callback, arguments):
        self.callback, self.arguments = callback, arguments

    def cancel(self):
        self.callback = self.arguments = None


class Loop(asyncio.AbstractEventLoop):
    """One process. It has a wall clock of its own, which may be wrong."""

    def __init__(self, world, name):
        self.name = name
        self.clock_error = 0.0
        self.is_dead = False
        self._world = world
        self._ready = []
        self._is_due = False
        self._paused_until = 0.0

    def wall_nanoseconds(self):
        return _EPOCH_SECONDS * 10**9 + int((self._world.now + self.clock_error) * 1e9)

    def pause(self, seconds):
        self._paused_until = self._world.now + seconds
        self._world.at(self._paused_until, self._turn)

    def time(self):
        return self._world.now

    def call_soon(self, callback, *arguments, context=None):
        handle = _Handle(callback, arguments)
        self._make_ready(handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._world.now + delay, callback, *arguments)

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(callback, arguments)
        self._world.at(when, self._make_ready, handle)
        return handle

    def create_future(self):
        return _Future(loop=self)

    def create_task(self, coro, **options):
        task = _Task(coro, loop=self)
        self._world.tasks.append(task)
        return task

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Failures that nobody collected are looked for when the run ends."""

    def _make_ready(self, handle):
        self._ready.append(handle)
        if not self._is_due:
            self._is_due = True
            self._world.after(0, self._turn)

    def _turn(self):
        """Each turn takes a moment, so that messages also arrive in the middle of a server's work."""
        world = self._world
        world.loop = self
        asyncio._set_running_loop(self)
        while self._ready and not self.is_dead and self._paused_until <= world.now:
            ready, self._ready = self._ready, []
            for handle in ready:
                if handle.callback:
                    handle.callback(*handle.arguments)
            if self._ready:
                if not world.is_quiet_until(world.now + _TURN_SECONDS):
                    world.after(_TURN_SECONDS, self._turn)
                    return
                world.now += _TURN_SECONDS
        self._is_due = bool(self._ready)
