"""What a seed decides before its run begins.

Each run has only a few kinds of work and of fault. That keeps it cheap, and those few then meet far more often than
they would among all the others. Most runs are short.
"""

import importlib
from dataclasses import dataclass

from tests.simulation import isolation

WORK = ["hot", "conditions", "transactions", "unique", "indexes", "counts", "cascades", "triggers", "listeners", "past"]
FAULTS = ["slow", "cut", "uncertain", "outage", "pause", "kill", "stop", "partition", "clock", "impatience"]

_CONSTANTS = {
    ("cluster.members", "BEAT_SECONDS"): [0.5, 0.1, 0.03],
    ("database.backfill", "_DOCUMENTS_PER_STEP"): [1, 2, 2048],
    ("database.replay", "_ENTRIES_PER_READ"): [1, 64, 64],
    ("database.replay", "_CHANGES_PER_READ"): [2, 1000, 1000],
    ("database.journal", "BATCH_BYTES"): [1, 2**21, 2**21],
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
    faults: list[str]
    strikes: int  # how many faults there may be
    strike_chance: float  # at each hop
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
        calls, hop = [2, 5, 20][size], rng.choice([0.0002, 0.001, 0.005])
        strikes = rng.choice([[0, 0, 1, 1, 2], [0, 2, 3, 5], [0, 6, 12, 20]][size])
        return Plan(
            servers=rng.choice([[2, 2, 3], [2, 3, 3], [1, 3, 4, 5]][size]),
            clients=rng.choice([[3, 4], [4, 5], [5, 8]][size]),
            calls=calls,
            work=rng.sample(WORK, rng.randint(1, [2, 4, len(WORK)][size])),
            faults=rng.sample(FAULTS, rng.randint(1, min(2 * strikes, len(FAULTS)))) if strikes else [],
            strikes=strikes,
            strike_chance=strikes / calls / rng.choice([20, 50]),
            hop_seconds=hop,
            think_seconds=hop * rng.choice([0, 3, 10]),
            clock_error_seconds=rng.choice([0, 0.01, 3]),
            retention_seconds=rng.choice([3600, 3600, 3600, 0.4]),
            staleness=rng.choice([0, 0, 0.3]),
            short_pages=rng.choice([0, 0, 0.3]),
            slowness=rng.choice([0, 0, 0.2]),
            constants={place: rng.choice(values) for place, values in _CONSTANTS.items()},
        )

    def set_constants(self):
        for (module, name), value in self.constants.items():
            isolation.replace(importlib.import_module(f"firebrick.{module}"), name, value)
