"""What clients asked for and were told. `began` and `ended` are counts of what had happened before, by no clock."""

import asyncio
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from firebrick.model.errors import Code
from tests.simulation.schema import Everything, Lookup, Query, Write


class Seen(NamedTuple):
    subject: Lookup | Query | Everything
    time: int
    documents: dict


@dataclass(eq=False)
class Call:
    """A commit, a whole transaction, a read, or one snapshot that a listener was shown."""

    name: str
    began: float
    ended: float = math.inf
    writes: list[Write] = field(default_factory=list)
    is_atomic: bool = True
    seen: list[Seen] = field(default_factory=list)
    is_strong: bool = True  # it must reflect everything that ended before it began
    outcome: Code = Code.UNKNOWN
    time: int = 0  # at which it claims to have happened
    landed: int = 0  # the latest time of a commit that had reached the engine when it ended
    counts: list[int] = field(default_factory=list)  # what its increments returned
    failures: list[Code | None] = field(default_factory=list)  # of each write, if it is not atomic


class Record:
    def __init__(self, world, truth):
        self.calls = []
        self.events = []  # as the trigger's endpoint got them
        self._world = world
        self._truth = truth
        self._steps = itertools.count()

    def begin(self, kind, **details):
        call = Call(f"{kind}{len(self.calls)}", next(self._steps), **details)
        self.calls.append(call)
        self._world.trace(call.name, "begins", call.writes or "")
        return call

    def end(self, call, outcome, time=0):
        call.outcome, call.time, call.landed = outcome, time, max(self._truth.commits, default=0)
        if outcome is not Code.UNKNOWN:
            call.ended = next(self._steps)
        self._world.trace(call.name, "ends", outcome.name, time or "", call.seen or "")

    async def deliver(self, event):
        self.events.append(event)
        await asyncio.sleep(self._world.plan.hop_seconds)
