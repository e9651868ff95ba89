"""What MongoDB itself reports of where rows lie and how commits are made."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from firebrick.database.layout import FIRST_DATABASE_ID, Layout
from tests.support.cluster import servers_on, status
from tests.support.engines import isolate, shared_engine, storage_url
from tests.support.servers import wait_until

pymongo = pytest.importorskip("pymongo")


def test_commits_take_two_phases_only_when_they_span_shards(project):
    url = storage_url("mongodb")
    layout = Layout(FIRST_DATABASE_ID)
    with servers_on(url) as (server,), pymongo.MongoClient(url) as router:
        db = server.client(project)

        def two_phase_commits_while_writing(*paths):
            def count():
                kinds = router.admin.command("serverStatus")["transactions"]["commitTypes"]
                return kinds["twoPhaseCommit"]["successful"], kinds["singleShard"]["successful"]

            before = count()
            for n in range(5):
                batch = db.batch()
                for path in paths:
                    batch.set(db.document(path), {"n": n})
                batch.commit()
            two_phase, one_phase = (after - earlier for earlier, after in zip(before, count(), strict=True))
            assert two_phase + one_phase >= 5
            return two_phase

        assert two_phase_commits_while_writing("cities/a", "cities/z") == 0
        isolate(url, layout.document("cities/m"), layout.history)
        assert two_phase_commits_while_writing("cities/a", "cities/z") == 5
        assert two_phase_commits_while_writing("cities/a") == 0

        def holds(address, path):
            with pymongo.MongoClient(address, directConnection=True) as shard:
                rows = shard[router.get_default_database().name].rows
                return rows.count_documents({"_id": layout.document(path).decode("latin1")})

        db.document("cities/y").set({})
        shards = [address for members in shared_engine("mongodb").members.values() for address in members.values()]
        assert sorted((holds(shard, "cities/a"), holds(shard, "cities/y")) for shard in shards) == [(0, 1), (1, 0)]
        ranges = status(server)["ranges"]
        assert ranges[1]["from"] == f"projects/{project}/databases/(default) documents cities m"
        assert ranges[0]["shard"] == ranges[2]["shard"] != ranges[1]["shard"]


def test_batches_of_two_servers_commit_at_the_same_time_on_different_shards(project, database):
    """By the shards' own logs, one server's batch is committed between the two phases of the other's."""
    url, layout = storage_url("mongodb"), Layout(FIRST_DATABASE_ID)
    with servers_on(url, url, url) as (sequencer, *writers), contextlib.ExitStack() as stack:
        sequencer.client(project).document("cities/first").set({})
        isolate(url, layout.document("cities/m"), layout.history)
        home = status(sequencer)["ranges"][0]["shard"]
        logs = {
            shard == home: stack.enter_context(pymongo.MongoClient(*members.values(), directConnection=True)).local
            for shard, members in shared_engine("mongodb").members.items()
        }
        stubs = [stack.enter_context(writer.grpc()) for writer in writers]
        numbers, threads = itertools.count(), stack.enter_context(ThreadPoolExecutor(8))
        rows = f"{url.rpartition('/')[2]}.rows"

        def write(n):
            name = f"{database}/documents/cities/{'az'[n % 2]}{n}"
            stubs[n % 2].Commit(database=database, writes=[{"update": {"name": name}}])

        def ticketed(is_home, letter):
            """The log's entries for followers' batches that hold documents with this initial."""
            start, end = (layout.document(f"cities/{letter}{digit}").decode("latin1") for digit in "0:")
            wanted = {"o.applyOps": {"$elemMatch": {"ns": rows, "o._id": {"$gte": start, "$lt": end}}}}
            entries = list(logs[is_home]["oplog.rs"].find(wanted))
            head = {"o.applyOps": {"$elemMatch": {"ns": rows, "o2._id": layout.head.decode("latin1")}}}
            sequencers = {transaction_of(entry) for entry in logs[True]["oplog.rs"].find(head)}
            return [entry for entry in entries if transaction_of(entry) not in sequencers]

        def overlap():
            list(threads.map(write, itertools.islice(numbers, 200)))
            at_home = [entry["ts"] for entry in ticketed(True, "a")]
            for away in ticketed(False, "z"):
                steps = logs[True]["oplog.rs"].find({"lsid": away["lsid"], "txnNumber": away["txnNumber"]})
                phases = [step["ts"] for step in steps if step.get("op") == "c"]
                if any(phases[0] < time < phases[-1] for time in at_home):
                    return True
            return False

        wait_until(overlap, "two batches to overlap")


def transaction_of(entry):
    return entry["lsid"]["id"], entry["txnNumber"]
