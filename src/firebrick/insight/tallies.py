"""The little that the recorder has to do for every request, sampled or not."""

from collections.abc import Sequence
from typing import Final

from firebrick.database.changeset import Changeset
from firebrick.database.mutations import Mutation
from firebrick.model import clock

SUBJECTS_MAX: Final = 2000  # of one verb; further ones are billed together, so the totals stay exact
OTHERS: Final = "(all others)"

_REWRITE_GAP: Final = 2 * clock.SECOND


def pattern_of(path: str) -> str:
    """The collection `users/ann/posts`, and any document in it, becomes `users/*/posts`."""
    return "/*/".join(path.split("/")[::2])


class Tally:
    def __init__(self) -> None:
        self.requests = 0.0  # one that spans collections is shared among them
        self.documents = 0


class Meter:
    """Counts everything that would be billed, by verb and subject."""

    def __init__(self) -> None:
        self.verbs: dict[str, dict[str, Tally]] = {}
        # Where the last document was counted. The next is usually of the same collection, and then needs no look-up.
        self._verb = ""
        self._prefix = "/"
        self._tally = Tally()

    def count(self, verb: str, subject: str, documents: int) -> None:
        tally = self._tally_of(verb, subject)
        tally.requests += 1.0
        tally.documents += documents

    def count_gets(self, paths: Sequence[str], apart: bool) -> None:
        share = 1.0 if apart or not paths else 1.0 / len(paths)
        for path in paths:
            self._count_document("get", path, share)

    def count_commits(self, commits: list[Changeset]) -> None:
        for changes in commits:
            for write in changes.writes:
                if not (changes.failures and write.path in changes.failures):
                    verb = "write" if write.kind == "update" else write.kind
                    self._count_document(verb, write.path, 1.0 / len(changes.writes))

    def _count_document(self, verb: str, path: str, share: float) -> None:
        if verb != self._verb or not path.startswith(self._prefix) or path.find("/", len(self._prefix)) >= 0:
            self._verb, self._prefix = verb, path[: path.rfind("/") + 1]
            self._tally = self._tally_of(verb, pattern_of(path))
        self._tally.requests += share
        self._tally.documents += 1

    def _tally_of(self, verb: str, subject: str) -> Tally:
        tallies = self.verbs.get(verb)
        if tallies is None:
            tallies = self.verbs[verb] = {}
        tally = tallies.get(subject)
        if tally is None:
            tally = tallies.setdefault(subject if len(tallies) < SUBJECTS_MAX else OTHERS, Tally())
        return tally


def rewritten(commits: list[Changeset]) -> list[str]:
    """The documents that were written a moment before. A write that changes nothing counts, since it queues too."""
    paths = []
    for changes in commits:
        for staged in changes.changed:
            if staged.old and staged.old.commit_time > changes.time - _REWRITE_GAP:
                paths.append(staged.path)
        if len(changes.changed) < len(changes.writes):
            for write in changes.writes:
                staged = changes.staged[write.path]
                if write.kind == "update" and staged.new is staged.old:
                    paths.append(write.path)
    return paths


def count_writes(commits: list[Changeset]) -> int:
    return sum(len(changes.writes) for changes in commits)


def find_write(commits: list[Changeset], position: int) -> tuple[Changeset, Mutation]:
    """A write by its position among those of all the commits."""
    for changes in commits:
        if position < len(changes.writes):
            return changes, changes.writes[position]
        position -= len(changes.writes)
    raise IndexError(position)
