"""Deploying rules and indexes: checking them, saying what would change, and changing it all in one commit.

A dry run is the same commit, rehearsed. Whatever a deploy would take away has to be named in it, as a dry run listed
it, so that nothing unseen is dropped.
"""

import asyncio
import difflib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, msgpack

from firebrick.admin import index_report
from firebrick.database import Database, index_changes, index_file
from firebrick.database.config import Config
from firebrick.database.draft import Draft
from firebrick.database.index_changes import Declared
from firebrick.model.errors import Aborted, InvalidArgument, SetupError
from firebrick.rules import choice, history
from firebrick.rules.history import Cause
from firebrick.rules.stored import SECTION, StoredRules
from firebrick.rules.syntax import Problem, RulesError, Source

CALL = "deploy"

Message = Annotated[str, Meta(max_length=500)]


class File(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(max_length=500)]
    content: str

    @property
    def source(self) -> Source:
        return Source(self.content.removeprefix("\ufeff"), self.name)


class Deploy(Struct, rename="camel", forbid_unknown_fields=True):
    rules: File | None = None
    indexes: File | None = None
    message: Message = ""
    dry_run: bool = False
    removals: list[str] = []  # those of a dry run, once someone has agreed to them
    base_version: int | None = None  # the rules that were edited; the deploy is refused if others have followed


class Issue(Struct):
    line: int
    column: int
    description: str
    severity: Literal["ERROR", "WARNING"]

    def as_googles(self) -> dict[str, Any]:
        position = {"line": self.line, "column": self.column}
        return {"severity": self.severity, "description": self.description, "sourcePosition": position}


class Outcome(Struct, rename="camel"):
    version: int = 0  # of the rules that are in force afterwards; after a dry run, of those that still are
    diff: str = ""  # of the rules, in unified form
    warnings: list[Issue] = []
    additions: list[str] = []  # to the indexes, in words
    removals: list[str] = []


class Build(Struct):
    name: str
    done: int = 0
    total: int | None = None
    failure: str = ""


class _Checked(Struct):
    rules: StoredRules | None
    indexes: Declared | None
    cause: Cause
    removals: list[str]
    base_version: int | None


async def issues_in(source: Source, production: bool) -> list[Issue]:
    """The first mistake, or else the warnings."""
    from firebrick.rules.ruleset import Ruleset  # lark is slow to import

    def issue(problem: Problem, severity: Literal["ERROR", "WARNING"]) -> Issue:
        return Issue(problem.line, problem.column, problem.description, severity)

    try:
        ruleset = await asyncio.to_thread(Ruleset, source)
        if not production:
            ruleset.check_deployable()
    except RulesError as error:
        return [issue(error.problem, "ERROR")]
    return [issue(warning, "WARNING") for warning in ruleset.warnings]


def mistake_among(issues: list[Issue], source: Source) -> str | None:
    errors = (issue for issue in issues if issue.severity == "ERROR")
    return next((f"{source.name}:{error.line}:{error.column}: {error.description}" for error in errors), None)


async def check_rules(source: Source, production: bool) -> list[Issue]:
    """Raises InvalidArgument for a mistake, and returns the warnings."""
    issues = await issues_in(source, production)
    if mistake := mistake_among(issues, source):
        raise InvalidArgument(mistake)
    return issues


async def deploy(database: Database, request: Deploy, cause: Cause, production: bool) -> Outcome:
    """From any server."""
    checked, warnings = _Checked(None, None, cause, request.removals, request.base_version), []
    if request.rules:
        source = request.rules.source
        warnings = await check_rules(source, production)
        checked.rules = StoredRules(source.text, source.name, "deploy", of_dev=not production)
    if file := request.indexes:
        try:
            checked.indexes = await asyncio.to_thread(index_file.parse, file.content.encode(), file.name)
        except SetupError as error:
            raise InvalidArgument(str(error)) from None
    if request.dry_run:
        outcome, before = await _carry_out(database, checked, is_trial=True)
    else:
        answer = await database.call(CALL, msgpack.encode(checked))
        outcome, before = msgpack.decode(answer, type=tuple[Outcome, str])
    if checked.rules:
        outcome.diff = await asyncio.to_thread(difference, before, checked.rules.text, checked.rules.name)
    outcome.warnings = warnings
    return outcome


async def handle(database: Database, request: bytes) -> bytes:
    """On the server that sequences the database."""
    return msgpack.encode(await _carry_out(database, msgpack.decode(request, type=_Checked), is_trial=False))


async def _carry_out(database: Database, wanted: _Checked, is_trial: bool) -> tuple[Outcome, str]:
    """Also returns the text of the rules that were in force."""
    outcome, before = Outcome(), ""

    def change(config: Config, time: int) -> Config:
        if wanted.rules:
            config = config.with_section(SECTION, choice.deployed(config, wanted.rules).encode())
        return index_changes.deployed(config, wanted.indexes, time) if wanted.indexes else config

    async def prepare(draft: Draft) -> None:
        nonlocal before
        config = draft.config
        config.check_ready(database.name)
        stored = StoredRules.of(config)
        before = stored.text if stored and choice.trusted(stored, not (wanted.rules and wanted.rules.of_dev)) else ""
        outcome.version = await history.add_current(draft)
        if wanted.base_version not in (None, outcome.version):
            raise Aborted(f"The rules have changed meanwhile, to version {outcome.version}. Nothing was done.")
        if wanted.indexes:
            outcome.additions, outcome.removals = index_changes.of_deploy(config, wanted.indexes)
        is_changed = change(config, draft.request_time) != config  # it raises if there would be too many indexes
        if is_trial:
            return
        if unseen := [removal for removal in outcome.removals if removal not in wanted.removals]:
            raise Aborted(f"Nothing was done, since nobody has agreed to: {'; '.join(unseen)}.")
        outcome.version = await history.add(draft, wanted.rules, wanted.cause)
        draft.reconfigure = change if is_changed else None

    await (database.rehearse if is_trial else database.transact)(prepare)
    return outcome, before


def difference(before: str, after: str, name: str) -> str:
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), "in force", name, lineterm="")
    return "\n".join(lines)


async def builds(database: Database) -> list[Build]:
    """The declared indexes that are not ready yet, or never will be."""
    await database.strong_time()
    config, found = database.config, []
    for index, origin in index_report.with_origins(config):
        if origin != "auto" and not index_report.is_ready(database, index):
            done, total = (0, None) if index.failure else await index_report.progress(database, index)
            found.append(Build(index_changes.index_name(index.spec), done, total, index.failure))
    reindexed = [collection_id for collection_id, reindex in config.reindexes.items() if not reindex.done]
    return found + [Build(f"single-field indexes of {collection_id}") for collection_id in reindexed]
