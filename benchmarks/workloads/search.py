"""Vector and text search, beside NumPy and PostgreSQL. Each is asked the same questions, one at a time.

Firebrick and PostgreSQL are timed from a thin client on loopback. PostgreSQL needs pgvector. Set SEARCH_DATA to a
folder to keep the loaded data for the next run.
"""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import numpy as np

from benchmarks import corpus as corpora
from benchmarks import dataset, targets
from benchmarks.client import Client
from benchmarks.corpus import DATABASE, Corpus
from benchmarks.harness import Bench, alone, drive, percentile
from benchmarks.streams import Http
from firebrick.model import codec, protos
from firebrick.model.limits import MIB
from firebrick.model.values import Vector
from tests.support import pipelines
from tests.support.clients import mock_token
from tests.support.pipelines import collection
from tests.support.searches import ranked

_QUESTIONS = 20
_MEASURES = {"COSINE": "<=>", "EUCLIDEAN": "<->", "DOT_PRODUCT": "<#>"}
_KINDS = {  # as Firebrick and PostgreSQL spell them
    "one word": ("{0}", "{0}"),
    "two words": ("{0} {1}", "{0} & {1}"),
    "a phrase": ('"{0} {1}"', "{0} <-> {1}"),
    "OR": ("{0} OR {1}", "{0} | {1}"),
    "an exclusion": ("{0} -{1}", "{0} & !{1}"),
    "a prefix": ("{0:.5}*", "{0:.5}:*"),
}
_RANKED = (
    "SELECT id, text FROM c WHERE words @@ to_tsquery('english', '{0}') "
    "ORDER BY ts_rank(words, to_tsquery('english', '{0}')) DESC LIMIT 10"
)


async def _timed(bench: Bench, label: str, ask: Callable[[object], Awaitable], questions: list) -> list:
    """Record the mean time of a question, after a few to warm up, and return the answers."""
    for question in questions[:3]:
        await ask(question)
    began = time.perf_counter()
    answers = [await ask(question) for question in questions]
    bench.record(label, 1000 * (time.perf_counter() - began) / len(questions), "ms")
    return answers


async def _built(target: targets.Target) -> None:
    with contextlib.closing(Http(target.address)) as http:
        while b"CREATING" in await http.call("GET", f"/v1/{DATABASE}/collectionGroups/c/indexes"):
            await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def _served(bench: Bench, corpus: Corpus) -> AsyncIterator[Client]:
    async with corpora.in_firebrick(corpus) as start, start() as bench.target:
        await _built(bench.target)
        yield await bench.connect()


def _targets(corpus: Corpus) -> list[np.ndarray]:
    return list(np.random.default_rng(2**32).standard_normal((_QUESTIONS, corpus.dimension), np.float32))


def _nearest_request(target: np.ndarray, measure: str = "COSINE", is_filtered: bool = False) -> bytes:
    nearest = {"vector_field": {"field_path": "v"}, "distance_measure": measure, "limit": {"value": 10}}
    nearest["query_vector"] = codec.encode(Vector.of(target.tolist()))
    where = {"where": dataset.where(("half", "EQUAL", 0))} if is_filtered else {}
    return dataset.query_request(DATABASE, "c", find_nearest=nearest, **where)


async def _nearest(bench: Bench, client: Client, corpus: Corpus, measure: str, is_filtered: bool) -> list[list[int]]:
    requests = [_nearest_request(target, measure, is_filtered) for target in _targets(corpus)]
    label = _label(corpus, measure, is_filtered)
    answers = await _timed(bench, label, lambda request: client.call("RunQuery", request), requests)
    return [[int(document.name[-20:]) for document in dataset.results(answer)] for answer in answers]


def _label(corpus: Corpus, measure: str, is_filtered: bool) -> str:
    return f"Nearest 10 of {corpus}, {measure.lower()}{', with a 50% filter' * is_filtered}"


async def _in_numpy(bench: Bench, corpus: Corpus, points: np.ndarray, measure: str, is_filtered: bool) -> list:
    """One product of a matrix and a vector, with the lengths and the filter's mask worked out beforehand."""
    squares, odd = np.einsum("ij,ij->i", points, points), np.arange(len(points)) % 2 == 1
    lengths = np.sqrt(squares)

    async def ask(target: np.ndarray) -> list[int]:
        keys = -(points @ target)
        keys = keys / lengths if measure == "COSINE" else squares + 2 * keys if measure == "EUCLIDEAN" else keys
        if is_filtered:
            keys[odd] = np.inf
        best = np.argpartition(keys, 10)[:10]
        return best[np.argsort(keys[best])].tolist()

    return await _timed(bench, f"{_label(corpus, measure, is_filtered)}, in NumPy", ask, _targets(corpus))


@alone(default=False)
async def nearest(bench: Bench) -> None:
    corpus, cases = Corpus(bench.scale(50_000), 768), list(itertools.product(_MEASURES, (False, True)))
    async with _served(bench, corpus) as client:
        await dataset.count(client, DATABASE, "c", where=dataset.where(("half", "EQUAL", 0)))  # has it indexed
        await bench.settle()
        found = [await _nearest(bench, client, corpus, *case) for case in cases]
    points = np.concatenate(list(map(corpus.vectors, corpus.chunks)))
    assert found == [await _in_numpy(bench, corpus, points, *case) for case in cases]
    async with corpora.in_postgres(corpus) as postgres:
        for (measure, is_filtered), expected in zip(cases, found, strict=True):
            order = f"{'WHERE half = 0' * is_filtered} ORDER BY v {_MEASURES[measure]}"
            questions = [f"SELECT id FROM c {order} '{target.tolist()}' LIMIT 10" for target in _targets(corpus)]
            rows = await _timed(
                bench, f"{_label(corpus, measure, is_filtered)}, in pgvector", postgres.fetch, questions
            )
            assert [[row["id"] for row in answer] for answer in rows] == expected


@alone(default=False)
async def nearest_million(bench: Bench) -> None:
    corpus = Corpus(bench.scale(1_000_000), 384)
    async with _served(bench, corpus) as client:
        found = await _nearest(bench, client, corpus, "COSINE", False)
        bench.record(f"Server memory with {corpus}", bench.target.memory_bytes / MIB, "MiB")
    points = np.concatenate(list(map(corpus.vectors, corpus.chunks)))
    assert found == await _in_numpy(bench, corpus, points, "COSINE", False)


def _word_pairs() -> list[tuple[str, str]]:
    """As frequent as they are in the texts, without the likes of "the"."""
    words = [word for word in corpora.draw_words(np.random.default_rng(2**32), 999) if word not in corpora.COMMONEST]
    return list(zip(words[:_QUESTIONS], words[_QUESTIONS:], strict=False))


def _text_request(query: str) -> bytes:
    return pipelines.request(DATABASE, [collection("c"), ranked(query, limit=10)]).SerializeToString()


async def _time_text(bench: Bench, corpus: Corpus) -> None:
    counts = {}
    async with _served(bench, corpus) as client:
        for kind, (form, _) in _KINDS.items():
            requests = [_text_request(form.format(*pair)) for pair in _word_pairs()]
            label = f"Top 10 of {corpus}, {kind}"
            answers = await _timed(bench, label, lambda request: client.call("ExecutePipeline", request), requests)
            responses = [map(protos.ExecutePipelineResponse.FromString, answer) for answer in answers]
            counts[kind] = [len(pipelines.rows(each)) for each in responses]
        user = await bench.connect(token=mock_token("ann"))
        requests = [_text_request(form.format(*pair)) for form, _ in _KINDS.values() for pair in _word_pairs()[:5]]
        label = f"Top 10 of {corpus}, all kinds, for an end user"
        await _timed(bench, label, lambda request: user.call("ExecutePipeline", request), requests)
    async with corpora.in_postgres(corpus) as postgres:
        for kind, (_, form) in _KINDS.items():
            questions = [_RANKED.format(form.format(*pair)) for pair in _word_pairs()]
            answers = await _timed(bench, f"Top 10 of {corpus}, {kind}, in PostgreSQL", postgres.fetch, questions)
            assert list(map(len, answers)) == counts[kind]


@alone(default=False)
async def text(bench: Bench) -> None:
    await _time_text(bench, Corpus(bench.scale(50_000)))


@alone(default=False)
async def text_million(bench: Bench) -> None:
    await _time_text(bench, Corpus(bench.scale(1_000_000)))


@alone(default=False)
async def vector_writes(bench: Bench) -> None:
    await _time_writes(bench, Corpus(bench.scale(20_000), 768), "vectors")


@alone(default=False)
async def text_writes(bench: Bench) -> None:
    await _time_writes(bench, Corpus(bench.scale(40_000)), "texts")


async def _time_writes(bench: Bench, corpus: Corpus, kind: str) -> None:
    """New documents, one to a commit. The time includes that until a search has seen the last."""
    requests = [corpora.commit_request([write]) for chunk in corpus.chunks for write in corpus.writes(chunk)]
    rates: dict[bool, list[float]] = {False: [], True: []}
    for is_indexed in [False, True] * bench.runs:
        rates[is_indexed].append(await _write_rate(bench, corpus, requests, is_indexed))
    without, rate = map(statistics.median, rates.values())
    bench.record(f"Writes of {kind}", without, "/s")
    bench.record(f"Writes of {kind}, indexed", rate, "/s", f"{rate / without:.0%} of the rate without")


async def _write_rate(bench: Bench, corpus: Corpus, requests: list[bytes], is_indexed: bool) -> float:
    with corpora.scratch_folder() as folder:
        async with targets.firebrick(*["--indexes", corpus.index_file(folder)] * is_indexed) as bench.target:
            client = await bench.connect()
            await _built(bench.target)
            await client.call("Commit", requests[0])
            search = _searches(corpus)[0]
            if is_indexed:
                await client.call(*search)
            began = time.perf_counter()
            await drive(lambda n: client.call("Commit", requests[n]), iter(range(1, len(requests))), 64, None)
            if is_indexed:
                await client.call(*search)
            return len(requests) / (time.perf_counter() - began)


def _searches(corpus: Corpus) -> list[tuple[str, bytes]]:
    if corpus.dimension:
        return [("RunQuery", _nearest_request(target)) for target in _targets(corpus)]
    return [("ExecutePipeline", _text_request(" ".join(pair))) for pair in _word_pairs()]


@alone(default=False)
async def beside_searches(bench: Bench) -> None:
    for corpus in Corpus(bench.scale(50_000), 768), Corpus(bench.scale(50_000)):
        async with _served(bench, corpus) as client:
            await _time_a_writer(bench, client, corpus)


async def _time_a_writer(bench: Bench, searcher: Client, corpus: Corpus) -> None:
    """It swaps two versions of a document in the searched collection, and leaves the collection as it was."""
    writer, searches, seconds = await bench.connect(), _searches(corpus), []
    versions = [corpus.writes(0)[0], corpus.writes(1)[0].replace(b"%020d" % corpora.CHUNK, b"%020d" % 0)]

    async def write(number: int) -> None:
        began = time.perf_counter()
        await writer.call("Commit", corpora.commit_request([versions[number % 2]]))
        seconds.append(time.perf_counter() - began)

    await searcher.call(*searches[0])
    length = bench.seconds * bench.runs
    searching = drive(lambda n: searcher.call(*searches[n % len(searches)]), itertools.count(), 4, length)
    done, _ = await asyncio.gather(searching, drive(write, itertools.count(), 1, length))
    await write(0)
    note = f"with {done / length:.0f} searches a second"
    bench.record(f"A write beside four searches of {corpus}, p99", 1000 * percentile(seconds, 0.99), "ms", note)
