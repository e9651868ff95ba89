"""Verdicts, and the few recent ones that the console shows."""

import collections
from dataclasses import dataclass
from typing import Any, TypeAlias

from firebrick.model import clock
from firebrick.rules import limits
from firebrick.rules.evaluation import ROOT_SEGMENTS, Operation

_REASONS_SHOWN = 6  # a denial's text travels in an HTTP/2 header
_REASON_LENGTH = 300


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    lines: tuple[int, ...]  # of the `allow` statement that granted, or of all that were tried
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        shown = [reason[:_REASON_LENGTH] for reason in self.reasons[:_REASONS_SHOWN]]
        hidden = len(self.reasons) - len(shown)
        return "; ".join([*shown, f"and {hidden} more"] if hidden else shown)


_Entry: TypeAlias = tuple[int, str, list[str | None], int, dict[str, Any] | None, Verdict]


def describe(segments: list[str | None], gap: int) -> str:
    """The path of an operation. In a query's, `*` stands for any id and `**` for any depth."""
    names = [segment or "*" for segment in segments]
    if gap:
        names.insert(gap, "**")
    return "/".join(names[ROOT_SEGMENTS:])


class DecisionLog:
    """Grants and denials are kept apart, so that a busy database's grants do not push out the denial being sought."""

    def __init__(self) -> None:
        self._entries = [collections.deque[_Entry](maxlen=limits.RECENT_DECISIONS) for _ in (False, True)]

    def add(self, op: Operation, verdict: Verdict) -> None:
        request = op.request
        self._entries[verdict.allowed].append((request.time, op.method, op.segments, op.gap, request.auth, verdict))

    def report(self) -> list[dict[str, Any]]:
        """The newest first."""
        entries = sorted((entry for kind in self._entries for entry in kind), key=lambda entry: entry[0])
        return [
            {
                "time": clock.rfc3339(time),
                "method": method,
                "path": describe(segments, gap),
                "uid": auth and auth["uid"],
                "allowed": verdict.allowed,
                "lines": verdict.lines,
                "why": str(verdict),
            }
            for time, method, segments, gap, auth, verdict in reversed(entries)
        ]
