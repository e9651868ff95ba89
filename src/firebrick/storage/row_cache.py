"""The rows that were read lately. A look here costs far less than a call to RocksDB, even one that hits its caches."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Final

_ENTRY_BYTES: Final = 120  # what Python takes for a row, besides its key and value
_EVICTED_AT_ONCE: Final = 1024  # finding the oldest entry of a dict is slow, and finding the next is not


class RowCache:
    """It has to be told of every write. The rows that have been here longest go first, however much they are used."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._bytes = 0
        self._rows: dict[bytes, bytes] = {}

    def get(self, key: bytes, read: Callable[[bytes], bytes | None]) -> bytes | None:
        value = self._rows.get(key)
        if value is None and (value := read(key)) is not None:
            self._add(key, value)
        return value

    def get_many(self, keys: Sequence[bytes], read: Callable[[list[bytes]], list[bytes | None]]) -> list[bytes | None]:
        values = [self._rows.get(key) for key in keys]
        places = [at for at, value in enumerate(values) if value is None]
        for at, value in zip(places, read([keys[at] for at in places]) if places else [], strict=True):
            if value is not None:
                values[at] = value
                self._add(keys[at], value)
        return values

    def note(self, written: Mapping[bytes, bytes | None]) -> None:
        for key in self._rows.keys() & written.keys():
            value = written[key]
            if value is None:
                self._remove(key)
            else:
                self._bytes += len(value) - len(self._rows[key])
                self._rows[key] = value
        self._evict()

    def clear(self) -> None:
        self._rows, self._bytes = {}, 0

    def _add(self, key: bytes, value: bytes) -> None:
        if key not in self._rows:
            self._rows[key] = value
            self._bytes += len(key) + len(value) + _ENTRY_BYTES
            self._evict()

    def _evict(self) -> None:
        while self._bytes > self._capacity_bytes:
            for key in list(islice(self._rows, _EVICTED_AT_ONCE)):
                self._remove(key)
                if self._bytes < self._capacity_bytes * 63 // 64:
                    return

    def _remove(self, key: bytes) -> None:
        self._bytes -= len(key) + len(self._rows.pop(key)) + _ENTRY_BYTES
