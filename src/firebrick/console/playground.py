"""Trying a request against rules, as some user.

A guard of its own judges it, with the code that judges apps and against the stored documents. So nothing is written,
billed, counted as coverage or listed among the recent decisions.
"""

import asyncio
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from firebrick.admin import deploys
from firebrick.commits import Committer, Origin
from firebrick.console import typed_writes
from firebrick.console.api import Api
from firebrick.console.editing import parse_object
from firebrick.database import Database, Databases
from firebrick.database.draft import Draft
from firebrick.model import clock, paths, protos
from firebrick.model.caller import OWNER, Caller
from firebrick.model.errors import AlreadyExists, InvalidArgument, NotFound, PermissionDenied
from firebrick.query.parse import parse_query
from firebrick.rules import limits
from firebrick.rules.guard import RulesGuard
from firebrick.rules.stored import StoredRules
from firebrick.rules.syntax import RulesError
from firebrick.server import protojson

_SERVER_TIME = {"__timestamp__": "now"}
_DEPTH_MAX = 64  # no document may be as deep
_MODES: dict[str, typed_writes.Mode] = {"update": "update", "delete": "delete"}
_MUST_EXIST = {"create": False, "update": True}

_Text = Annotated[str, Meta(max_length=limits.SOURCE_BYTES)]


class Trial(Struct):
    method: Literal["get", "list", "create", "set", "update", "delete"]
    path: str  # for a list, the query's parent
    rules: _Text | None = None  # None: those in force
    user: Annotated[str, Meta(max_length=256)] = ""  # a uid, or an account's address; empty if signed out
    claims: str = ""  # JSON, laid over the user's own
    fields: str = "{}"
    query: dict[str, Any] = {}  # a StructuredQuery, as the REST API has it


class Judgement(Struct):
    allowed: bool
    rules: str | None  # the text that the decisions' lines are in
    token: dict[str, Any] | None
    account: Literal["none", "enabled", "disabled"]
    decisions: list[dict[str, Any]] = []  # a query may take several
    looked_up: list[str] = []
    failure: str = ""  # of a write that is allowed, and would fail all the same


class Comparison(Struct):
    before: _Text
    after: _Text


class Playground:
    def __init__(self, databases: Databases, committer: Committer, public_url: str | None) -> None:
        """Only `serve` names its `public_url` in tokens."""
        self._databases = databases
        self._committer = committer
        self._public_url = public_url

    def register(self, api: Api) -> None:
        api.add("POST", "try-rules", Trial, self.judge)
        api.add("POST", "compare-rules", Comparison, _compare)

    async def judge(self, database: Database, trial: Trial) -> Judgement:
        await database.strong_time()
        in_force = self._committer.guard.report(database)
        judgement = Judgement(True, in_force["source"] if trial.rules is None else trial.rules, None, "none")
        if trial.user:
            await self._sign_in(database, trial, judgement)
        if judgement.rules is None:
            judgement.allowed = in_force["open"]
            return judgement

        guard = RulesGuard(production=True)
        guard.meter = lambda _, path: judgement.looked_up.append(path)
        rules = guard.of(database)
        rules.unstored = StoredRules(judgement.rules, "rules", "deploy").encode()
        try:
            await asyncio.to_thread(rules.ruleset, database.config)
        except RulesError as error:
            raise InvalidArgument(f"Line {error.problem.line} of the rules: {error.problem.description}") from None
        try:
            judgement.failure = await self._ask(guard, Caller(claims=judgement.token), database, trial)
        except PermissionDenied:
            judgement.allowed = False
        judgement.decisions = sorted(guard.report(database)["decisions"], key=lambda each: each["allowed"])
        return judgement

    async def _ask(self, guard: RulesGuard, caller: Caller, database: Database, trial: Trial) -> str:
        """Raises PermissionDenied, or returns why the request would fail otherwise."""
        path, snapshot = trial.path.strip("/"), await database.snapshot()
        if trial.method == "get":
            found = await snapshot.get(paths.check_document_path(path))
            await guard.check_get(caller, database, snapshot, [(path, found)])
        elif trial.method == "list":
            protojson.merge(message := protos.StructuredQuery(), trial.query)
            parent = paths.document_name(database.name, path).removesuffix("/")
            await guard.check_list(caller, database, snapshot, parse_query(message, parent, database.config.enterprise))
        else:
            return await self._write(guard, caller, database, trial)
        return ""

    async def _write(self, guard: RulesGuard, caller: Caller, database: Database, trial: Trial) -> str:
        fields = {} if trial.method == "delete" else parse_object(trial.fields)

        async def stage(draft: Draft) -> None:
            timed = _with_time(fields, clock.rfc3339(draft.request_time))
            mutation = typed_writes.mutation_of(database, trial.path, _MODES.get(trial.method, "replace"), timed)
            mutation.exists = _MUST_EXIST.get(trial.method)
            await draft.apply([mutation])

        async def prepare(draft: Draft) -> None:
            await self._committer.prepare(database, Origin.CLIENT, OWNER, stage, draft, is_here=False)
            await guard.check_commit(caller, database, draft)

        try:
            await database.rehearse(prepare)
        except (AlreadyExists, NotFound) as error:
            return str(error)
        return ""

    async def _sign_in(self, database: Database, trial: Trial, judgement: Judgement) -> None:
        """Give the judgement the token that the user would get. Someone without an account has little but a uid."""
        from firebrick.accounts import directory, records, tokens  # their imports are slow

        project, now = paths.parse_database(database.name)[0], records.now()
        accounts = directory.Directory(self._databases, project)
        account = await accounts.find(directory.by_uid(trial.user)) or await accounts.find(
            directory.by_email(trial.user.lower())
        )
        claims: dict[str, Any] = {"sub": trial.user, "user_id": trial.user}
        if account:
            judgement.account = "disabled" if account.disabled else "enabled"
            usual = "password" if account.email else "anonymous" if account.is_anonymous else "custom"
            unused = records.Session(account.identities[0].provider_id if account.identities else usual, now, now)
            session = max(account.sessions.values(), key=lambda each: each.signed_in_at, default=unused)
            claims = tokens.claims_of(account, "playground", session)
        issuer = self._public_url + tokens.issuer_path(project) if self._public_url else tokens.Unsigned(project).issuer
        claims |= {"iss": issuer, "aud": project, "iat": now // 1000, "exp": now // 1000 + tokens.LIFETIME_SECONDS}
        try:
            judgement.token = claims | parse_object(trial.claims.strip() or "{}")
        except InvalidArgument:
            raise InvalidArgument('Give the claims as a JSON object, such as {"role": "editor"}.') from None


def _with_time(fields: dict[str, Any], time: str, depth: int = 0) -> dict[str, Any]:
    """As an SDK's `serverTimestamp()`, which works in maps and not in arrays."""
    if fields == _SERVER_TIME:
        return {"__timestamp__": time}
    maps = {name: value for name, value in fields.items() if isinstance(value, dict) and depth < _DEPTH_MAX}
    return fields | {name: _with_time(value, time, depth + 1) for name, value in maps.items()}


async def _compare(_: Database, texts: Comparison) -> str:
    return await asyncio.to_thread(deploys.difference, texts.before, texts.after, "after")
