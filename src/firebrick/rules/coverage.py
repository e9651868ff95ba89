"""How often each condition of the rules came out true, false or as an error."""

from dataclasses import dataclass, field
from typing import Any

from firebrick.rules.syntax import Expression, Source

TRUE, FALSE, ERROR, OTHER = range(4)
_OUTCOMES = 4


@dataclass
class Probe:
    """A counted expression: a condition, an operand of `&&`, `||`, `!` or `?:`, or the result of a function."""

    node: Expression
    counter: int  # the first of its counters, one for each outcome
    children: list["Probe"] = field(default_factory=list)
    last_error: str = ""


class Coverage:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.counts: list[int] = []
        self.roots: list[Probe] = []

    def add(self, node: Expression, parent: Probe | None) -> Probe:
        probe = Probe(node, len(self.counts))
        self.counts += [0] * _OUTCOMES
        (parent.children if parent else self.roots).append(probe)
        return probe

    def outcomes(self, probe: Probe) -> list[int]:
        return self.counts[probe.counter : probe.counter + _OUTCOMES]

    def report(self) -> dict[str, Any]:
        """In the JSON form of Google's emulator, which tools turn into lcov and the like."""
        roots = sorted(self.roots, key=lambda probe: probe.node.start)
        files = [{"content": self.source.text, "name": self.source.name}]
        return {"rules": {"files": files}, "report": [self._entry(probe) for probe in roots]}

    def _entry(self, probe: Probe) -> dict[str, Any]:
        line, column = self.source.position(probe.node.start)
        position = {"line": line, "column": column, "currentOffset": probe.node.start, "endOffset": probe.node.end - 1}
        error = {"undefined": {"sourcePosition": position, "causeMessage": probe.last_error}}
        values = zip([{"boolValue": True}, {"boolValue": False}, error, {}], self.outcomes(probe), strict=True)
        entry = {
            "sourcePosition": position,
            "values": [{"value": value, "count": count} for value, count in values if count],
            "children": [self._entry(child) for child in probe.children],
        }
        return {key: part for key, part in entry.items() if part}
