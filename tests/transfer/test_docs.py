"""The examples in the pages on moving data."""

import shlex
import shutil
from pathlib import Path

import duckdb
import pytest

from tests.support.docs import blocks
from tests.support.servers import embedded
from tests.support.transfer import EXPORT, command, contents, expected, put


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("firebrick ")]
    return [shlex.split(line.partition(" > ")[0])[1:] for line in lines]


def test_the_terminal(start_server):
    server = start_server("--ephemeral")
    printed = [command(server, *arguments) for arguments in commands("terminal.md")]
    assert '"city": "Oslo"' in printed[5]
    assert ('"Ann"' in printed[6], '"users/ann"' in printed[7], printed[8]) == (True, True, "1\n")
    assert contents(server, "demo") == {}


def test_tables(tmp_path, monkeypatch, capsys, database, project):
    monkeypatch.chdir(tmp_path)
    Path("customers.csv").write_text("email,age\nann@example.com,31\n")
    with embedded() as server:
        put(server, database, {f"orders/{n}": {"total": n, "address": {"city": "Oslo"}} for n in (20, 22)})
        printed = [command(server, *arguments) for arguments in commands("tables.md")]
        since = printed[0].split()[-1]
        assert "customers/ann@example.com" in contents(server, project)
        command(server, "delete", "orders/20")
        command(server, "set", "orders/1", "total=1")
        command(server, "export", "changes.parquet", "--collection", "orders", "--since", since)
    exec(blocks("tables.md", "python")[0], {})
    assert capsys.readouterr().out.count("42") == 2
    assert duckdb.sql(blocks("tables.md", "sql")[0]).sum("total").fetchall() == [(23,)]


def test_moving_in_and_out_and_backups(start_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXPORT / "firestore_export", "snapshot")
    (_, *flags), _gcloud, *others = commands("migrating.md")
    server = start_server(*flags, cwd=tmp_path)
    for arguments in others:
        command(server, *arguments)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    for arguments in commands("backups.md"):
        command(server, *arguments)
    for project in ("shop", "shop-copy", "shop-restored"):
        assert contents(server, project) == expected(project)

    Path("line.jsonl").write_text(blocks("migrating.md", "json")[0])
    command(server, "import", "line.jsonl", "--project", "lines")
    assert contents(server, "lines")["users/ann"]["score"] == {"doubleValue": pytest.approx(2)}

    monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", server.address)
    exec(blocks("admin.md", "python")[0], {})
    assert Path("firebrick-data/files/exports/orders/orders.overall_export_metadata").is_file()
    assert server.stop() == 0
    assert Path("emulator-data/firebase-export-metadata.json").is_file()
