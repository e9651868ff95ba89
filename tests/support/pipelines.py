"""Writing pipelines briefly, and running them on a database in the test's own process.

await engine.run(collection("books"), stage.where(fn.greater_than(field("pages"), 100)), stage.limit(3))
"""

import contextlib

from google.protobuf import wrappers_pb2

from firebrick.database import Databases, Options
from firebrick.database.config import Config
from firebrick.model import codec, limits, protos
from firebrick.model.caller import OWNER
from firebrick.model.values import Reference
from firebrick.search.shelf import Shelves
from firebrick.service import firestore
from firebrick.service.pipelines import execute_pipeline
from firebrick.storage.rocks import RocksStore
from tests.support import embedded
from tests.support.embedded import service_over


def value(given):
    """A `Value` message for a plain value, in which there may be messages already."""
    if isinstance(given, protos.Value):
        return given
    if type(given) is dict:
        return protos.Value(map_value={"fields": {key: value(part) for key, part in given.items()}})
    if type(given) is list:
        return protos.Value(array_value={"values": map(value, given)})
    return codec.encode(given)


class _Functions:
    """`fn.add(1, 2)`. A trailing underscore is dropped: `fn.and_`."""

    def __getattr__(self, name):
        return lambda *args: protos.Value(function_value={"name": name.rstrip("_"), "args": map(value, args)})


class _Stages:
    """`stage.limit(3)`. Keywords are options."""

    def __getattr__(self, name):
        return lambda *args, **options: protos.Pipeline.Stage(
            name=name, args=map(value, args), options={key: value(option) for key, option in options.items()}
        )


fn, stage = _Functions(), _Stages()


def field(path):
    return protos.Value(field_reference_value=path)


def variable(name):
    return protos.Value(variable_reference_value=name)


def reference(path):
    return Reference(f"{embedded.NAME}/documents/{path}")


def nested(*stages):
    return protos.Value(pipeline_value={"stages": stages})


def array_of(*stages):
    return fn.array(nested(*stages))


def scalar_of(*stages):
    return fn.scalar(nested(*stages))


def collection(path, **options):
    return stage.collection(Reference(f"/{path}"), **options)


def group(collection_id):
    return stage.collection_group(Reference(""), collection_id)


def documents(*paths):
    return stage.documents(*(Reference(f"/{path}") for path in paths))


def select(*names, **computed):
    return stage.select({name: field(name) for name in names} | computed)


def let(**bindings):
    return stage.let(bindings)


def aggregate(by=(), **accumulators):
    return stage.aggregate(accumulators, by if isinstance(by, dict) else {name: field(name) for name in by})


def sort(*names):
    """A leading "-" means descending."""
    directions = ["descending" if name[0] == "-" else "ascending" for name in names]
    pairs = zip(directions, names, strict=True)
    return stage.sort(*({"direction": direction, "expression": field(name.lstrip("-"))} for direction, name in pairs))


def request(database, stages, explain=None, **more):
    options = {"explain_options": value({"mode": explain})} if explain else {}
    pipeline = {"pipeline": {"stages": stages}, "options": options}
    return protos.ExecutePipelineRequest(database=database, structured_pipeline=pipeline, **more)


def rows(responses):
    return [codec.decode_fields(document.fields) for response in responses for document in response.results]


class Engine:
    def __init__(self, service, database):
        self.service, self.database = service, database
        self.seconds, self.memory_bytes = 600, limits.QUERY_MEMORY_BYTES

    async def write(self, documents):
        items = list(documents.items())
        for start in range(0, len(items), 500):
            await embedded.write(self.database, dict(items[start : start + 500]))

    async def contents(self):
        return await embedded.contents(await self.database.snapshot())

    async def responses(self, *stages, caller=OWNER, **more):
        message = request(self.database.name, stages, **more)
        batches = execute_pipeline(self.service, caller, message, self.seconds, self.memory_bytes)
        return [protos.ExecutePipelineResponse.FromString(one) async for batch in batches for one in batch]

    async def run(self, *stages, **more):
        return rows(await self.responses(*stages, **more))

    async def ids(self, *stages, **more):
        responses = await self.responses(*stages, **more)
        return [document.name.rpartition("/")[2] for response in responses for document in response.results]

    async def analyze(self, *stages, mode="analyze"):
        """The rows and the explanation."""
        responses = await self.responses(*stages, explain=mode)
        return rows(responses), wrappers_pb2.StringValue.FromString(responses[-1].explain_stats.data.value).value


@contextlib.asynccontextmanager
async def open_engine(edition="standard", search_memory_bytes=limits.MIB):
    async with contextlib.AsyncExitStack() as stack:
        store = RocksStore(None)
        stack.push_async_callback(store.close)
        databases = Databases(store, Options(new_config=lambda name: Config(edition=edition)))
        stack.push_async_callback(databases.stop)
        firestore.register(service := service_over(databases))
        stack.push_async_callback(Shelves(databases, None, search_memory_bytes, on_first_use=True).close)
        await databases.start()
        yield Engine(service, await databases.open(embedded.NAME))
