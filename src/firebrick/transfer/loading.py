"""Carrying out the `commands` of an import or a restore."""

import asyncio
import functools
from collections.abc import Sequence

import msgspec
from google.protobuf.message import DecodeError

from firebrick.commits import Committer, Origin
from firebrick.database import Database, admin_record, mutations, provenance, scans
from firebrick.database.bulk import COMMIT_BYTES, batches, commit_all
from firebrick.database.config import Config
from firebrick.database.draft import Draft
from firebrick.database.mutations import Mutation
from firebrick.model import admission, clock, protos
from firebrick.model.errors import FailedPrecondition, InvalidArgument, excerpt
from firebrick.transfer import lifecycle
from firebrick.transfer.commands import HOLD_SECONDS, Begin, Command, Description, Finish, Hold, Load

_COMMIT_DOCUMENTS = 2000
_COMMITS_IN_FLIGHT = 2  # so that the event loop and the disk each have one


async def handle(committer: Committer, database: Database, request: bytes) -> bytes:
    try:
        command: Command = msgspec.msgpack.Decoder(Command).decode(request)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgument(f"This is not a transfer command: {error}") from None
    match command:
        case Load():
            await _load(committer, database, command)
        case Begin():
            await _begin(database, command)
        case Finish(token):
            for duty in database.duties.on_redefine:
                await duty(database)
            await database.configure(lambda config, _: lifecycle.finished(database.name, config, token))
        case Hold(token, time):
            _hold(database, token, time)
    config = database.config
    description = Description(config.enterprise, await _is_occupied(database), admin_record.read(config).protected)
    return msgspec.msgpack.encode(description)


async def _is_occupied(database: Database) -> bool:
    return database.config.state == "ready" and await scans.has_documents(database)


def _hold(database: Database, token: str, time: int | None) -> None:
    oldest = min(database.holds.values(), default=database.closed)  # a cascade under way needs its owner's History
    for lease in [key for key in database.holds if isinstance(key, tuple) and key[0] == token]:
        del database.holds[lease]
    if time is not None:
        lease = (token, clock.now())
        database.holds[lease] = min(time, oldest)
        asyncio.get_running_loop().call_later(HOLD_SECONDS, database.holds.pop, lease, None)


async def _load(committer: Committer, database: Database, load: Load) -> None:
    transact = functools.partial(committer.rehearse if load.rehearse else committer.transact, database, Origin.IMPORT)
    keep_times = bool(load.token)
    slots = asyncio.Semaphore(_COMMITS_IN_FLIGHT)

    async def prepare(draft: Draft, part: Sequence[Mutation]) -> None:
        if not load.rehearse:
            lifecycle.check_turn(database.name, draft.config, load.token)
        await draft.apply(part)

    async def write(documents: list[bytes]) -> None:
        async with slots:
            enterprise = database.config.enterprise
            parsed = [parse(document, database.name, enterprise, keep_times) for document in documents]
            await commit_all(transact, prepare, parsed)

    parts = batches(load.documents, COMMIT_BYTES, _COMMIT_DOCUMENTS)
    for outcome in await asyncio.gather(*map(write, parts), return_exceptions=True):
        if outcome:
            raise outcome


def parse(document: bytes, database: str, enterprise: bool, keep_times: bool) -> Mutation:
    if not keep_times and (ordinary := mutations.parse_ordinary(document, database)):
        return ordinary
    try:
        message = protos.Document.FromString(document)
    except DecodeError:
        raise InvalidArgument("A document is not a valid protobuf message.") from None
    times = None
    if keep_times and message.HasField("update_time"):
        times = clock.from_proto(message.create_time), clock.from_proto(message.update_time)
        if not 0 < times[0] <= times[1] < 2**58:
            raise InvalidArgument(f"The times of {excerpt(message.name)} are impossible.")
    message.ClearField("create_time")
    message.ClearField("update_time")
    admission.convert_integer_vectors(message, document)
    mutation = mutations.parse_update(message, database, enterprise)
    mutation.times = times
    return mutation


async def _begin(database: Database, begin: Begin) -> None:
    if begin.definition:
        lifecycle.check_definition(begin.definition)

    occupied = False

    def begun(config: Config, time: int) -> Config:
        emptied = lifecycle.restoring(config, begin.token).emptied(time, (begin.definition or config).edition)
        is_new = not occupied and lifecycle.is_unused(config, begin.token)
        if not begin.definition:
            return emptied
        copy = provenance.restored(database.name, emptied, begin.definition, time)
        return lifecycle.taking_on(begin.definition, copy, time, is_new)

    async def prepare(draft: Draft) -> None:
        nonlocal occupied
        if occupied := await _is_surely_occupied(database):
            if not begin.replace:
                raise FailedPrecondition(f"The database {excerpt(database.name)} already has documents.")
            admin_record.check_unprotected(database.name, draft.config)
        begun(draft.config, draft.request_time)  # it may refuse now, but not once it is sequenced
        draft.reconfigure = begun

    await database.transact(prepare)


async def _is_surely_occupied(database: Database) -> bool:
    """Counting commits that are on their way, so that a clear which is sequenced next cannot drop one unasked."""
    leader = database.leader()
    while True:
        was_idle, last = leader.is_idle, leader.last_commit
        if await _is_occupied(database):
            return True
        if was_idle and leader.is_idle and leader.last_commit == last:
            return False
        await leader.flush()
