"""`firebrick copy`, around all three engines."""

import asyncio
import itertools

import pytest
from google.cloud import firestore

from firebrick.cluster import copying
from firebrick.model.errors import SetupError
from firebrick.storage.engines import open_store
from tests.support.engines import storage_url
from tests.support.servers import Server, firebrick


def contents(server, project):
    return [
        (found.reference.path, found.to_dict(), found.create_time, found.update_time)
        for name in ("(default)", "second")
        for found in server.client(project, name).collection_group("books").stream()
    ]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with Server("--data", folder) as server:
        for name in ("(default)", "second"):
            db = server.client("library", name)
            batch = db.batch()
            for n in range(450):
                batch.set(db.document(f"shelves/{n % 3}/books/{n}"), {"pages": n, "tags": ["a", name], "n": n})
            first = batch.commit()[0].update_time
            db.document("shelves/0/books/0").update({"pages": -1})
        return folder, contents(server, "library"), first


def test_data_goes_round_every_engine_and_keeps_its_times(source, tmp_path, start_server):
    folder, wanted, first = source
    stops = [folder, storage_url("postgres"), storage_url("mongodb"), tmp_path / "back"]
    for origin, destination in itertools.pairwise(stops):
        done = firebrick("copy", "--from", origin, "--to", destination)
        assert done.stdout.startswith("Copied 2 databases"), done.stderr
        assert " of " in done.stderr
    for flags in (("--storage", stops[2]), ("--data", stops[3])):
        server = start_server(*flags)
        assert contents(server, "library") == wanted
        books = server.client("library", "second").collection("shelves/0/books")
        assert books.document("0").get(read_time=first).get("pages") == 0
        books.document("new").set({"pages": -2})
        assert [book.id for book in books.where(filter=firestore.FieldFilter("pages", "<", 0)).stream()] == ["new", "0"]

    for origin, destination, complaint in [
        (stops[2], tmp_path / "more", "stop the servers on the source first"),
        (folder, stops[1], "the destination already holds data"),
        (stops[3], tmp_path / "more", "in use"),
        (tmp_path / "typo", tmp_path / "more", "is not a Firebrick data folder"),
    ]:
        refused = firebrick("copy", "--from", origin, "--to", destination)
        assert refused.returncode == 1
        assert complaint in refused.stderr
        assert refused.stderr.count("\n") == 1


def test_an_interrupted_copy_is_not_served_and_can_be_repeated(source, tmp_path, start_server):
    folder, wanted, _ = source

    def interrupt(progress):
        raise SetupError("interrupted")

    async def begin():
        stores = [await open_store(folder), await open_store(tmp_path)]
        with pytest.raises(SetupError, match="interrupted"):
            await copying.copy(*stores, interrupt)
        for store in stores:
            await store.close()

    asyncio.run(begin())
    assert "has not finished" in firebrick("dev", "--port", "0", "--data", tmp_path).stderr
    assert firebrick("copy", "--from", folder, "--to", tmp_path).returncode == 0
    assert contents(start_server("--data", tmp_path), "library") == wanted
