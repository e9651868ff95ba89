"""What the traffic would cost on hosted Firestore's Standard edition, by query shape. Every request is counted."""

import functools
from collections.abc import Iterable
from typing import TypeAlias

from msgspec import Struct

from firebrick.insight.tallies import OTHERS, SUBJECTS_MAX, Meter

Bill: TypeAlias = dict[str, dict[str, tuple[float, int]]]
"""By verb and then by subject: how many requests, and how many documents they are billed for."""


class Charge(Struct):
    shape: str  # a request without its values, such as `query posts where author == ? limit ?`
    requests: int
    reads: int = 0
    writes: int = 0
    deletes: int = 0


def bill_of(meter: Meter) -> Bill:
    return {
        verb: {subject: (tally.requests, tally.documents) for subject, tally in tallies.items()}
        for verb, tallies in meter.verbs.items()
    }


def add(total: Bill, bill: Bill) -> Bill:
    for verb, lines in bill.items():
        sums = total.setdefault(verb, {})
        for subject, (requests, documents) in lines.items():
            listed = subject if subject in sums or len(sums) < SUBJECTS_MAX else OTHERS
            before = sums.get(listed, (0.0, 0))
            sums[listed] = before[0] + requests, before[1] + documents
    return total


def merge(bills: Iterable[Bill]) -> Bill:
    return functools.reduce(add, bills, {})


def unit_of(verb: str) -> str:
    return {"write": "writes", "delete": "deletes"}.get(verb, "reads")


def charges(bill: Bill) -> list[Charge]:
    """The dearest first. A write costs three times a read, and a delete a third of one."""
    lines = [
        Charge(f"{verb} {subject}", round(requests), **{unit_of(verb): documents})
        for verb, by_subject in bill.items()
        for subject, (requests, documents) in by_subject.items()
    ]
    return sorted(lines, key=lambda line: (-(3 * line.reads + 9 * line.writes + line.deletes), line.shape))
