"""What a seed decides before its run begins.

Each run has only a few kinds of work and of fault. That keeps it cheap, and those few then meet far more often than
they would among all the others. Most runs are short.
"""

import importlib
from dataclasses import dataclass

from tests.simulation import isolation

WORK = ["hot", "conditions", "transactions", "unique", "indexes", "counts", "cascades", "triggers", "listeners", "past"]
FAULTS = ["slow", "cut", "uncertain", "outage", "pause", "kill", "stop", "partition", "clock", "impatience"]
FAULTS += ["usurp", "usurp", "cut", "uncertain"]  # these find the most, and cost the least
STALLS = ["sequencer-batch", "follower-batch", "sequencer-read", "follower-read", "message"]

_BEAT = "cluster.members", "BEAT_SECONDS"
_CONSTANTS = {
    _BEAT: [0.5, 0.1, 0.03],
    ("database.backfill", "_DOCUMENTS_PER_STEP"): [1, 2, 2048],
    ("database.replay", "_ENTRIES_PER_READ"): [1, 64, 64],
    ("database.replay", "_CHANGES_PER_READ"): [2, 1000, 1000],
    ("database.journal", "BATCH_BYTES"): [1, 2**21, 2**21],
    ("database.office", "SILENCE_SECONDS"): [0.03, 0.2, 0.75],
    ("database.office", "_TICK_SECONDS"): [0.02, 0.2],
    ("database.office", "_IDLE_SECONDS"): [0.01, 1, 5],
    ("database.office", "_MEMORY_SECONDS"): [0.005, 3, 3],
    ("database.office", "_FIRST_SLOTS"): [1, 4, 4],
    ("database.writer", "_SHUT_SECONDS"): [0, 0, 0.005],
    ("database.writer", "_FAILED_SECONDS"): [0, 10],
    ("database.detours", "_HOT_SECONDS_MIN"): [0, 0, 0.025],
    ("cluster.roles", "_UNHEARD_PAUSE_SECONDS"): [0.001, 0.1],
    ("cluster.roles", "_RETRY_SECONDS"): [0.002, 0.02],
    ("database.detours", "_FAR_SECONDS"): [9, 9, 9, 9, 0.002],
    ("database.snapshot", "_RECENT"): [0, 10**7, 10**7],
    ("model.limits", "TRANSACTION_IDLE_SECONDS"): [1],
}
"""Sizes and times that no promise may depend on. Small ones let a short run reach what would take a long one."""


@dataclass
class Plan:
    servers: int
    clients: int
    calls: int  # by each client
    work: list[str]
    clears: bool  # whether a client may empty the database
    has_stranger: bool  # whether the last server lacks the others' derived fields
    faults: list[str]
    strikes: int  # how many faults there may be
    strike_chance: float  # at each hop
    stalls: list[str]  # the kinds of hop that often take so long that much else overtakes them, which is no fault
    items: int  # how many documents the largest collection may have
    hop_seconds: float
    think_seconds: float
    clock_error_seconds: float
    retention_seconds: float
    staleness: float
    short_pages: float
    slowness: float  # the chance that long work pauses where it may
    constants: dict

    @staticmethod
    def draw(rng):
        size = rng.choices([0, 1, 2], [89, 10, 1])[0]
        clients, calls = rng.choice([[(3, 2), (7, 1)], [(4, 5), (11, 2)], [(5, 20), (16, 6)]][size])
        hop = rng.choice([0.0002, 0.001, 0.005])
        strikes = rng.choice([[0, 1, 2, 3], [0, 3, 5, 8], [0, 6, 12, 20]][size])
        stalls = rng.sample(STALLS, rng.choice([0, 1, 1, 2, 2]))
        constants = {place: rng.choice(values) for place, values in _CONSTANTS.items()}
        constants[_BEAT] = max(constants[_BEAT], 20 * hop)  # or stalls would have servers depose each other for ever
        return Plan(
            servers=rng.choice([[2, 2, 3], [2, 3, 3], [1, 3, 4, 5]][size]),
            clients=clients,
            calls=calls,
            work=rng.sample(WORK, rng.randint(1, [2, 4, len(WORK)][size])),
            clears=rng.random() < 0.05,
            has_stranger=not (strikes or stalls) and rng.random() < 0.7,  # it must never be the sequencer
            faults=rng.sample(FAULTS, rng.randint(1, [2, 4, len(FAULTS)][size])) if strikes else [],
            strikes=strikes,
            strike_chance=strikes / (clients * calls) / rng.choice([10, 25]),
            stalls=stalls,
            items=rng.choice([2, 5, 14]),
            hop_seconds=hop,
            think_seconds=hop * clients * rng.choice([0.2, 1, 3]),
            clock_error_seconds=rng.choice([0, 0.01, 3]),
            retention_seconds=rng.choice([3600] * 6 + [100 * hop, 0.4]),
            staleness=rng.choice([0, 0, 0.3]),
            short_pages=rng.choice([0, 0, 0.3]),
            slowness=rng.choice([0, 0, 0.2]),
            constants=constants,
        )

    @property
    def traits(self):
        others = {
            "long": self.clients * self.calls > 10,
            "crowd": self.clients > 10,
            "stranger": self.has_stranger,
            "wide": self.items > 2,
            "three": self.servers > 2,
        }
        return {*self.work, *self.faults, *self.stalls, *(name for name, applies in others.items() if applies)}

    def set_constants(self):
        for (module, name), value in self.constants.items():
            isolation.replace(importlib.import_module(f"firebrick.{module}"), name, value)
