"""Syncing as on macOS, with its call faked: `fsync` only hands data to a drive, and a full sync stores it."""

import errno
import os
import shutil
from random import Random

import pytest

from firebrick.model.errors import SetupError
from firebrick.storage import disk
from firebrick.storage.contract import Swap
from firebrick.storage.rocks import RocksStore
from firebrick.transfer import files

fcntl = pytest.importorskip("fcntl")

F_FULLFSYNC = 51


class Drive:
    def __init__(self, root):
        self.root, self.error = root, None
        self.synced = []  # inodes, in order
        self.lengths = {}  # by name, at the last full sync

    def fcntl(self, descriptor, command):
        assert command == F_FULLFSYNC
        if self.error:
            raise OSError(self.error, os.strerror(self.error))
        self.synced.append(os.fstat(descriptor).st_ino)
        self.lengths |= {file.name: file.stat().st_size for file in self.root.glob("data/rocksdb/anchor/*")}

    def after_power_cut(self, name, *loses):
        """A copy of the data, in which files of these kinds have lost what followed the last full sync."""
        copy = shutil.copytree(self.root / "data", self.root / name)
        for pattern in loses:
            for file in copy.rglob(pattern):
                os.truncate(file, self.lengths.get(file.name, 0))
        return copy


@pytest.fixture
def drive(tmp_path, monkeypatch):
    drive = Drive(tmp_path)
    monkeypatch.setattr(disk, "FULL_SYNC", F_FULLFSYNC)
    monkeypatch.setattr(fcntl, "fcntl", drive.fcntl)
    return drive


def test_a_backup_an_export_and_their_new_folders_are_fully_synced(drive, tmp_path):
    backup, export = tmp_path / "new/backup", tmp_path / "new/export"
    with files.replacing_file(backup) as file:
        file.write(b"x")
    with files.replacing_folder(export) as draft:
        (draft / "part").write_bytes(b"x")
    expected = tmp_path, backup, backup.parent, export / "part", export, export.parent
    assert drive.synced == [path.stat().st_ino for path in expected]


def test_only_a_file_system_without_full_syncs_gets_a_plain_one(drive, tmp_path, monkeypatch):
    plain = []
    monkeypatch.setattr(os, "fsync", plain.append)
    drive.error = errno.EIO
    with pytest.raises(OSError):
        disk.sync(tmp_path)
    drive.error = errno.ENOTSUP
    disk.sync(tmp_path)
    assert len(plain) == 1


async def test_nothing_is_lost_in_whatever_order_the_drive_stores_a_flush_or_a_compaction(drive, tmp_path):
    store, random, rows, cuts = RocksStore(tmp_path / "data"), Random(1), {}, []
    for number, work in enumerate(["nothing", "flush", "compact", "flush", "compact"]):
        batch = {b"%d" % random.randrange(300): random.randbytes(random.choice([100, 5000])) for _ in range(100)}
        await store.apply(batch, Swap(b"swap%d" % number, None, b""))
        rows = rows | batch
        if work == "flush":
            store._db.flush()
        elif work == "compact":
            store._db.compact_range(None, None)
        for loses in (["*.sst", "*.blob", "*.log"], ["MANIFEST-*"], ["*.sst", "*.blob", "*.log", "MANIFEST-*"]):
            cuts.append((drive.after_power_cut(f"cut-{len(cuts)}", *loses), rows))
    unanchored = drive.after_power_cut("unanchored", "*.sst")
    await store.apply({}, Swap(b"last", None, b""))
    links = {file.name for file in tmp_path.glob("data/rocksdb/anchor/*.sst")}
    assert links == {file["name"].lstrip("/") for file in store._db.live_files()}
    await store.close()
    assert not (tmp_path / "data/rocksdb/anchor").exists()

    for folder, rows in cuts:
        store = RocksStore(folder)
        assert await store.get_many(list(rows)) == list(rows.values())
        await store.close()
    shutil.rmtree(unanchored / "rocksdb/anchor")
    with pytest.raises(SetupError, match="Corruption"):
        RocksStore(unanchored)


async def test_a_sound_folder_is_not_taken_back_to_its_anchor(drive, tmp_path):
    """As when a release that knows no anchor has used it since."""
    store = RocksStore(tmp_path / "data")
    await store.apply({}, Swap(b"early", None, b"1"))
    store._db[b"late"] = b"2"
    store._db.flush()
    copy = drive.after_power_cut("copy")
    await store.close()
    store = RocksStore(copy)
    assert await store.get_many([b"early", b"late"]) == [b"1", b"2"]
    await store.close()
