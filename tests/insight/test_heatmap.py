import random
import statistics

import pytest
from google.cloud.firestore import FieldFilter

from firebrick.insight import heatmap, history
from tests.support.watched import put, watched_server


def grid(picture):
    width = picture["columns"]
    return [picture["cells"][row * width : (row + 1) * width] for row in range(len(picture["rows"]))]


def total(picture):
    return sum(picture["cells"]) * picture["column_seconds"]


def centres(picture):
    """For each busy column, the average row of its traffic."""
    columns = [column for column in zip(*grid(picture), strict=True) if any(column)]
    return [statistics.fmean(range(len(column)), column) for column in columns]


def write_orders(db, server, id_of):
    for second in range(10):
        put(db, {f"orders/{id_of(n)}": {"number": n} for n in range(40 * second, 40 * second + 40)})
        server.wait()


def test_sequential_ids_draw_a_diagonal(watched, db):
    write_orders(db, watched, lambda n: f"{n:04}")
    picture = watched.api("heatmap", db, metric="writes")
    assert statistics.correlation(range(10), centres(picture)) > 0.99
    assert (picture["rows"][0]["first"], picture["rows"][-1]["last"]) == ("orders/0000", "orders/0399")
    assert total(picture) == 400


def test_scattered_ids_draw_none_but_their_rising_index_does(watched, db):
    write_orders(db, watched, lambda n: random.randbytes(8).hex())
    picture = watched.api("heatmap", db, metric="writes")
    assert max(centres(picture)) - min(centres(picture)) < 0.4 * len(picture["rows"])

    rows = [row for row in watched.api("heatmap", db, space="indexes")["rows"] if row["group"] == "orders · number"]
    zoomed = watched.api("heatmap", db, space="indexes", low=rows[0]["low"], high=rows[-1]["high"])
    assert statistics.correlation(range(10), centres(zoomed)) > 0.99
    assert zoomed["rows"][-1]["last"].startswith("number = 399 · orders/")


def test_a_hot_document_gets_a_row_of_its_own(watched, db):
    for _ in range(10):
        list(db.get_all([db.document(f"users/{random.randrange(10_000):04}x") for _ in range(100)]))
        for _ in range(5):
            db.document("users/5000").get()
        watched.wait()
    picture = watched.api("heatmap", db, metric="reads")
    cells, row = max(zip(grid(picture), picture["rows"], strict=True), key=lambda pair: sum(pair[0]))
    assert (row["first"], row["last"]) == ("users/5000", "users/5000")
    assert cells[-10:] == [5] * 10
    assert 100 < len(picture["rows"]) < 2 * heatmap.ROWS


def test_each_metric_shows_its_own_traffic(watched, db):
    db.document("written/a").set({"n": 1})
    db.document("read/a").get()
    db.collection("written").where(filter=FieldFilter("n", "==", 1)).get()
    watched.wait()

    def keys(**view):
        return [row["first"] for row in watched.api("heatmap", db, **view)["rows"]]

    assert keys(metric="reads") == ["read/a"]
    assert keys(metric="writes") == keys(metric="queries") == ["written/a"]
    assert keys(space="indexes", metric="queries") == ["n = 1 · written"]
    assert 0 < max(watched.api("heatmap", db, metric="latency")["cells"]) < 120


def test_older_traffic_is_kept_in_wider_columns_and_then_trimmed(watched, db):
    put(db, {f"a/{n}": {} for n in range(10)})
    for shelf in history.HEAT:
        watched.wait(shelf.kept_seconds // 2)
        watched.run(watched.recorder.flush())
        watched.run(watched.recorder.history.trim(watched.second))
        picture = watched.api("heatmap", db, seconds=shelf.kept_seconds)
        assert picture["column_seconds"] == shelf.seconds
        assert total(picture) == pytest.approx(10, rel=0.01)

    async def stored():
        await watched.recorder.history.trim(watched.second + 15 * history.DAY)
        return [base async for base in watched.recorder.history.bases()]

    assert watched.run(stored()) == []


def test_history_outlives_a_restart(tmp_path):
    for run in (1, 2):
        with watched_server(data=tmp_path) as server:
            db = server.client("kept")
            put(db, {f"run{run}/{n}": {} for n in range(5)})
    with watched_server(data=tmp_path) as server:
        server.wait()
        picture = server.api("heatmap", db)
    assert {row["group"] for row in picture["rows"]} == {"run1", "run2"}
    assert total(picture) == 10
