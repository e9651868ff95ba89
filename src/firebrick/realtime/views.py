"""Views: one for each distinct document or query that is listened to, turning changes into deltas.

A change carries the document before and after, so a plain view needs no memory: it asks whether each version matches.
Only a limit or an offset makes a result depend on other documents.
"""

from typing import Protocol, TypeAlias

from firebrick.model.documents import Change
from firebrick.query import Query
from firebrick.realtime.deltas import Delta, Departure

Subject: TypeAlias = Query | str
"""What a view shows: a query, or the document at a path."""


class Subscriber(Protocol):
    """None of these may block."""

    def deliver(self, delta: Delta) -> None: ...

    def weigh(self, delta: Delta) -> None:
        """A delta that was unfinished when delivered now has its size."""

    def fall_behind(self) -> None:
        """Some deltas will not be delivered."""


class View:
    __slots__ = ("subject", "subscribers")

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.subscribers: dict[Subscriber, None] = {}

    def absorb(self, changes: list[Change], time: int) -> Delta:
        """The effect of these changes, at most one to a document, which lead up to `time`."""
        subject, delta = self.subject, Delta(time)
        for change in changes:
            if change.new and (isinstance(subject, str) or subject.matches(change.new)):
                delta.add(change.new)
            elif change.old and (isinstance(subject, str) or subject.matches(change.old)):
                delta.remove(Departure.of(change.path, change.new))
        if delta and not isinstance(subject, str) and subject.offset:
            delta.lose()  # any match may slide the result. Offsets are rare enough for each stream to read anew.
        return delta

    def forget(self, time: int) -> None:
        """Changes up to `time` were missed, or nobody listens any more."""
