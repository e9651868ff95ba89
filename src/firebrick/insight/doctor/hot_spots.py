"""Checks on where and how fast traffic arrives."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from firebrick.database import index_file
from firebrick.database.config import IndexField, IndexSpec, Override, single_field_indexes
from firebrick.insight.doctor.findings import Case, Finding
from firebrick.insight.keynames import IndexName, index_of, name_key
from firebrick.insight.tallies import pattern_of
from firebrick.model import paths

# Hosted Firestore takes about 500 sequential writes a second. Tests run slower than production, so we speak earlier.
SEQUENTIAL_IDS_RATE, SEQUENTIAL_IDS_WRITES = 20, 200
SEQUENTIAL_INDEX_RATE, SEQUENTIAL_INDEX_WRITES = 50, 300
# A sequence must last this long, or be too large to pass for the seeding of a collection, which never hurts.
SEQUENCE_SECONDS, SEQUENCE_BURST_WRITES = 10, 1000
_SAMPLING_MARGIN = 1.15  # how far an estimate may be from the true count
_ORDERLY_SHARE = 0.8  # scattered keys score 0.5
_ADVANCES, _ADVANCES_IN_STRICT_ORDER = 8, 2  # a whole batch may share one timestamp, so a few must do

# A document is hot if, within so many seconds, of which so many were busy, it was rewritten so many times. The shorter
# the stretch, the steadier the writes must be, so that one burst passes.
_HOT_STRETCHES = ((5, 4, 7), (10, 3, 11), (60, 1, 61))

RAMP_START, RAMP_GROWTH, RAMP_STEP_SECONDS = 500, 1.5, 300  # the 500/50/5 rule
RAMP_MEMORY_SECONDS = 3 * RAMP_STEP_SECONDS  # how long ranges that were split for earlier traffic are counted on
_RAMP_SECONDS, _RAMP_BUSY_SECONDS = 5, 2  # a surge is measured over five seconds, and must last two of them

CONTENTION_COMMITS = 5

_SHARD = IndexField(("shard",), "asc")


def sequential_ids(case: Case) -> Iterator[Finding]:
    for series, evidence in _sequences(case, b"D", SEQUENTIAL_IDS_RATE, SEQUENTIAL_IDS_WRITES):
        yield Finding(
            kind="sequential-ids",
            path=name_key(series, case.config).group,
            hurts=case.hurt_by_hot_ranges,
            summary="New documents get ids in sequence, so every write lands on the same end of one key range.",
            evidence=evidence,
            fix="Let the SDK choose ids: add(), or doc() with no argument. If the number matters, keep it in a "
            "field, or put a hash of it in front.",
        )


def sequential_index(case: Case) -> Iterator[Finding]:
    for series, evidence in _sequences(case, b"I", SEQUENTIAL_INDEX_RATE, SEQUENTIAL_INDEX_WRITES):
        if not (index := index_of(series, case.config)):
            continue
        field, (fix, index_json) = paths.format_field(index.field), _spread(case, index)
        yield Finding(
            kind="sequential-index",
            path=pattern_of(index.collection),
            hurts=case.hurt_by_hot_ranges,
            summary=f"The indexed value of {field} keeps moving one way, so one key range takes all its index "
            "writes. Hosted Firestore then limits the collection to about 500 writes a second.",
            evidence={"field": field, **evidence},
            fix=fix,
            index_json=index_json,
        )


def _spread(case: Case, index: IndexName) -> tuple[str, dict[str, Any]]:
    """How to spread a sequential index's writes, and everything that the index file then needs."""
    collection_id, field = paths.id_of(index.collection), paths.format_field(index.field)
    steps = "Give every document a random shard field (0 to 9), and add `shard in [0, ..., 9]` to the queries."
    if spec := index.spec:
        sharded = IndexSpec.of(collection_id, spec.group, [_SHARD, *(f for f in spec.fields if f.path != _SHARD.path)])
        return f"This index begins with {field}. {steps} Declare this one in its place.", index_file.render([sharded])
    exemption = Override(collection_id, index.field, frozenset())
    if index.field not in case.survey.queried.get(collection_id, ()):
        return f"No query has used {field}: exempt it from indexing.", index_file.render((), [exemption])
    replacements = [
        IndexSpec.of(collection_id, group, [_SHARD, IndexField(index.field, mode)])
        for group, mode in sorted(single_field_indexes(case.config.overrides_of(collection_id), index.field))
        if mode != "contains"
    ]
    fix = f"Queries use {field}. {steps} Then declare these indexes, after which queries on {field} need that filter."
    return fix, index_file.render(replacements, [exemption])


def _sequences(case: Case, table: bytes, rate: int, writes: int) -> Iterator[tuple[bytes, dict[str, str | float]]]:
    for (series,), steps in case.traffic.subjects("trend"):
        up, down = steps.get("advanced up", 0), steps.get("advanced down", 0)
        rose, fell = up + steps.get("rose", 0), down + steps.get("fell", 0)
        if not series.startswith(table) or not rose + fell:
            continue
        share = max(rose, fell) / (rose + fell)
        if (up if rose > fell else down) < (_ADVANCES_IN_STRICT_ORDER if share == 1 else _ADVANCES):
            continue
        by_second = case.traffic.measures("trend writes", series)
        total, peak = sum(by_second.values()), max(by_second.values(), default=0)
        if len(by_second) < SEQUENCE_SECONDS and total * _SAMPLING_MARGIN < SEQUENCE_BURST_WRITES:
            continue
        # The fewer the samples, the more of them must agree.
        if share - 0.7 / (rose + fell) ** 0.5 >= _ORDERLY_SHARE and total * _SAMPLING_MARGIN >= writes and peak >= rate:
            yield (
                series,
                {"writes": round(total), "peak_per_second": round(peak), "in_order_percent": round(100 * share)},
            )


def hot_document(case: Case) -> Iterator[Finding]:
    for (path,), by_second in sorted(case.traffic.subjects("rewrites"), key=lambda each: -sum(each[1].values())):
        rates = [
            sum(window) / seconds
            for seconds, busy_seconds, rewrites in _HOT_STRETCHES
            for _, window in _windows(by_second, seconds)
            if len(window) >= busy_seconds and sum(window) >= rewrites
        ]
        if rates:
            yield Finding(
                kind="hot-document",
                path=path,
                hurts="hosted",
                summary="This document is written more than once a second. Firebrick commits such writes together; "
                "on hosted Firestore they wait for each other, then time out.",
                evidence={
                    "writes": round(sum(by_second.values())),
                    "sustained_per_second": round(max(rates), 1),
                    "peak_per_second": round(max(by_second.values())),
                },
                fix="Spread the writes over several documents and add them up when reading (a sharded counter), or "
                "write one document for each event. On Firebrick, a [[count]] or [[sum]] then keeps the total.",
            )


def fast_ramp(case: Case) -> Iterator[Finding]:
    for (collection,), by_second in case.traffic.subjects("operations"):
        whole = case.earlier.measures("operations", collection) | by_second
        rates = {second: sum(window) / _RAMP_SECONDS for second, window in _windows(whole, _RAMP_SECONDS)}
        surges = []
        for second, window in _windows(by_second, _RAMP_SECONDS):
            if rates[second] <= RAMP_START:
                continue
            steps = range(second - RAMP_MEMORY_SECONDS, second - RAMP_STEP_SECONDS, _RAMP_SECONDS)
            before = max(rates.get(earlier, 0) for earlier in steps)
            allowed = max(RAMP_START, RAMP_GROWTH * before)
            lasting = sum(count > allowed for count in window) >= _RAMP_BUSY_SECONDS
            if lasting and rates[second] > _SAMPLING_MARGIN * allowed:
                surges.append((rates[second], allowed, before))
        if surges:
            rate, allowed, before = map(round, max(surges))
            yield Finding(
                kind="fast-ramp",
                path=collection,
                hurts=case.hurt_by_hot_ranges,
                summary="Traffic grew faster than key ranges are split to carry it.",
                evidence={"operations_per_second": rate, "five_minutes_before": before, "safe_per_second": allowed},
                fix=f"Start at {allowed:,} operations a second and add at most 50% every 5 minutes. BulkWriter does "
                "this by itself; for a launch, let users in by stages.",
            )


def contention(case: Case) -> Iterator[Finding]:
    for (path,), counts in sorted(case.traffic.subjects("conflicts"), key=lambda each: -sum(each[1].values())):
        if sum(counts.values()) >= CONTENTION_COMMITS:
            yield Finding(
                kind="contention",
                path=path,
                hurts="both",
                summary="Transactions that write this document keep colliding, and have to wait or start again.",
                evidence={f"{how}_commits": round(count) for how, count in sorted(counts.items())},
                fix="Replace read-then-write with a transform such as increment() or arrayUnion(), which needs no "
                "transaction. Otherwise read less in the transaction, or give each writer a document of its own.",
            )


def _windows(by_second: Mapping[int, float], length: int) -> Iterator[tuple[int, collections.deque[float]]]:
    """For each second with traffic, the counts of the busy seconds among the `length` that end with it."""
    seconds: collections.deque[int] = collections.deque()
    counts: collections.deque[float] = collections.deque()
    for second in sorted(by_second):
        seconds.append(second)
        counts.append(by_second[second])
        while seconds[0] <= second - length:
            seconds.popleft()
            counts.popleft()
        yield second, counts
