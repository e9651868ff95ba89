"""Beginning and ending transactions, and choosing the snapshot that a read request asks for."""

from collections.abc import Collection

from firebrick.database import Database, Snapshot, transactions
from firebrick.database.locks import RangeLock
from firebrick.database.transactions import Transaction
from firebrick.model import clock, wire
from firebrick.model.errors import InvalidArgument, PermissionDenied, ResourceExhausted
from firebrick.model.protos import Message
from firebrick.service.api import Caller, Service

_OPTIMISTIC, _PESSIMISTIC = 1, 2


async def begin_transaction(service: Service, caller: Caller, request: Message) -> bytes:
    database = await service.open(caller, request.database)
    return wire.field(1, await begin(service, caller, database, request.options, read_write_by_default=True))


async def rollback(service: Service, caller: Caller, request: Message) -> bytes:
    """Ending a transaction twice is no error: SDKs roll back after a failed commit."""
    database = await service.open(caller, request.database)
    transactions.check_id(request.transaction, database.layout.prefix)
    if transactions.is_read_write(request.transaction):
        database.leader().transactions.rollback(request.transaction)
    return b""


async def begin(
    service: Service, caller: Caller, database: Database, options: Message, read_write_by_default: bool
) -> bytes:
    """The id of a new transaction with these `TransactionOptions`."""
    mode = options.WhichOneof("mode")
    if mode == "read_only" or (mode is None and not read_write_by_default):
        given = options.read_only.HasField("read_time")
        snapshot = await database.snapshot(parse_read_time(options.read_only.read_time) if given else None)
        return transactions.read_only_id(database.layout.prefix, snapshot.time)
    if caller.read_only:
        raise PermissionDenied("A read-only key cannot begin a read-write transaction.")
    concurrency = options.read_write.concurrency_mode
    if concurrency != _OPTIMISTIC:  # locks would let any user hold up everyone else
        service.require_admin(caller, database, "A transaction that takes locks")
    table = database.leader().transactions
    if len(table.open) >= database.options.max_transactions:
        raise ResourceExhausted(f"This database already has {len(table.open)} open transactions.")
    optimistic = concurrency == _OPTIMISTIC or (concurrency != _PESSIMISTIC and database.config.optimistic)
    return table.begin(optimistic, options.read_write.retry_transaction).id


def parse_read_time(timestamp: Message) -> int:
    if timestamp.nanos % 1000 or not 0 <= timestamp.nanos < 1_000_000_000 or timestamp.seconds < 0:
        raise InvalidArgument("A read time must be after 1970 and a whole number of microseconds.")
    return clock.from_proto(timestamp)


class Reading:
    """The `consistency_selector` of a read request.

    Use it in a `with` block: if the request began a transaction and fails before `announce` has handed the id to the
    client, the transaction is rolled back.
    """

    __slots__ = ("_database", "_read_time", "_unannounced", "transaction")

    def __init__(self, database: Database) -> None:
        self.transaction: Transaction | None = None  # if it is read-write
        self._database = database
        self._read_time: int | None = None
        self._unannounced = b""

    @staticmethod
    async def of(service: Service, caller: Caller, database: Database, request: Message) -> "Reading":
        reading = Reading(database)
        selector = request.WhichOneof("consistency_selector")
        if selector == "read_time":
            reading._read_time = parse_read_time(request.read_time)
        elif selector == "new_transaction":
            reading._unannounced = await begin(service, caller, database, request.new_transaction, False)
            reading._join(reading._unannounced)
        elif selector == "transaction":
            reading._join(request.transaction)
        return reading

    def _join(self, transaction_id: bytes) -> None:
        if transactions.is_read_write(transaction_id):
            self.transaction = self._database.leader().transactions.get(transaction_id)
        else:
            self._read_time = transactions.read_time_of(transaction_id, self._database.layout.prefix)

    async def snapshot(self, paths: Collection[str] = (), lock: RangeLock | None = None) -> Snapshot:
        """In a read-write transaction, this first locks what is to be read."""
        if self.transaction is None:
            return await self._database.snapshot(self._read_time)
        return await self._database.locked_snapshot(self.transaction, paths, lock)

    def announce(self, field_number: int) -> list[bytes]:
        """A response with only the id of the transaction that this request began, if that is still to be sent."""
        announcement, self._unannounced = self._unannounced, b""
        return [wire.field(field_number, announcement)] if announcement else []

    def __enter__(self) -> "Reading":
        return self

    def __exit__(self, *failure: object) -> None:
        # Whether a later commit aborted would tell the caller about changes to what it was refused.
        refused = self.transaction.id if self.transaction and failure[0] is PermissionDenied else b""
        if (ended := refused or self._unannounced) and self._database.sequencer:
            self._database.sequencer.transactions.rollback(ended)
