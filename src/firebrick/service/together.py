"""Serving a group of `plain` requests, all to one database."""

from time import perf_counter

from firebrick.database import Database, Snapshot
from firebrick.model.documents import Document
from firebrick.model.errors import FirestoreError
from firebrick.model.limits import KIB
from firebrick.rules.evaluation import Needed
from firebrick.service import plain
from firebrick.service.api import Service

_DOCUMENT_BYTES = 31 * KIB  # the response for a larger one counts toward its caller's quotas, and may have to wait
_LOOK_UP_ROUNDS = 3  # each evaluates rules from the start


async def get(service: Service, gets: list[plain.Get]) -> None:
    began, database = perf_counter(), service.databases.opened[gets[0].database]
    wanted = [get.path for get in gets]
    try:
        snapshot = await database.snapshot()
        snapshot.config.check_ready(database.name)
        found = await snapshot.get_many(wanted)
    except FirestoreError:  # the handler knows which failures to wait out
        return
    if not all(document and len(document.row) <= _DOCUMENT_BYTES for document in found):
        gets, found = _answerable(gets, found)
    allowed = None
    if not all(get.caller.admin for get in gets):
        allowed = await _allowed(service, database, snapshot, gets, found)
    plain.answer_gets(gets, found, allowed, snapshot.time)
    service.recorder.lookup(database, [get.path for get in gets if get.response], perf_counter() - began, apart=True)


async def _allowed(
    service: Service, database: Database, snapshot: Snapshot, gets: list[plain.Get], found: list[Document | None]
) -> list[bool]:
    """The documents that rules look up are read together, once for all the requests that need them."""
    grants, config = service.guard.grants_get, snapshot.config
    allowed = [get.caller.admin for get in gets]
    undecided = [at for at, is_admin in enumerate(allowed) if not is_admin]
    at_hand: dict[str, Document | None] = {}
    for rounds_left in reversed(range(_LOOK_UP_ROUNDS + 1)):
        needs: dict[int, str] = {}
        for at in undecided:
            get = gets[at]
            try:
                allowed[at] = get.takes_turn() and grants(get.caller, database, config, get.path, found[at], at_hand)
            except Needed as needed:
                needs[at] = needed.key[0]
        if not (needs and rounds_left):
            break
        wanted = list(set(needs.values()))
        try:
            read = zip(wanted, await snapshot.get_many(wanted), strict=True)
        except FirestoreError:
            break
        at_hand.update((path, each) for path, each in read if not each or len(each.row) <= _DOCUMENT_BYTES)
        undecided = [at for at, path in needs.items() if path in at_hand and not gets[at].is_cancelled]
    return allowed


def _answerable(gets: list[plain.Get], found: list[Document | None]) -> tuple[list[plain.Get], list[Document | None]]:
    """The rest are left to the handler before rules or the recorder hear of them, or they would be counted twice."""
    kept = [at for at, each in enumerate(found) if (len(each.row) <= _DOCUMENT_BYTES if each else gets[at].is_batch)]
    return [gets[at] for at in kept], [found[at] for at in kept]


async def commit(service: Service, commits: list[plain.Commit]) -> None:
    database = service.databases.opened[commits[0].database]
    plain.answer_commits(commits, await service.committer.commit_group(database, commits))
