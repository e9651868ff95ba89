"""RunQuery and RunAggregationQuery."""

import dataclasses
from collections.abc import AsyncIterator
from time import perf_counter

from firebrick.database import Database
from firebrick.database.locks import RangeLock
from firebrick.model import codec, order, paths, protos, wire
from firebrick.model.caller import Caller
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.protos import Message
from firebrick.query import Execution, Query, aggregation, explain, requirements
from firebrick.query.parse import parse_query
from firebrick.service.api import Service
from firebrick.service.lookups import render_all
from firebrick.service.transactions import Reading


async def start_query(
    service: Service, caller: Caller, database: Database, reading: Reading, query: Query
) -> Execution:
    """Everything that comes before a client's query runs: locks, rules, indexes and the plan."""
    lock = RangeLock(query.collection_id, query.matches) if reading.transaction else None
    snapshot = await reading.snapshot(lock=lock)
    if guard := service.guard_for(caller):
        await guard.check_list(caller, database, snapshot, query)
    service.recorder.asked(database, query)
    requirements.require(database, query)
    execution = await Execution.start(snapshot, query)
    requirements.improve(database, execution)
    if lock:
        execution.on_limit = lambda last: _narrow(lock, query, last)
    return execution


def _narrow(lock: RangeLock, query: Query, last: Document) -> None:
    """Writes beyond the last result of a full window cannot change it."""
    lock.covers = dataclasses.replace(query, end=order.after(query.position(last) or b"")).matches


def _is_explained(service: Service, caller: Caller, database: Database, request: Message) -> bool:
    if not request.HasField("explain_options"):
        return False
    service.require_admin(caller, database, "Explaining a query")  # its counts tell of documents that rules hide
    return True


def _results(database: Database, execution: Execution) -> AsyncIterator[list[Document]]:
    return _nearest(database, execution) if execution.query.nearest else execution.pages()


async def _nearest(database: Database, execution: Execution) -> AsyncIterator[list[Document]]:
    from firebrick.search.vectors import nearest  # NumPy is slow to import

    query = execution.query
    assert query.nearest
    if found := await nearest.search(database, execution, query.nearest, refuse_zeros=not query.whole):
        yield found


async def run_query(service: Service, caller: Caller, request: Message) -> AsyncIterator[list[bytes]]:
    began = perf_counter()
    database = await service.open(caller, paths.split_name(request.parent)[0])
    if not request.HasField("structured_query"):
        raise InvalidArgument("RunQuery needs a structured_query.")
    query = parse_query(request.structured_query, request.parent, database.config.enterprise)
    explaining = _is_explained(service, caller, database, request)
    with await Reading.of(service, caller, database, request) as reading:
        execution = await start_query(service, caller, database, reading, query)
        if explaining and not request.explain_options.analyze:
            yield [*reading.announce(2), wire.field(11, explain.metrics(execution))]
            return
        read_time = wire.timestamp(3, execution.snapshot.time)
        first: list[Document] = []
        last = b""  # the response that is to carry the metrics
        try:
            async for page in _results(database, execution):
                responses = wire.fields(1, await render_all(page, query.select), read_time)
                if not first:
                    first = page
                    if execution.stats.skipped:
                        responses.insert(0, read_time + wire.integer(4, execution.stats.skipped))
                    responses[:0] = reading.announce(2)
                if explaining:
                    *responses, last = [last, *responses] if last else responses
                if responses:
                    yield responses
        except BaseException:  # a cancellation too
            service.recorder.unfinished(database, execution, perf_counter() - began)
            raise
        seconds = perf_counter() - began
        service.recorder.query(database, execution, first, seconds)
        if not first:
            last = read_time + wire.integer(4, execution.stats.skipped)
        if explaining:
            last += wire.field(11, explain.metrics(execution, seconds))
        if last:
            yield [*reading.announce(2), last]


async def run_aggregation_query(service: Service, caller: Caller, request: Message) -> AsyncIterator[list[bytes]]:
    began = perf_counter()
    database = await service.open(caller, paths.split_name(request.parent)[0])
    message, enterprise = request.structured_aggregation_query, database.config.enterprise
    aggregations = aggregation.parse_aggregations(message.aggregations, enterprise)
    query = aggregation.narrowed(parse_query(message.structured_query, request.parent, enterprise), aggregations)
    explaining = _is_explained(service, caller, database, request)
    with await Reading.of(service, caller, database, request) as reading:
        execution = await start_query(service, caller, database, reading, query)
        if explaining and not request.explain_options.analyze:
            yield [*reading.announce(2), wire.field(10, explain.metrics(execution))]
            return
        try:
            if query.nearest or any(one.field for one in aggregations):
                values = await aggregation.over_documents(_results(database, execution), aggregations, enterprise)
            else:
                values = aggregation.counts(await execution.count(), aggregations)
        except BaseException:  # a cancellation too
            service.recorder.unfinished(database, execution, perf_counter() - began)
            raise
        result = protos.AggregationResult()
        codec.encode_fields(values, result.aggregate_fields)
        seconds = perf_counter() - began
        service.recorder.query(database, execution, None, seconds)
        response = wire.field(1, result.SerializeToString()) + wire.timestamp(3, execution.snapshot.time)
        if explaining:
            response += wire.field(10, explain.metrics(execution, seconds, aggregated=True))
        # The id goes in the same message as the result, because the web SDK expects exactly one.
        yield [b"".join([*reading.announce(2), response])]
