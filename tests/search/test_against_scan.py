"""Seeded searches through the indexes, while seeded writes go on, against a plain scan at the same time."""

import asyncio
import contextlib
import math
from random import Random
from unittest import mock

import numpy as np
import pytest

from firebrick.database.jobs import cancel_all
from firebrick.model import clock, protos
from firebrick.model.caller import OWNER, Caller
from firebrick.model.errors import FailedPrecondition
from firebrick.model.values import Reference, Vector
from firebrick.query import Execution, Filter, Nearest, Query
from firebrick.search import keeper, manifest
from firebrick.search.definitions import Vectors
from firebrick.search.files import Memory
from firebrick.search.text import matches
from firebrick.search.vectors import files, nearest
from tests.support.pipelines import collection, field, fn, open_engine, stage
from tests.support.searches import BEST, TEXT, declare, documents_read, ranked, vector_index

DIMENSION = 12
MEASURES = ("euclidean", "cosine", "dot_product")
WORDS = "the kiln kilns fire brick firebrick red run running clay wall 红砖 房子 किताब".split()  # noqa: SIM905
QUERIES = ["kiln", "the kiln", "fire brick", '"red clay"', "run -wall", "clay OR 红砖 red", "fir*", "किताब wall"]
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))]


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    """Makes a little data cross many boundaries."""
    monkeypatch.setattr(files, "_SEGMENT_ROWS", 150)
    monkeypatch.setattr(nearest, "_FIRST_BOUNDS", 8)
    monkeypatch.setattr(nearest, "_SHARED_NUMBERS", 100)
    monkeypatch.setattr(matches, "_FIRST_HITS", 4)
    monkeypatch.setattr(keeper, "_LOG_ENTRIES", 40)


def random_vector(random):
    scale = random.choice([1, 1, 1, 1, 1, 0.01, 50])
    return Vector.of([scale * (random.gauss(0, 1) + (9 if at == 3 else 0)) for at in range(DIMENSION)])


def random_documents(random, count):
    odd = [
        [0.0] * DIMENSION,
        [1e200] * DIMENSION,
        [1e-170] * DIMENSION,
        [1.0] * DIMENSION,
        [math.inf] * DIMENSION,
        [1.0],
    ]
    documents = {}
    for _ in range(count):
        vector = random_vector(random) if random.random() < 0.9 else random.choice([None, *map(Vector.of, odd)])
        fields = {
            "v": vector,
            "text": " ".join(random.choices(WORDS, k=random.randrange(8))),
            "n": random.randrange(100),
        }
        path = f"{random.choice(['c', 'c', 'c', 'p/1/c', 'other'])}/{random.randrange(600)}"
        documents[path] = fields if random.random() < 0.85 else None
    return documents


@contextlib.asynccontextmanager
async def under_writes(seed, spec):
    """Gives the engine, and a function that picks the present or the time of an earlier commit."""
    random, times, is_over = Random(seed), [], False

    async def write():
        while not is_over:
            await engine.write(random_documents(random, random.choice([1, 1, 1, 2, 40])))
            times.append(engine.database.closed)
            await asyncio.sleep(0.003)

    def pick_time():
        return random.choice(times[-random.choice([1, 3, 1000]) :]) if times and random.random() < 0.5 else None

    async with open_engine(search_memory_bytes=3000) as engine:
        await engine.write(random_documents(random, 1500))
        writing = asyncio.create_task(write())
        await declare(engine, spec)
        try:
            yield engine, pick_time
        finally:
            is_over = True
            await writing


def random_source(random):
    """A function that makes it with some options, and perhaps a filter."""
    path = random.choice(["c", "c", "p/1/c", None])
    filters = [
        fn.less_than(field("n"), 50),
        fn.equal(field("n"), 7),
        fn.equal(fn.mod(field("n"), 30), 1),
        fn.greater_than(field("n"), 200),
    ]

    def source(**options):
        return collection(path, **options) if path else stage.collection_group(Reference(""), "c", **options)

    return source, random.sample(filters, random.randrange(2))


async def compare(engine, source, stages, time, **more):
    """Returns how many results there were."""
    responses = await engine.responses(source(), *stages, **({"read_time": _timestamp(time)} if time else {}), **more)
    plain = await engine.responses(source(force_index="primary"), *stages, read_time=responses[-1].execution_time)
    found, expected = ([document for part in each for document in part.results] for each in (responses, plain))
    assert found == expected
    return len(found)


def _timestamp(time):
    request = protos.ExecutePipelineRequest()
    clock.set_proto(request.read_time, time)
    return request.read_time


@pytest.mark.parametrize("seed", SEEDS)
async def test_nearest_in_pipelines(seed):
    random, results = Random(seed), 0
    async with under_writes(seed, vector_index(DIMENSION)) as (engine, pick_time):
        for _ in range(30):
            source, filters = random_source(random)
            arguments = field("v"), random_vector(random), random.choice(MEASURES)
            search = stage.find_nearest(*arguments, limit=random.choice([1, 10, 100]), distance_field=field("d"))
            order = stage.sort({"direction": "ascending", "expression": field("d")})
            results += await compare(
                engine, source, [*map(stage.where, filters), search, order, _only("d")], pick_time()
            )
    assert results > 200


def _only(name):
    """Equally near documents may come in any order."""
    return stage.select({name: field(name)})


@pytest.mark.parametrize("seed", SEEDS)
async def test_nearest_in_queries(seed):
    random, saved = Random(seed), 0
    async with under_writes(seed, vector_index(DIMENSION)) as (engine, pick_time):
        for _ in range(60):
            snapshot, measure = await engine.database.snapshot(pick_time()), random.choice(MEASURES)
            where = random.choice([None, None, Filter(("n",), "<", 50), Filter(("n",), "==", 7)])
            wanted = Nearest(("v",), random_vector(random), measure, 10, random.choice([None, 0.1, 5]), "d")
            outcomes, reads = [], []
            for limit in (None, 10**6):  # a query with a limit is scanned
                query = Query.build("", "c", enterprise=False, where=where, limit=limit)
                execution = await Execution.start(snapshot, query)
                try:
                    found = await nearest.search(engine.database, execution, wanted, refuse_zeros=bool(seed % 2))
                    outcomes.append([document.row for document in found])
                except FailedPrecondition:
                    outcomes.append("a vector of zeros")
                reads.append(execution.stats.documents)
            assert outcomes[0] == outcomes[1]
            saved += reads[0] < reads[1] / 3
    assert saved > 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
async def test_text(seed, monkeypatch):
    random, results = Random(seed), 0
    async with under_writes(seed, TEXT) as (engine, pick_time):
        monkeypatch.setattr(engine.service.guard, "is_open", lambda config: False)
        monkeypatch.setattr(engine.service.guard, "check_list", mock.AsyncMock())
        for _ in range(16):
            source, filters = random_source(random)
            query = fn.document_matches(random.choice(QUERIES))
            options = {"query": fn.and_(query, *filters) if filters else query, "limit": random.choice([1, 10, 1000])}
            if random.random() < 0.5:
                results += await compare(engine, source, [stage.search(**options)], pick_time())
            else:  # a scan scores as for an end user
                search = stage.search(**options, sort=BEST)
                results += await compare(engine, source, [search], None, caller=Caller(claims={"sub": "ann"}))
    assert results > 50


async def test_the_length_of_hidden_texts_does_not_choose_an_end_users_best(engine, monkeypatch):
    monkeypatch.setattr(engine.service.guard, "is_open", lambda config: False)
    monkeypatch.setattr(engine.service.guard, "check_list", mock.AsyncMock())
    texts = ["kiln", "kiln kiln " + "wall " * 40]
    await engine.write({f"c/{n}": {"text": texts[n % 2] + " clay" * (n % 5)} for n in range(200)})
    await declare(engine, TEXT)
    search, ann = ranked("kiln", limit=5), Caller(claims={"sub": "ann"})
    expected = await engine.run(collection("c", force_index="primary"), search, caller=ann)
    assert await engine.run(collection("c"), search, caller=ann) == expected
    await engine.write({f"hidden/1/c/{n}": {"text": "wall " * 4000} for n in range(40)})
    assert await engine.run(collection("c"), search, caller=ann) == expected


async def test_commits_are_not_missed_while_a_keeper_waits_to_open_its_files(engine, tmp_path):
    async def size_after(waiting):
        kept = keeper.Keeper(engine.database, Vectors("c", ("v",), 1), tmp_path / "index", Memory(0))
        keeping = asyncio.create_task(kept.keep_forever(earlier := asyncio.create_task(waiting)))
        await earlier
        consulted = await kept.consult(await engine.database.strong_time(), wait_for_build=True)
        while not (kept.folder / manifest.FILE).exists():
            await asyncio.sleep(0.002)
        await cancel_all([keeping])
        return consulted.view.size

    assert await size_after(engine.write({"c/1": {"v": Vector.of([1])}})) == 1
    assert await size_after(engine.write({"c/2": {"v": Vector.of([2])}})) == 2


async def test_the_best_few_are_the_start_of_the_whole_ranking(engine):
    await engine.write(random_documents(Random(1), 1000))
    await declare(engine, TEXT)
    for query in QUERIES:
        search = {"query": fn.document_matches(query), "sort": BEST}
        everything = await engine.ids(collection("c"), stage.search(**search), caller=OWNER)
        assert len(everything) > 2
        for offset in (0, 3, 20):
            page = await engine.ids(collection("c"), stage.search(**search, offset=offset, limit=3))
            assert page == everything[offset : offset + 3]


@pytest.mark.parametrize("measure", MEASURES)
async def test_few_documents_are_read_even_where_all_vectors_point_the_same_way(engine, measure):
    points = np.random.default_rng(1).normal(size=(1501, 64)) + np.array([200] + [3] * 63)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    await engine.write({f"c/{n}": {"v": Vector(points[n].tobytes()), "n": n} for n in range(1500)})
    await declare(engine, vector_index(64))
    search = stage.find_nearest(field("v"), Vector(points[-1].tobytes()), measure, limit=5)
    assert await engine.ids(collection("c"), search) == list(map(str, np.argsort(-points[:-1] @ points[-1])[:5]))
    assert await documents_read(engine, collection("c"), search) < 300
    assert await documents_read(engine, collection("c"), stage.where(fn.less_than(field("n"), 7)), search) == 7


async def test_a_vector_of_zeros_fails_a_cosine_query_only_if_it_passes_the_filter(engine):
    random = Random(1)
    await engine.write({f"c/{n}": {"v": random_vector(random), "odd": n % 2} for n in range(500)})
    await engine.write({"c/zeros": {"v": Vector.of([0] * DIMENSION), "odd": 0}})
    await declare(engine, vector_index(DIMENSION))

    async def search(odd):
        query = Query.build("", "c", enterprise=False, where=Filter(("odd",), "==", odd))
        execution = await Execution.start(await engine.database.snapshot(), query)
        wanted = Nearest(("v",), random_vector(random), "cosine", 3)
        return await nearest.search(engine.database, execution, wanted, refuse_zeros=True)

    assert len(await search(1)) == 3
    with pytest.raises(FailedPrecondition, match="magnitude of zero"):
        await search(0)
