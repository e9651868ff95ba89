"""ExecutePipeline: locks, rules, transactions and responses around the pipeline engine."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from time import perf_counter

from google.protobuf import any_pb2, wrappers_pb2

from firebrick.commits import Writes
from firebrick.database import Database, Snapshot
from firebrick.database.committed import Committed
from firebrick.database.locks import RangeLock
from firebrick.model import clock, codec, paths, protos, wire
from firebrick.model.caller import Caller
from firebrick.model.documents import Document
from firebrick.model.errors import Code, DeadlineExceeded, InvalidArgument, PermissionDenied, ResourceExhausted
from firebrick.model.protos import Message
from firebrick.pipeline import bounds, explain, rendering
from firebrick.pipeline.budget import Budget
from firebrick.pipeline.pages import Frame
from firebrick.pipeline.reader import Reader
from firebrick.pipeline.request import Pipeline
from firebrick.pipeline.sources import Lookup, Scan, Subcollection
from firebrick.pipeline.writes import Write
from firebrick.query import Execution, Query
from firebrick.service.api import Service
from firebrick.service.transactions import Reading
from firebrick.sharing import waiting

_TRANSACTION, _RESULTS, _EXECUTION_TIME, _EXPLAIN_STATS = 1, 2, 3, 4  # fields of the response


async def execute_pipeline(
    service: Service, caller: Caller, request: Message, seconds: float, memory_bytes: int
) -> AsyncGenerator[list[bytes], None]:
    database = await service.open(caller, request.database)
    try:
        with waiting.holding() as hold:
            budget = Budget(seconds, memory_bytes, hold)
            pipeline = await Pipeline.parse(request.structured_pipeline, database, clock.now(), budget)
            call = _Call(service, caller, database, request, pipeline, budget)
            with await Reading.of(service, caller, database, request) as reading:
                async with aclosing(call.responses(reading)) as batches:
                    async for batch in batches:
                        yield batch
    except RecursionError:
        raise InvalidArgument("The pipeline, or a value that it builds, is nested too deeply.") from None


class _Call:
    def __init__(
        self, service: Service, caller: Caller, database: Database, request: Message, pipeline: Pipeline, budget: Budget
    ) -> None:
        self.service = service
        self.caller = caller
        self.database = database
        self._budget = budget
        self._commits: bool = request.auto_commit_transaction
        self._pipeline = pipeline
        self._operators = pipeline.operators
        self._check(request.WhichOneof("consistency_selector"))

    def _check(self, selector: str | None) -> None:
        """Refuse what this caller or this kind of read cannot do, whatever the data."""
        service, caller, write = self.service, self.caller, self._pipeline.write
        if write:
            if caller.read_only:
                raise PermissionDenied(f"A read-only key cannot run a pipeline that ends with {write.kind!r}.")
            service.require_admin(caller, self.database, f"A pipeline that ends with {write.kind!r}")
            if selector and not self._commits:
                raise InvalidArgument(
                    f"The stage {write.kind!r} cannot run at a read time, nor in a transaction without "
                    "auto_commit_transaction."
                )
        if self._pipeline.mode != "execute":  # its counts tell of documents that rules hide
            service.require_admin(caller, self.database, "Explaining a pipeline")
        if not any(isinstance(operator, Scan | Lookup) for operator in self._operators):
            service.require_admin(caller, self.database, "A pipeline that reads no documents")

    async def responses(self, reading: Reading) -> AsyncGenerator[list[bytes], None]:
        """SDKs silently send a request again if it fails in certain ways before its first response. So an empty one
        goes before the first write, which must not be repeated, and before the news that a limit was reached.
        """
        pipeline = self._pipeline
        if self._commits and not reading.transaction:
            raise InvalidArgument("auto_commit_transaction needs a read-write transaction.")
        snapshot = await self._locked_snapshot(reading)
        await self._apply_rules(snapshot)
        frame = Frame(_Reader(self, snapshot), self._budget)
        time, results = snapshot.time, b""
        try:
            await pipeline.choose_indexes(frame.reader)
            if pipeline.mode != "explain" and pipeline.write:
                yield [wire.timestamp(_EXECUTION_TIME, time)]
                yield []  # gRPC holds a stream's first batch back until there is a second
                results, time = await self._write(pipeline.write, frame, reading)
            elif pipeline.mode != "explain":
                async with aclosing(self._results(frame)) as batches:
                    async for batch in batches:
                        if results:  # the last is held back: the Node SDK reads an explanation only beside results
                            yield [self._response(reading, results, time)]
                        results = batch
                if self._commits and reading.transaction:
                    await self._commit(Writes((), reading.transaction.id))
        except (DeadlineExceeded, ResourceExhausted) as error:
            if pipeline.mode == "analyze":
                (detail := any_pb2.Any()).Pack(self._explanation(frame))
                error.detail = detail.SerializeToString()
            if not pipeline.write:
                yield [wire.timestamp(_EXECUTION_TIME, time)]
            raise
        finally:
            await pipeline.close()
        last = self._response(reading, results, time)
        if pipeline.mode != "execute":
            last += wire.field(_EXPLAIN_STATS, self._explanation(frame).SerializeToString())
        yield [last]

    async def _locked_snapshot(self, reading: Reading) -> Snapshot:
        """A read-write transaction locks everything that the pipeline may read, so that one snapshot serves it all."""
        names: list[str] = []
        for operator in self._operators if reading.transaction else ():
            if isinstance(operator, Scan):
                query = operator.query(self.database.config.enterprise)
                await reading.snapshot(lock=RangeLock(query.collection_id, query.matches))
            elif isinstance(operator, Subcollection):
                await reading.snapshot(lock=RangeLock(paths.id_of(operator.path), lambda document: True))
            elif isinstance(operator, Lookup):
                names += operator.paths
        return await reading.snapshot(names)

    async def _apply_rules(self, snapshot: Snapshot) -> None:
        if not (guard := self.service.guard_for(self.caller)):
            return
        grounds = None
        for operator in self._operators:
            if isinstance(operator, Scan):
                query = operator.query(snapshot.config.enterprise)
                await guard.check_list(self.caller, self.database, snapshot, query)
            elif isinstance(operator, Lookup):
                for start in range(0, len(operator.paths), bounds.LOOKUP_ROWS):
                    names = operator.paths[start : start + bounds.LOOKUP_ROWS]
                    found = list(zip(names, await snapshot.get_many(names), strict=True))
                    grounds = await guard.check_get(self.caller, self.database, snapshot, found, grounds)
                    await self._budget.pause()

    async def _results(self, frame: Frame) -> AsyncGenerator[bytes, None]:
        """The `results` of each response."""
        documents: list[bytes] = []
        size = 0
        async with aclosing(self._pipeline.plan.run(frame)) as pages:
            async for page in pages:
                for row, weight in enumerate(await rendering.checked_weights(page)):
                    if weight > bounds.INLINE_BYTES:  # `Budget.run` would cost a light row as much again
                        document = await frame.budget.aside(partial(rendering.serialized, page, row))
                    else:
                        document = rendering.serialized(page, row)
                    documents.append(document)
                    size += len(document)
                    if size >= bounds.RESPONSE_BYTES or len(documents) >= bounds.PAGE_ROWS:
                        yield b"".join(wire.fields(_RESULTS, documents))
                        documents, size = [], 0
                        await frame.budget.pause()
        if documents:
            yield b"".join(wire.fields(_RESULTS, documents))

    async def _write(self, write: Write, frame: Frame, reading: Reading) -> tuple[bytes, int]:
        """The one result, and a time by which all is written."""

        async def batch_write(writes: Sequence[Message]) -> Mapping[int, tuple[Code, str]]:
            return (await self._commit(Writes(Writes.serialized(writes), atomic=False))).failures

        async def latest() -> Reader:
            return _Reader(self, await self.database.snapshot())

        if reading.transaction:
            writes = await write.all_writes(frame)
            count, time = (
                len(writes),
                (await self._commit(Writes(Writes.serialized(writes), reading.transaction.id))).time,
            )
        else:
            count, time = await write.apply(frame, batch_write, latest), await self.database.strong_time()
        result = protos.Document(fields={"documents_modified": codec.encode(count)})
        return wire.field(_RESULTS, result.SerializeToString()), time

    async def _commit(self, writes: Writes) -> Committed:
        return await self.service.committer.commit(self.caller, self.database, writes)

    def _response(self, reading: Reading, results: bytes, time: int) -> bytes:
        announcement = [] if self._commits else reading.announce(_TRANSACTION)
        return b"".join([*announcement, results, wire.timestamp(_EXECUTION_TIME, time)])

    def _explanation(self, frame: Frame) -> Message:
        pipeline = self._pipeline
        text = explain.text(pipeline.plan, frame, pipeline.mode == "analyze", str(pipeline.write or ""))
        stats = protos.ExplainStats()
        stats.data.Pack(wrappers_pb2.StringValue(value=text))
        return stats


class _Reader(Reader):
    def __init__(self, call: _Call, snapshot: Snapshot) -> None:
        guard = call.service.guard_for(call.caller)
        super().__init__(call.database, snapshot, is_private=guard is not None and not guard.is_open(snapshot.config))
        self._call = call
        self._reported = perf_counter()

    async def admit(self, query: Query) -> None:
        call = self._call
        if guard := call.service.guard_for(call.caller):
            await guard.check_list(call.caller, call.database, self.snapshot, query)

    def looked_up(self, paths: Sequence[str]) -> None:
        if paths:
            self._call.service.recorder.lookup(self._call.database, paths, self._seconds_since_last_report())

    def starting(self, execution: Execution) -> None:
        execution.asking(self._call.database)

    def scanned(self, execution: Execution, first: Sequence[Document]) -> None:
        database = self._call.database
        database.index_usage.uses.update({scan.index_id for branch in execution.plan.branches for scan in branch.scans})
        self._call.service.recorder.asked(database, execution.query, needs_indexes=False)
        self._call.service.recorder.query(database, execution, first, self._seconds_since_last_report())

    def _seconds_since_last_report(self) -> float:
        last, self._reported = self._reported, perf_counter()
        return self._reported - last
