"""Checks that a history of concurrent list-append transactions is strictly serializable.

Each transaction reads some lists and appends a unique element to some of them. Commit times claim to be the serial
order, so replaying the transactions in that order must give every read and the final state.
"""

from dataclasses import dataclass


@dataclass
class Attempt:
    element: str
    began: float  # by a monotonic clock that all clients share
    reads: dict[str, list[str]]
    appends: list[str]  # the keys that it appended `element` to
    outcome: str = "unknown"  # or "committed", or "failed"
    ended: float = 0
    time: int = 0  # the commit time, or for a transaction that only read, the read time


def check(attempts, final):
    """`final` is every list, read after the last attempt ended."""
    present = {(key, element) for key, elements in final.items() for element in elements}
    assert len(present) == sum(map(len, final.values())), "a write was applied twice"
    for attempt in attempts:
        applied = {(key, attempt.element) in present for key in attempt.appends}
        assert len(applied) < 2, f"applied in part: {attempt}"
        assert applied != {False} or attempt.outcome != "committed", f"lost: {attempt}"
        assert applied != {True} or attempt.outcome != "failed", f"applied though it failed: {attempt}"

    committed = sorted((a for a in attempts if a.outcome == "committed"), key=lambda a: (a.time, not a.appends))
    known = {attempt.element for attempt in committed}
    state = {key: [] for key in final}
    for attempt in committed:
        for key, seen in attempt.reads.items():
            assert seen == final[key][: len(seen)], f"read something that was never so: {attempt}"
            assert [element for element in seen if element in known] == state[key], f"not serializable: {attempt}"
        for key in attempt.appends:
            state[key].append(attempt.element)
            if key in attempt.reads:
                assert final[key][len(attempt.reads[key])] == attempt.element, f"overwrote another: {attempt}"
    assert state == {key: [element for element in elements if element in known] for key, elements in final.items()}

    latest_start = 0
    for attempt in committed:
        assert not attempt.appends or attempt.ended >= latest_start, f"ordered after one that began later: {attempt}"
        latest_start = max(latest_start, attempt.began)
