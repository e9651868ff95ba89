"""Verdicts, and the few recent ones that the console shows."""

import collections
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

from firebrick.model import clock
from firebrick.rules import limits
from firebrick.rules.evaluation import ROOT_SEGMENTS

_REASONS_SHOWN = 6  # a denial's text travels in an HTTP/2 header
_REASON_LENGTH = 300


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    lines: tuple[int, ...]  # of the `allow` statement that granted, or of all that were tried
    reasons: tuple[str, ...]
    source: str = ""  # the text of the rules that the lines are in

    def __str__(self) -> str:
        shown = [reason[:_REASON_LENGTH] for reason in self.reasons[:_REASONS_SHOWN]]
        hidden = len(self.reasons) - len(shown)
        return "; ".join([*shown, f"and {hidden} more"] if hidden else shown)


_Entry: TypeAlias = tuple[int, str, str, int, Any, Verdict]  # time, method, path, gap and uid


def describe(path: str, gap: int) -> str:
    """The path of an operation. In a query's, `*` stands for any id and `**` for any depth."""
    names = [segment or "*" for segment in path.split("/")]
    if gap:
        names.insert(gap - ROOT_SEGMENTS, "**")
    return "/".join(names)


class DecisionLog:
    """Grants and denials are kept apart, so that a busy database's grants do not push out the denial being sought."""

    def __init__(self) -> None:
        self._entries = [collections.deque[_Entry](maxlen=limits.RECENT_DECISIONS) for _ in (False, True)]

    def add(self, time: int, method: str, path: str, gap: int, uid: Any, verdict: Verdict) -> None:
        self._entries[verdict.allowed].append((time, method, path, gap, uid, verdict))

    def report(self, source: str) -> dict[str, Any]:
        """The newest first. One that other rules than `source` made has their position in `earlier_sources`."""
        entries = sorted((entry for kind in self._entries for entry in kind), key=lambda entry: entry[0])
        earlier = list(dict.fromkeys(entry[5].source for entry in entries if entry[5].source not in (source, "")))
        decisions = [
            {
                "time": clock.rfc3339(time),
                "method": method,
                "path": describe(path, gap),
                "uid": uid,
                "allowed": verdict.allowed,
                "lines": verdict.lines,
                "earlier_source": earlier.index(verdict.source) if verdict.source in earlier else None,
                "why": str(verdict),
            }
            for time, method, path, gap, uid, verdict in reversed(entries)
        ]
        return {"decisions": decisions, "earlier_sources": earlier}


def merged(reports: list[dict[str, Any]]) -> dict[str, Any]:
    """Several servers' reports as one, of no more than one's length."""
    earlier = list(dict.fromkeys(source for report in reports for source in report["earlier_sources"]))
    decisions = []
    for report in reports:
        for decision in report["decisions"]:
            at = decision["earlier_source"]
            source = None if at is None else earlier.index(report["earlier_sources"][at])
            decisions.append({**decision, "earlier_source": source})
    decisions.sort(key=lambda decision: datetime.fromisoformat(decision["time"]), reverse=True)
    kept, counts = [], [0, 0]
    for decision in decisions:
        counts[decision["allowed"]] += 1
        if counts[decision["allowed"]] <= limits.RECENT_DECISIONS:
            kept.append(decision)
    return {"decisions": kept, "earlier_sources": earlier}
