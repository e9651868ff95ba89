"""Enforcing security rules: the guard that every read, query and commit of an end user passes.

Rules see the state that the request sees. A read's look-ups use its snapshot. A commit's go through its draft, so the
sequencer prepares it again, and the rules judge it again, if a looked-up document or the rules change meanwhile.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from firebrick.database import Database, Snapshot, mutations
from firebrick.database.changeset import Changeset
from firebrick.database.config import Config
from firebrick.database.draft import Draft
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.database.staged import Staged
from firebrick.model import clock, paths
from firebrick.model.caller import Caller
from firebrick.model.documents import Document
from firebrick.model.errors import PermissionDenied, excerpt
from firebrick.query import Query
from firebrick.rules import choice, proof
from firebrick.rules.decisions import DecisionLog, Verdict, describe
from firebrick.rules.evaluation import Needed, Operation, Request
from firebrick.rules.stored import StoredRules
from firebrick.rules.values import Value

if TYPE_CHECKING:
    from firebrick.rules.ruleset import Ruleset

DENIED = "Missing or insufficient permissions."

_NO_RULES = Verdict(False, (), ("this database has no rules",))
_NO_GROUNDS = Request("", None, 0)  # of a precedent, which rests on neither look-ups nor the time

logger = logging.getLogger(__name__)


class DatabaseRules:
    """One database's rules, as this server applies them."""

    def __init__(self, database_name: str, production: bool) -> None:
        self.decisions = DecisionLog()
        self._root = f"databases/{paths.parse_database(database_name)[1]}/documents/"
        self._production = production
        self._debug = None if production else _log_value
        self._compiled: dict[bytes | None, Ruleset | None] = {}
        self.unstored: bytes | None = None  # from a changed file

    def ruleset(self, config: Config) -> "Ruleset | None":
        section = choice.in_force(config, self.unstored)
        try:
            return self._compiled[section]
        except KeyError:
            if len(self._compiled) > 1:  # two are in use while a change of rules is being committed
                del self._compiled[next(iter(self._compiled))]
        return self._compiled.setdefault(section, self._compile(StoredRules.decode(section) if section else None))

    def _compile(self, rules: StoredRules | None) -> "Ruleset | None":
        if rules is None or not choice.trusted(rules, self._production):
            return None
        from firebrick.rules.ruleset import Ruleset  # lark is slow to import

        return Ruleset(rules.source)

    def request(self, caller: Caller, time: int) -> Request:
        claims = caller.claims
        auth = None if claims is None else {"uid": claims.get("sub") or claims.get("user_id"), "token": claims}
        return Request(self._root, auth, time, self._debug)

    def has_precedent(self, config: Config, caller: Caller, path: str, document: Document | None) -> bool:
        """Whether an earlier grant holds for this `get` too."""
        ruleset = self.ruleset(config)
        if precedent := ruleset and ruleset.precedent(caller.claims, path, document):
            self.decisions.add(clock.now(), "get", path, 0, precedent.uid, precedent.verdict)
        return bool(precedent)

    def grants(self, config: Config, operations: Iterable[Operation]) -> bool:
        """Whether all are allowed. If not, or if it raises `Needed`, nothing is logged: they will be judged again."""
        ruleset, judged = self.ruleset(config), []
        for op in operations:
            if not (ruleset and (verdict := ruleset.decide(op)).allowed):
                return False
            judged.append((op, verdict))
        for op, verdict in judged:
            self.enforce(op, verdict)
        return True

    def enforce(self, op: Operation, verdict: Verdict) -> None:
        auth = op.request.auth
        self.decisions.add(op.request.time, op.method, op.path, op.gap, auth and auth["uid"], verdict)
        if not verdict.allowed:
            raise PermissionDenied(DENIED if self._production else _explanation(op, verdict))


class RulesGuard:
    """In production, a database without rules is closed and a denial says nothing. In `dev` it is the other way.

    Each check raises PermissionDenied, and is made only for callers who are not admins. That of a read returns the
    `Request`, which tells what the grant rested on.
    """

    def __init__(self, production: bool, users_read_past: bool = False) -> None:
        self._production = production
        self._users_read_past = users_read_past
        self._databases: dict[str, DatabaseRules] = {}
        self.load_errors: dict[str, str] = {}
        """Why a database's file was last refused, by the database's name."""
        self.meter: Callable[[Database, str], None] | None = None
        """Is told the path of each document that rules look up."""

    def of(self, database: Database) -> DatabaseRules:
        try:
            return self._databases[database.name]
        except KeyError:
            return self._databases.setdefault(database.name, DatabaseRules(database.name, self._production))

    def is_open(self, config: Config) -> bool:
        """Whether there are no rules to check, so that everyone may do everything."""
        return choice.is_open(config, self._production)

    def allows_past(self, config: Config) -> bool:
        return self._users_read_past or self.is_open(config)

    def check_admin(self, database: Database, what: str) -> None:
        """Before something that no rule can allow, such as listing collections."""
        if not self.is_open(database.config):
            raise PermissionDenied(DENIED if self._production else f"{DENIED} {what} takes server credentials.")

    def grants_get(
        self,
        caller: Caller,
        database: Database,
        config: Config,
        path: str,
        found: Document | None,
        at_hand: dict[str, Document | None],
    ) -> bool:
        """Whether `check_get` would pass. False means only that it has to be asked.

        Raises `Needed` if rules look up a document that is not at hand.
        """
        rules = self.of(database)
        if rules.has_precedent(config, caller, path, found) or self.is_open(config):
            return True
        request = rules.request(caller, clock.now())
        request.at_hand = at_hand
        if not rules.grants(config, [Operation(request, "get", path, found)]):
            return False
        if self.meter:
            for looked_up, _ in request.documents:
                self.meter(database, looked_up)
        return True

    def grants_commit(self, caller: Caller, database: Database, changes: Changeset) -> bool:
        """Whether `check_commit` would pass without reading anything."""
        rules = self.of(database)
        operations = _writes(rules.request(caller, changes.request_time), changes)
        try:
            return self.is_open(changes.config) or rules.grants(changes.config, operations)
        except Needed:
            return False

    async def check_get(
        self,
        caller: Caller,
        database: Database,
        snapshot: Snapshot,
        found: Sequence[tuple[str, Document | None]],
        earlier: Request | None = None,
    ) -> Request:
        """Before these documents, or their absence, are revealed. A read in parts passes on the last one's result."""
        rules = self.of(database)
        now = clock.now()
        if snapshot.is_past:
            await self._check_present(rules.request(caller, now), database, found)
        if len(found) == 1 and earlier is None and rules.has_precedent(snapshot.config, caller, *found[0]):
            return _NO_GROUNDS
        request = rules.request(caller, now)
        if earlier:
            request.documents.update(earlier.documents)
        await self._check(database, snapshot, [Operation(request, "get", path, document) for path, document in found])
        return request

    async def _check_present(
        self, request: Request, database: Database, found: Sequence[tuple[str, Document | None]]
    ) -> None:
        """Access that has been taken away must not be regained by reading at an earlier time."""
        present = await database.snapshot()
        current = await present.get_many([path for path, _ in found])
        latest = (Operation(request, "get", path, new or old) for (path, old), new in zip(found, current, strict=True))
        await self._check(database, present, latest)

    async def check_list(self, caller: Caller, database: Database, snapshot: Snapshot, query: Query) -> Request:
        rules = self.of(database)
        request = rules.request(caller, clock.now())
        if snapshot.is_past:
            present = await database.snapshot()
            await self._check(database, present, proof.operations(rules.request(caller, request.time), query))
        await self._check(database, snapshot, proof.operations(request, query))
        return request

    async def check_commit(self, caller: Caller, database: Database, draft: Draft) -> None:
        """When the writes are staged, and before a failed precondition is revealed."""
        request = self.of(database).request(caller, draft.request_time)
        await self._check(database, draft, _writes(request, draft))

    async def _check(self, database: Database, view: Snapshot | Draft, operations: Iterable[Operation]) -> None:
        if self.is_open(view.config):
            return
        rules, pacer = self.of(database), Pacer()
        ruleset = rules.ruleset(view.config)
        for op in operations:
            verdict = await self._decide(database, view, ruleset, op) if ruleset else _NO_RULES
            if ruleset and not verdict.allowed and op.is_named:
                # As on hosted Firestore, a document that a query names by its id is judged as it is stored.
                op.request.named += (op.path,)
                op = Operation(op.request, "list", op.path, await view.get(op.path), query=op.query)
                verdict = await self._decide(database, view, ruleset, op)
            rules.enforce(op, verdict)
            if pacer.due():
                await pacer.rest()

    async def _decide(self, database: Database, view: Snapshot | Draft, ruleset: "Ruleset", op: Operation) -> Verdict:
        while True:
            try:
                return ruleset.decide(op)
            except Needed as needed:
                path, after = key = needed.key
            op.request.documents[key] = await (view.get_after if after and isinstance(view, Draft) else view.get)(path)
            op.restart()
            if self.meter:
                self.meter(database, path)

    def report(self, database: Database) -> dict[str, Any]:
        """A database's rules and this server's recent decisions, as plain data for the console."""
        rules = self.of(database)
        ruleset = rules.ruleset(database.config)
        return {
            "source": ruleset and ruleset.source.text,
            "file": ruleset and ruleset.source.name,
            "open": self.is_open(database.config),
            "error": self.load_errors.get(database.name),
            "warnings": [vars(warning) for warning in ruleset.warnings] if ruleset else [],
            **rules.decisions.report(ruleset.source.text if ruleset else ""),
        }


def _explanation(op: Operation, verdict: Verdict) -> str:
    who = f"user {excerpt(str(op.request.auth['uid']), 60)}" if op.request.auth else "a signed-out user"
    return f"{DENIED} Rules deny '{op.method}' of {excerpt(describe(op.path, op.gap))} to {who}: {verdict}"


def _log_value(value: Value) -> None:
    logger.info("debug() in rules: %.2000r", value)


def _writes(request: Request, draft: Changeset) -> Iterator[Operation]:
    """One operation for each document, from how it is to how the whole commit leaves it."""
    judged, read = set(), set()
    for write in draft.writes:
        path = write.path
        staged = draft.staged[path]
        # The results of transforms on a document that is then deleted would pass no rule that sees them.
        if (write.kind == "verify" or (write.transforms and staged.old and not staged.new)) and path not in read:
            read.add(path)
            yield Operation(request, "get", path, staged.old)
        if write.kind != "verify" and path not in judged:
            judged.add(path)
            yield _write(request, staged, write)


def _write(request: Request, staged: Staged, first: Mutation) -> Operation:
    """A write whose precondition fails is judged as what it was meant to be.

    So the caller learns of the failure only if such a write is allowed, and learns nothing of the stored fields.
    """
    if staged.new is None:
        return Operation(request, "delete", staged.path, staged.old)
    if staged.old is None:
        meant_to_update = first.exists or first.update_time
        return Operation(request, "update" if meant_to_update else "create", staged.path, None, staged.new)
    if first.exists is False and first.kind == "update":
        body = mutations.merge(first, None, request.time)[0].SerializeToString()
        return Operation(request, "create", staged.path, None, Document(Document.build(body, 0, 0, 0), staged.path))
    return Operation(request, "update", staged.path, staged.old, staged.new)
