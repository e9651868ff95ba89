"""A batch in the form that RocksDB takes. It is apart from `rocks` so that it can be compiled."""

from typing import Any

import rocksdict

from firebrick.storage.contract import Batch


def of(batch: Batch) -> tuple[Any, list[bytes]]:
    """Also gives the keys. They go in order, since the skip list takes neighbours faster."""
    rows: Any = rocksdict.WriteBatch(True)
    keys = sorted(batch)
    for key in keys:
        value = batch[key]
        if value is None:
            del rows[key]
        else:
            rows[key] = value
    return rows, keys
