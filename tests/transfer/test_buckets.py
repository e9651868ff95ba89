"""The commands that move data, with URLs of a real S3 server."""

import os

import pandas
import pytest

from tests.support.buckets import s3_server
from tests.support.clients import new_project
from tests.support.transfer import command, contents, put


@pytest.fixture(scope="module", autouse=True)
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as bucket:
        yield bucket


@pytest.mark.parametrize(
    ("save", "load", "name"),
    [("backup", "restore", "a b.backup"), ("export", "import", "folder"), ("export", "import", "a.csv")],
)
def test_there_and_back(server, project, database, save, load, name):
    count = 12 if save == "backup" else 1  # so that it is sent in parts
    put(server, database, {"a/1": {"n": 1}})
    for n in range(count):
        put(server, database, {f"a/large{n}": {"data": os.urandom(900_000)}})
    url, copy, only = f"s3://bucket/{project}/{name}", new_project(), ["--collection", "a"] * (name == "a.csv")
    assert f" to {url}" in command(server, save, url, "--project", project, *only)
    command(server, load, url, "--project", copy)
    assert contents(server, copy) == contents(server, project)


def test_an_earlier_copy_is_guarded_there_too(server, project, database, bucket, rest):
    put(server, database, {"a/1": {"n": 1}})
    for arguments in (["backup", "s3://bucket/b"], ["export", "s3://bucket/e"]):
        command(server, *arguments, "--project", project)
    command(server, "export", "s3://bucket/a.parquet", "--collection", "a", "--project", project)
    assert pandas.read_parquet(bucket / "a.parquet")["n"].sum() == 1
    before = (bucket / "b").read_bytes()
    rest.delete(f"/emulator/v1/{database}/documents")
    assert "kept in s3://bucket/b" in command(server, "backup", "s3://bucket/b", "--project", project, fails=True)
    assert "not empty" in command(server, "export", "s3://bucket/e", "--project", project, fails=True)
    assert (bucket / "b").read_bytes() == before


def test_what_is_missing_is_named(server, monkeypatch):
    assert "s3://bucket/absent does not exist" in command(server, "restore", "s3://bucket/absent", fails=True)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "set AWS_ACCESS_KEY_ID" in command(server, "import", "s3://bucket/absent", fails=True)
