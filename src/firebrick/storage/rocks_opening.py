"""How RocksDB is set up and opened."""

import contextlib
from pathlib import Path
from typing import Any

import rocksdict

from firebrick.model.limits import KIB, MIB
from firebrick.storage import blobs
from firebrick.storage.anchor import Anchor
from firebrick.storage.folder import DataFolder

CACHE_BYTES = 128 * MIB  # of blocks, and as much again of rows


def _options() -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)  # or else it pickles
    options.set_write_buffer_size(4 * MIB)  # a small skip list takes inserts faster, since it stays in the CPU's cache
    options.set_min_write_buffer_number_to_merge(6)
    options.set_max_write_buffer_number(18)
    options.set_allow_concurrent_memtable_write(False)
    options.set_memtable_prefix_bloom_ratio(0.03)  # so that a get need not search each skip list
    options.set_memtable_whole_key_filtering(True)
    options.set_level_zero_file_num_compaction_trigger(8)  # each such compaction rewrites all of the next level
    options.set_max_bytes_for_level_base(64 * MIB)  # which is therefore kept small
    options.set_level_zero_slowdown_writes_trigger(40)  # twice the default: a burst of writes is soon over
    options.set_level_zero_stop_writes_trigger(80)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(MIB)
    # So that scans need not walk tombstones. One flush of ordinary updates has too few in a row to set this off.
    options.add_compact_on_deletion_collector_factory(49_152, 48_000, 0.6)
    # RocksDB's default would silently drop everything after a damaged record, and not just a write that was cut short.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    # A reused log would sync sooner. But after a crash, a user's old bytes past its end could be replayed as records.
    options.set_recycle_log_file_num(0)
    options.set_bytes_per_sync(MIB)  # or the log's syncs would wait behind that of a whole table
    blobs.configure(options)
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(10, False)
    table.set_block_size(16 * KIB)
    table.set_block_cache(rocksdict.Cache(CACHE_BYTES))
    options.set_block_based_table_factory(table)
    return options


def in_memory(scratch: str) -> rocksdict.Rdict:
    """rocksdict keeps a settings file of its own in the folder `scratch`."""
    options = _options()
    options.set_env(rocksdict.Env.mem_env())
    return _default_family(rocksdict.Rdict(scratch, options), logged=False)


def to_write(folder: DataFolder, salvaging: bool = False) -> rocksdict.Rdict:
    options = _options()
    if salvaging:
        options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.point_in_time())
    try:
        folder.make_room()
        Anchor(folder.engine).recover(lambda: _is_sound(folder))
        # Unless the family is named, rocksdict reopens it with no Bloom filter and a small cache of its own.
        return _default_family(rocksdict.Rdict(str(folder.engine), options, {"default": options}))
    except Exception as error:
        raise folder.unopened(str(error)) from error


def to_read(folder: DataFolder) -> rocksdict.Rdict:
    options = _options()
    return rocksdict.Rdict(str(folder.engine), options, {"default": options}, rocksdict.AccessType.read_only(False))


def salvage(path: Path) -> None:
    """Cut a damaged log back to its last sound record."""
    with contextlib.closing(DataFolder(path)) as folder:
        to_write(folder, salvaging=True).close()


def _default_family(db: rocksdict.Rdict, logged: bool = True) -> rocksdict.Rdict:
    """Or else each read looks the family up by name."""
    writing: Any = rocksdict.WriteOptions()
    writing.disable_wal, writing.no_slowdown = not logged, True
    db.set_write_options(writing)
    return db.get_column_family("default")


def _is_sound(folder: DataFolder) -> bool:
    try:
        cursor = to_read(folder).iter()
        cursor.seek_to_first()
        while cursor.valid():
            cursor.next()
        cursor.status()
    except Exception:
        return False
    return True
