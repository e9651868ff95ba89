"""Parquet and CSV exports, as DuckDB and pandas read them, and `--since`."""

import csv
import io
import json
import math
import random
from datetime import UTC, datetime

import duckdb
import pandas
import pytest
from click.testing import CliRunner

from firebrick import cli
from firebrick.database import replay
from firebrick.model import clock
from firebrick.model.values import GeoPoint, Reference, Timestamp, Vector
from firebrick.transfer import plain
from firebrick.transfer.tables import columns, writing
from tests.support.servers import embedded
from tests.support.transfer import command, contents, put

FORMULAS = ["=1+1", "+47 555", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "''+1"]


@pytest.fixture
def run(server, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: command(server, *arguments, "--project", project, **options)


def sql(query):
    return duckdb.connect(config={"autoinstall_known_extensions": False}).sql(query).fetchall()


@pytest.fixture
def orders(server, database):
    return put(
        server,
        database,
        {
            "orders/1": {"total": 5, "count": 2, "paid": True, "to": {"city": "Tromsø"}, "at": Timestamp(1_500_000)},
            "orders/2": {"total": 2.5, "count": 3, "paid": False, "to": None, "tags": ["a", "b"]},
            "shops/x/orders/3": {"total": "n/a", "items": [{"n": 1}], "spot": GeoPoint(1.5, 2.5)},
            "users/ann": {"total": 100},
        },
    )


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_duckdb_and_pandas_sum_without_casts(run, orders, form):
    assert "total leaves out 1 value" in run("export", f"o.{form}", "--collection", "orders")
    query = f'select sum(total), sum(count), count_if(paid), max("to.city"), max(epoch_ms("at")) from \'o.{form}\''
    assert sql(query) == [(7.5, 5, 1, "Tromsø", 1500)]
    assert sql(f"select __path__, __id__::text, __other__, epoch_us(__updated__) from 'o.{form}' order by 2") == [
        ("orders/1", "1", None, time := clock.from_proto(orders)),
        ("orders/2", "2", '{"to":null}', time),
        ("shops/x/orders/3", "3", '{"total":"n/a"}', time),
    ]
    frame = getattr(pandas, f"read_{form}")(f"o.{form}")
    assert (frame["total"].sum(), frame["count"].sum(), len(frame)) == (7.5, 5, 3)


def test_parquet_has_types_for_arrays_points_and_vectors(run, server, database):
    ann = Reference(f"{database}/documents/users/ann")
    first = {
        "tags": ["a"],
        "sizes": [1, 2.5],
        "spot": GeoPoint(1.5, 2.5),
        "v": Vector.of([1.0]),
        "raw": b"\0",
        "by": ann,
    }
    first |= {"items": [{"n": 1}], "x": math.inf, "at": Timestamp(clock.FIRST_TIME)}
    put(server, database, {"a/1": first, "a/2": {"sizes": [2**60 + 1], "x": 2**60 + 1}})
    run("export", "a.parquet", "--collection", "a")
    one, two = sql("""select tags, sizes, spot.latitude, v, raw, "by", items, x, __other__ from 'a.parquet'""")
    assert one == (["a"], [1.0, 2.5], 1.5, [1.0], b"\0", ann.name, '[{"n":1}]', math.inf, None)
    assert json.loads(two[-1]) == {"sizes": [2**60 + 1], "x": 2**60 + 1}


def some_value(rng, database, depth=0):
    scalars = [None, True, 0.5, -0.0, 1e300, 1e-7, math.nan, -math.inf, 2**63 - 1, b"", b"\xfb\xff", Timestamp(0)]
    scalars += [Timestamp(clock.FIRST_TIME), Reference(f"{database}/documents/a/b"), GeoPoint(1, 2), Vector.of([1.0])]
    scalars += ["", " ", "007", "12", "1,234", "true", "[1]", 'a,"b"\r\nc\0', "2024-01-01T00:00:00Z", "é😀", *FORMULAS]
    match rng.randrange(6 if depth < 2 else 4):
        case 4:
            return rng.sample(scalars, rng.randrange(3))
        case 5:
            return {name: some_value(rng, database, depth + 1) for name in rng.sample(NAMES, rng.randrange(3))}
    return rng.choice(scalars)


NAMES = ["a", "a.b", "=x", " b ", "c`d", "No.", "first name", "e;f;g;h;i;j;k;l;m;n;o;p;q;r;s;t;u;v;w;x;y;z" * 3]


@pytest.mark.parametrize("seed", range(3))
def test_a_csv_export_imports_as_the_same_documents(run, server, project, database, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(writing, "_BATCH_DOCUMENTS", 2)
    monkeypatch.setattr(columns, "FIELDS_MAX", (1000, 1000, 30)[seed])
    monkeypatch.setattr(columns, "MAP_FIELDS_MAX", (100, 2, 100)[seed])
    names = [*NAMES, *map(str, range(80))]
    written = {
        f"t/{id_}": {name: some_value(rng, database) for name in rng.sample(names, 50)} for id_ in ("=1", "2", "c")
    }
    put(server, database, written | {"t/empty": {}})
    before = contents(server, project)
    run("export", "t.parquet", "--collection", "t")
    run("export", "t.csv", "--collection", "t")
    run("delete", "t", "--recursive")
    run("import", "t.csv")
    assert contents(server, project) == before


@pytest.mark.parametrize("paths", [["a/1", "a/10", "a/2"], ["a/1", "a/1/a/1", "a/2"], ["b/1/a/1", "b/2/a/1"]])
def test_a_table_has_its_whole_group_and_no_neighbour(run, server, database, paths):
    put(server, database, {path: {} for path in (*paths, "a/1/b/1", "aa/1", "b/1/c/1")})
    run("export", "a.parquet", "--collection", "a")
    assert [path for (path,) in sql("select __path__ from 'a.parquet'")] == paths


def test_formulas_stay_text(run, server, database, tmp_path):
    put(server, database, {f"a/-{n}": {"=h": text, "n": -1} for n, text in enumerate(FORMULAS)})
    run("export", "a.csv", "--collection", "a")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text("utf-8-sig"))))
    assert [(row["__id__"], row["'=h"], row["n"]) for row in rows] == [
        (f"'-{n}", f"'{text}", "-1") for n, text in enumerate(FORMULAS)
    ]


def test_a_map_that_is_keyed_by_ids_is_one_column(run, server, database):
    put(server, database, {f"a/{n}": {"members": {f"user{n}": True}} for n in range(101)})
    run("export", "a.parquet", "--collection", "a")
    assert sql("select members from 'a.parquet' limit 1") == [('{"user0":true}',)]


def test_a_dash_is_standard_output(server, project, orders):
    def piped(*arguments):
        arguments = ["export", "-", "--collection", "orders", *arguments, "--server", server.address]
        result = CliRunner().invoke(cli.main, [*arguments, "--project", project], catch_exceptions=False)
        assert "Exported 3 documents" in result.stderr
        return io.BytesIO(result.stdout_bytes)

    assert [json.loads(line)["path"] for line in piped()] == ["orders/1", "orders/2", "shops/x/orders/3"]
    assert pandas.read_csv(piped("--format", "csv"))["total"].sum() == 7.5
    assert pandas.read_parquet(piped("--format", "parquet"))["total"].sum() == 7.5


def test_changes_bring_an_earlier_table_up_to_date(tmp_path, project, database, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(replay, "_ENTRIES_PER_READ", 2)
    rng = random.Random(0)
    with embedded() as server:
        db = server.client(project)

        def export(name, *flags):
            printed = command(server, "export", name, "--collection", "a", *flags)
            return printed.rpartition("--since ")[2].strip()

        put(server, database, {f"a/{n}": {"n": 0} for n in range(20)})
        since, touched = export("old.parquet"), set()
        for step in range(1, 40):
            document = db.document(f"{rng.choice('aab')}/{rng.randrange(15, 25)}")
            is_deletion = rng.random() < 0.7 and document.get().exists
            document.delete() if is_deletion else document.set({"n": step})
            touched |= {document.path} if document.path < "b" else set()
        later = export("changes.parquet", "--since", since)
        export("changes.jsonl", "--since", since)
        export("new.parquet")
        export("none.csv", "--since", later)
        assert "give --replace" in command(server, "export", "changes.jsonl", "--since", later, fails=True)
    assert sorted(path for (path,) in sql("select __path__ from 'changes.parquet'")) == sorted(touched)
    merged = """select __path__, n from 'old.parquet' anti join 'changes.parquet' using (__path__)
                union all select __path__, n from 'changes.parquet' where not __deleted__"""
    assert sorted(sql(merged)) == sorted(sql("select __path__, n from 'new.parquet'"))
    lines = map(json.loads, (tmp_path / "changes.jsonl").read_text().splitlines())
    deleted = sql("select __path__ from 'changes.parquet' where __deleted__")
    assert [(line["path"],) for line in lines if line.get("deleted")] == deleted != []
    assert pandas.read_csv("none.csv").empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["o.xlsx", "--collection", "orders"], "writes no .xlsx"),
        (["o.csv.gz", "--collection", "orders"], "writes no .gz"),
        (["o.PARQUET"], "name it with --collection"),
        (["o.csv", "--collection", "ordres"], "has no documents"),
        (["o", "--since", datetime.now(UTC).isoformat()], "cannot hold deletions"),
        (["o.jsonl", "--since", "2020-01-01"], "kept only from"),
        (["-", "--format", "google"], "cannot go to standard output"),
    ],
)
def test_refusals_leave_nothing(run, orders, tmp_path, arguments, message):
    assert message in run("export", *arguments, fails=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("inner", [1.5, None, math.nan, -math.inf, b"\xff", Timestamp(1), GeoPoint(1.0, 2.0)])
def test_a_column_of_json_is_written_as_each_cell_would_be(inner):
    values = [[1, "é"], {"b": [{"deep": [2.0, inner]}], "a": True}]
    assert plain.each_to_json(values) == [plain.to_json(value) for value in values]
