"""Enforcing security rules: the `Guard` that every read, query and commit of an end user passes.

Rules see the state that the request sees. A read's look-ups use its snapshot. A commit's go through its draft, so the
sequencer prepares it again, and the rules judge it again, if a looked-up document or the rules change meanwhile.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from firebrick.database import Database, Snapshot, mutations
from firebrick.database.config import Config
from firebrick.database.draft import Draft, Staged
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.model import clock, paths
from firebrick.model.documents import Document
from firebrick.model.errors import PermissionDenied, excerpt
from firebrick.query import Query
from firebrick.rules import proof
from firebrick.rules.decisions import DecisionLog, Verdict, describe
from firebrick.rules.evaluation import Needed, Operation, Request
from firebrick.rules.stored import SECTION, StoredRules
from firebrick.rules.values import Value
from firebrick.service.api import Caller

if TYPE_CHECKING:
    from firebrick.rules.ruleset import Ruleset

DENIED = "Missing or insufficient permissions."

_PAST = 2 * clock.SECOND  # a strong snapshot is never this old, so an older one is a time that the caller chose
_NO_RULES = Verdict(False, (), ("this database has no rules",))

logger = logging.getLogger(__name__)


class _State:
    """What this server keeps for one database."""

    def __init__(self, database: Database, production: bool) -> None:
        self.database = database
        self.root = f"databases/{paths.parse_database(database.name)[1]}/documents/"
        self.decisions = DecisionLog()
        self.load_error: str | None = None
        self._production = production
        self._compiled: dict[bytes | None, Ruleset | None] = {}

    def ruleset(self, config: Config) -> "Ruleset | None":
        section = config.sections.get(SECTION)
        if section not in self._compiled:
            from firebrick.rules.ruleset import Ruleset  # lark is slow to import

            if len(self._compiled) > 1:  # two are in use while a change of rules is being committed
                del self._compiled[next(iter(self._compiled))]
            rules = StoredRules.of(config)
            if rules and self._production and rules.origin == "endpoint":
                rules = None
            self._compiled[section] = Ruleset(rules.source) if rules else None
        return self._compiled[section]


class RulesGuard:
    """In production, a database without rules is closed and a denial says nothing. In `dev` it is the other way."""

    def __init__(self, production: bool) -> None:
        self._production = production
        self._states: dict[str, _State] = {}
        self.meter: Callable[[Database, str], None] | None = None
        """Is told the path of each document that rules look up."""

    def state(self, database: Database) -> _State:
        if database.name not in self._states:
            self._states[database.name] = _State(database, self._production)
        return self._states[database.name]

    def is_open(self, config: Config) -> bool:
        return not self._production and SECTION not in config.sections

    def check_admin(self, caller: Caller, database: Database, what: str) -> None:
        if not self.is_open(database.config):
            raise PermissionDenied(DENIED if self._production else f"{DENIED} {what} takes server credentials.")

    async def check_get(
        self, caller: Caller, database: Database, snapshot: Snapshot, found: Sequence[tuple[str, Document | None]]
    ) -> Request:
        state = self.state(database)
        request = self._request(state, caller, clock.now())
        if snapshot.time < request.time - _PAST:
            # Access that has been taken away must not be regained by reading at an earlier time.
            present = await database.snapshot()
            current = await present.get_many([path for path, _ in found])
            latest = [(path, new or old) for (path, old), new in zip(found, current, strict=True)]
            again = structs.replace(request, documents={})
            await self._judge(state, present, _gets(again, latest))
        await self._judge(state, snapshot, _gets(request, found))
        return request

    async def check_list(self, caller: Caller, database: Database, snapshot: Snapshot, query: Query) -> Request:
        state = self.state(database)
        request = self._request(state, caller, clock.now())
        if snapshot.time < request.time - _PAST:
            again = structs.replace(request, documents={})
            await self._judge(state, await database.snapshot(), proof.operations(again, query))
        await self._judge(state, snapshot, proof.operations(request, query))
        return request

    async def check_commit(self, caller: Caller, database: Database, draft: Draft, writes: Sequence[Mutation]) -> None:
        state = self.state(database)
        await self._judge(state, draft, _writes(self._request(state, caller, draft.request_time), draft, writes))

    def report(self, database: Database) -> dict[str, Any]:
        """A database's rules and this server's recent decisions, as plain data for the console."""
        state = self.state(database)
        ruleset = state.ruleset(database.config)
        return {
            "source": ruleset and ruleset.source.text,
            "file": ruleset and ruleset.source.name,
            "open": self.is_open(database.config),
            "error": state.load_error,
            "warnings": [vars(warning) for warning in ruleset.warnings] if ruleset else [],
            "decisions": state.decisions.report(),
        }

    def _request(self, state: _State, caller: Caller, time: int) -> Request:
        claims = caller.claims
        auth = None if claims is None else {"uid": claims.get("sub") or claims.get("user_id"), "token": claims}
        return Request(state.root, auth, time, None if self._production else _log_value)

    async def _judge(self, state: _State, view: Snapshot | Draft, operations: Iterable[Operation]) -> None:
        ruleset = state.ruleset(view.config)
        if ruleset is None and not self._production:
            return
        pacer = None
        for op in operations:
            while True:
                try:
                    verdict = ruleset.decide(op) if ruleset else _NO_RULES
                    break
                except Needed as needed:
                    path, after = needed.key
                    read = view.get_after if after and isinstance(view, Draft) else view.get
                    op.request.documents[needed.key] = await read(path)
                    op.restart()
                    if self.meter:
                        self.meter(state.database, path)
            state.decisions.add(op, verdict)
            if not verdict.allowed:
                raise PermissionDenied(DENIED if self._production else _explanation(op, verdict))
            if pacer is None:
                pacer = Pacer()
            elif pacer.due():
                await pacer.rest()


def _explanation(op: Operation, verdict: Verdict) -> str:
    who = f"user {excerpt(str(op.request.auth['uid']), 60)}" if op.request.auth else "a signed-out user"
    return f"{DENIED} Rules deny '{op.method}' of {excerpt(describe(op.segments, op.gap))} to {who}: {verdict}"


def _log_value(value: Value) -> None:
    logger.info("debug() in rules: %.2000r", value)


def _gets(request: Request, found: Iterable[tuple[str, Document | None]]) -> list[Operation]:
    return [Operation(request, "get", (request.root + path).split("/"), document) for path, document in found]


def _writes(request: Request, draft: Draft, writes: Sequence[Mutation]) -> Iterator[Operation]:
    """One operation for each document, from how it is to how the whole commit leaves it."""
    judged, read = set(), set()
    for write in writes:
        path = write.path
        staged, segments = draft.staged[path], (request.root + path).split("/")
        # The results of transforms on a document that is then deleted would pass no rule that sees them.
        if (write.kind == "verify" or (write.transforms and staged.old and not staged.new)) and path not in read:
            read.add(path)
            yield Operation(request, "get", segments, staged.old)
        if write.kind != "verify" and path not in judged:
            judged.add(path)
            yield _write(request, segments, staged, write)


def _write(request: Request, segments: list[str], staged: Staged, first: Mutation) -> Operation:
    """A write whose precondition fails is judged as what it was meant to be.

    So the caller learns of the failure only if such a write is allowed, and learns nothing of the stored fields.
    """
    if staged.new is None:
        return Operation(request, "delete", segments, staged.old)
    if staged.old is None:
        meant_to_update = first.exists or first.update_time
        return Operation(request, "update" if meant_to_update else "create", segments, None, staged.new)
    if first.exists is False and first.kind == "update":
        body = mutations.merge(first, None, request.time)[0].SerializeToString()
        return Operation(request, "create", segments, None, Document(Document.build(body, 0, 0, 0), staged.path))
    return Operation(request, "update", segments, staged.old, staged.new)
