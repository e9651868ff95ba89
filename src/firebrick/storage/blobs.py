"""Large values, which RocksDB keeps in *blob files* so that compaction need not copy them again and again.

A blob file goes once none of its values is in use. To free one that is partly in use, compaction has to move the rest.
RocksDB would do that to the oldest files at every chance, however little it gained. So it is allowed to only while
there is much to gain, and for no more than the disk has room for.
"""

import contextlib
from typing import Any

import rocksdict

from firebrick.model.limits import KIB, MIB

VALUE_BYTES = 4 * KIB  # a smaller value is quicker to scan among its neighbours
_FILE_BYTES = 32 * MIB
_WASTE_TOLERATED = 1 / 3
_WASTE_TOLERATED_WHEN_SHORT = 1 / 20
_MOVED_BYTES = 8 * _FILE_BYTES  # at a time, or a quarter of all if that is more


def configure(options: rocksdict.Options) -> None:
    options.set_enable_blob_files(True)
    options.set_min_blob_size(VALUE_BYTES)
    options.set_blob_file_size(_FILE_BYTES)
    options.set_blob_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_blob_gc_force_threshold(0)  # or a database that is otherwise idle would never move any


class Collector:
    """For one opening of RocksDB."""

    def __init__(self) -> None:
        self._share = 0.0  # of the files, oldest first, whose values are being moved

    def adjust(self, db: Any, free_bytes: float, is_short: bool) -> None:
        total = db.property_int_value("rocksdb.live-blob-file-size")
        waste = db.property_int_value("rocksdb.live-blob-file-garbage-size")
        share = 0.0
        if waste > total * (_WASTE_TOLERATED_WHEN_SHORT if is_short else _WASTE_TOLERATED):
            moved = min(max(total / 4, _MOVED_BYTES), free_bytes / 2, total)
            share = moved * 100 // total / 100
        if share != self._share:
            settings = {"enable_blob_garbage_collection": share > 0, "blob_garbage_collection_age_cutoff": share}
            with contextlib.suppress(Exception):  # it saves them in a file, for which there may be no room
                db.set_options({name: str(value).lower() for name, value in settings.items()})
                self._share = share
