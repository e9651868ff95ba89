"""Noticing a query that is followed by a get for each result.

The results of a few queries a second are searched for anything that could be a document's id. If gets for nearly all
the ids of one field then arrive, before much other traffic has, the app is joining by hand. No caller needs to be
identified: the ids are the link.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from firebrick.insight.counters import Counters
from firebrick.insight.tallies import pattern_of
from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.protos import Message

_RESULTS_MIN, _RESULTS_MAX = 3, 40
_DOCUMENTS_PER_SECOND = 100  # parsing results is the cost of all this; a large one counts as several
_DOCUMENTS_SAVED_UP = 1000  # in quiet seconds, so that a burst of other queries does not hide a short-lived one
_DOCUMENT_BYTES = 32 * 1024
_FIELDS_MAX = 40
_ID_CHARACTERS = 200
_PATIENCE_SECONDS = 3
_GETS_PER_RESULT = 30  # later gets than this may hit an id by chance
_SHARE = 0.8


@dataclass(slots=True)
class _Lead:
    """One field of one query's results."""

    subject: tuple[str, str, str]  # the query's shape and collection, and the field
    base: bytes
    last_get: int
    last_second: int
    results: int = 0
    ids: set[str] = field(default_factory=set)
    gets: dict[str, list[str]] = field(default_factory=dict)  # ids, by the pattern of their collection
    settled: bool = False


class FollowUps:
    def __init__(self) -> None:
        self.expected: dict[str, list[_Lead]] = {}
        """By document id. While this is empty there is no need to call `got`."""
        self._gets = 0
        self._allowance = _DOCUMENTS_SAVED_UP
        self._second = 0

    def follow(self, base: bytes, shape: str, collection: str, results: Sequence[Document], counters: Counters) -> None:
        if self._allowance <= 0:
            return
        results = [document for document in results[:_RESULTS_MAX] if len(document.row) <= _DOCUMENT_BYTES]
        if len(results) < _RESULTS_MIN:
            return
        self._allowance -= sum(1 + len(document.row) // 1024 for document in results)
        counters.add("followed", (shape, "queries"))
        until = self._gets + _GETS_PER_RESULT * len(results), self._second + _PATIENCE_SECONDS
        leads: dict[str, _Lead] = {}
        for document in results:
            for name, document_id in (
                ("__name__", paths.id_of(document.path)),
                *_possible_ids(document.message.fields),
            ):
                lead = leads.get(name) or leads.setdefault(name, _Lead((shape, collection, name), base, *until))
                lead.results += 1
                lead.ids.add(document_id)
        for lead in leads.values():
            if lead.results >= _RESULTS_MIN:
                for document_id in lead.ids:
                    self.expected.setdefault(document_id, []).append(lead)

    def got(self, base: bytes, path: str) -> list[tuple[tuple[str, ...], int]]:
        """Note a get of one document. Returns the follow-ups that it completes, each with its number of gets."""
        self._gets += 1
        completed: list[tuple[tuple[str, ...], int]] = []
        ids = path.split("/")[1::2]
        for document_id in ids:
            for lead in self.expected.get(document_id, ()):
                # Unrelated gets may well lie below the one id that all results share, such as their owner's.
                if lead.base != base or not self._is_open(lead) or (len(lead.ids) == 1 and document_id != ids[-1]):
                    continue
                target = pattern_of(path)
                gets = lead.gets.setdefault(target, [])
                gets.append(document_id)
                if len(gets) >= max(_RESULTS_MIN, _SHARE * lead.results) and len(set(gets)) >= _SHARE * len(lead.ids):
                    lead.settled = True
                    completed.append(((*lead.subject, target), lead.results))
        return completed

    def next_second(self) -> None:
        self._allowance = min(self._allowance + _DOCUMENTS_PER_SECOND, _DOCUMENTS_SAVED_UP)
        self._second += 1
        still_open = ((key, list(filter(self._is_open, leads))) for key, leads in self.expected.items())
        self.expected = {key: leads for key, leads in still_open if leads}

    def _is_open(self, lead: _Lead) -> bool:
        return not lead.settled and self._gets <= lead.last_get and self._second <= lead.last_second


def _possible_ids(entries: Message, within: str = "") -> Iterator[tuple[str, str]]:
    """Field names and ids, from the top level and from the maps there."""
    for name in sorted(entries)[:_FIELDS_MAX]:
        value = entries[name]
        text = value.string_value or value.reference_value or (value.integer_value and str(value.integer_value))
        if text and len(document_id := paths.id_of(text)) <= _ID_CHARACTERS:
            yield within + name, document_id
        elif not within and value.HasField("map_value"):
            yield from _possible_ids(value.map_value.fields, f"{name}.")
