"""Apps that stay connected while their data is rolled back."""

import queue
import shutil

import msgspec
import pytest

from firebrick.model import protos
from firebrick.realtime import lineage
from firebrick.service.admin.resources import timestamp
from firebrick.transfer.commands import Begin
from tests.api.helpers import fails, update
from tests.support import embedded
from tests.support.listening import Listener, LocalStream, document_target, local_service, query_target
from tests.support.resuming import Watch
from tests.support.servers import wait_until
from tests.support.transfer import command, put


def test_a_restored_document_is_newer_to_a_listener_than_what_it_replaces(server, stub, project, database, tmp_path):
    good = put(server, database, {"c/a": {"v": "good"}})
    command(server, "backup", tmp_path / "backup", "--project", project)
    bad = put(server, database, {"c/a": {"v": "bad"}})
    command(server, "restore", tmp_path / "backup", "--replace")
    assert stub.GetDocument(name=f"{database}/documents/c/a").update_time == good
    for target in (query_target(database, "c"), document_target(database, "c/a")):
        (listener := Listener(stub, database)).add(1, target)
        listener.read()
        listener.close()
        seen = listener.mirror.views[1]["c/a"]
        assert seen.create_time == good and seen.update_time.ToMicroseconds() > bad.ToMicroseconds()

    def write_if(time):
        write = update(database, "c/a", {"v": "good"}, current_document={"update_time": time})
        return stub.Commit(database=database, writes=[write])

    assert write_if(good) and write_if(seen.update_time)
    with fails("FAILED_PRECONDITION"):
        write_if(bad)


def copy_data(server):
    server.stop()
    shutil.copytree(server.cwd / "firebrick-data", server.cwd / "copy")
    server.restart()


def put_copy_back(server):
    """The server first runs where no client finds it, so that nothing rests on what one process remembers."""
    port = server.port
    server.kill()
    shutil.rmtree(server.cwd / "firebrick-data")
    (server.cwd / "copy").rename(server.cwd / "firebrick-data")
    server.start()
    server.restart("--port", port)


@pytest.mark.slow
def test_every_kind_of_client_leaves_what_was_rolled_back(start_server, database):
    def listen(client, **resumption):
        with server.grpc() as stub:
            stub.metadata.append(("x-goog-api-client", client))
            (listener := Listener(stub, database)).add(1, query_target(database, "c"), **resumption)
            listener.read()
            listener.close()
        return listener.mirror

    android, admin_sdk = "gl-java/ fire/26.0.0 grpc/", "gl-node/20 gapic/8.7.0 gccl/8.7.0 fire/13.0.0"
    server = start_server()
    good = put(server, database, {"c/a": {"v": "good"}}).ToMicroseconds()
    before = listen(android)
    copy_data(server)
    bad = put(server, database, {"c/a": {"v": "bad"}, "c/b": {}}).ToMicroseconds()
    after = listen(android)
    watch = Watch(server, database)
    wait_until(lambda: watch.shown)
    put_copy_back(server)
    wait_until(lambda: watch.shown == {"a": "good"})
    watch.stopped.set()

    by_time = [{"read_time": timestamp(mirror.time)} for mirror in (before, after)]
    for resumption in [{}, before.resumption(1), after.resumption(1), *by_time]:
        for_app, for_backend = (listen(client, **resumption).views[1]["c/a"] for client in (android, admin_sdk))
        assert for_app.fields == for_backend.fields and for_app.fields["v"].string_value == "good"
        assert for_app.update_time.ToMicroseconds() > bad and for_backend.update_time.ToMicroseconds() == good


async def test_an_open_stream_starts_afresh_when_another_server_takes_over():
    """The engine may have lost commits that this server has passed on."""
    async with local_service() as (service, database):
        await embedded.write(database, {"c/a": {}})
        (stream := LocalStream(service)).add(1, query_target(embedded.NAME, "c"))
        await stream.read()
        await lineage.begin(database)
        assert await stream.read() == ["RESET [1]", "change c/a [1]", "CURRENT [1]"]
        await stream.close()


def test_a_write_that_meets_a_restore_is_to_be_sent_again(start_server, database):
    server = start_server("--ephemeral")  # it is left half restored
    stub, rest = server.grpc(), server.rest()
    requests = queue.SimpleQueue()
    requests.put(protos.WriteRequest(database=database))
    call = stub.Write(iter(requests.get, None))
    next(call)
    rest.post(f"/firebrick/v1/{database}/load", content=msgspec.msgpack.encode(Begin("token"))).raise_for_status()
    requests.put(protos.WriteRequest(stream_token=b"0", writes=[update(database, "c/a", {})]))
    requests.put(None)
    with fails("UNAVAILABLE"):
        next(call)
