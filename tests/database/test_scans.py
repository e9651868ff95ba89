"""The typed reads, which spare other packages from knowing the keys."""

import ast
from pathlib import Path

from firebrick.database import scans, tree
from firebrick.database.tables import Table
from tests.support.embedded import open_database, write

SOURCE = Path(__file__).parents[2] / "src" / "firebrick"
KNOWS_THE_KEYS = (
    "database/",
    "cluster/",  # holds leases in the Head, and copies whole stores
    "query/planner.py",  # turns a query into ranges of index keys,
    "query/execution.py",  # and follows their rows to documents
    "query/stand_in.py",  # works out the rows that are not stored
    # The Key Visualizer and the life of a write are about keys.
    "insight/heatmap.py",
    "insight/history.py",
    "insight/keynames.py",
    "insight/recorder.py",
    "insight/trends.py",
    "insight/write_plan.py",
    "insight/daily.py",  # keeps its rows beside those of `history`
    "insight/footprint.py",  # measures each table
)


def uses_layout(node):
    if isinstance(node, ast.ImportFrom):
        return any(f"{node.module}.{name.name}".startswith("firebrick.database.layout") for name in node.names)
    return isinstance(node, ast.Attribute) and node.attr == "layout"


def test_only_the_listed_files_use_the_key_layout():
    """Others read through `database.scans`, `database.tree` and `database.tables`."""
    sources = {file.relative_to(SOURCE).as_posix(): file.read_text(encoding="utf-8") for file in SOURCE.rglob("*.py")}
    others = {name: text for name, text in sources.items() if "layout" in text and not name.startswith(KNOWS_THE_KEYS)}
    assert [name for name, text in others.items() if any(map(uses_layout, ast.walk(ast.parse(text))))] == []


async def test_a_table_holds_only_its_own_rows_and_a_clear_spares_the_kept_ones():
    kept, hidden = Table(b"x/", survives_clear=True), Table(b"x/", survives_clear=False)
    async with open_database() as database:
        await kept.commit(database, {b"a1": b"1", b"a2": b"2", b"b": b"3"})
        await hidden.commit(database, {b"a1": b"hidden"})
        await Table(b"x0", survives_clear=True).commit(database, {b"": b"a neighbour"})
        assert await kept.page(database, 1, b"a2") == ({b"a2": b"2"}, True)
        assert await kept.under(b"a").every(database) == {b"1": b"1", b"2": b"2"}
        assert await hidden.get(database, b"a1") == b"hidden"

        async def prepare(draft):
            kept.write(draft, {b"a1": None, b"c": b"4"})
            assert await kept.read(draft, [b"a1", b"b", b"c"]) == [None, b"3", b"4"]

        await database.transact(prepare)
        await database.clear()
        assert await kept.every(database) == {b"a2": b"2", b"b": b"3", b"c": b"4"}
        assert await hidden.every(database) == {}


async def test_walks_go_on_from_where_they_stopped():
    async with open_database() as database:
        await write(database, {path: {} for path in ("a/1", "a/1/a/x", "a/1/b/y", "a/2", "ab/1", "c/1/a/z")})
        snapshot = await database.snapshot()

        async def under(path, level, after=None):
            found, _ = await scans.documents_under(snapshot, path, level, scans.position(after) if after else b"", 9)
            return [document.path for document in found]

        assert await under("a", 0) == ["a/1", "a/2"]
        assert await under("a", 1, after="a/2") == ["a/1/a/x", "a/1/b/y"]
        assert await under("", None, after="a/2") == ["ab/1", "a/1/a/x", "a/1/b/y", "c/1/a/z"]
        assert await scans.paths_in_group(snapshot, "a", "a/1", 2) == (["a/1/a/x", "a/2"], True)
        assert [each async for each in tree.collection_ids(snapshot, 9)] == ["a", "ab", "b"]
        assert await scans.count(database, ["a", "b"]) == 5
