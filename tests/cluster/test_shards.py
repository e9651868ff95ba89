"""What MongoDB itself reports of where rows lie and how commits are made."""

import pytest

from firebrick.database.layout import FIRST_DATABASE_ID, Layout
from tests.support.cluster import servers_on, status
from tests.support.engines import isolate, shared_engine, storage_url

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
