"""Where an engine keeps the rows: key ranges, each on one shard, which is a group of replicas under a leader.

The embedded engine and PostgreSQL have one range on one shard. MongoDB has many, and can split and move them.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from firebrick.storage.contract import StorageError, Store


@dataclass(frozen=True)
class Replica:
    address: str
    role: Literal["leader", "follower", "witness", "member", "down"]
    """A witness votes but never leads. "member" is for a replica whose role the engine would not tell."""


@dataclass(frozen=True)
class Shard:
    name: str
    replicas: tuple[Replica, ...]

    @property
    def leader(self) -> str | None:
        return next((replica.address for replica in self.replicas if replica.role == "leader"), None)


@dataclass(frozen=True)
class Range:
    """The keys with `start <= key < end`. The first range starts at b"", and the last has no end."""

    start: bytes
    end: bytes | None
    shard: str


@dataclass(frozen=True)
class Topology:
    engine: Literal["rocksdb", "postgresql", "mongodb"]
    shards: tuple[Shard, ...]
    ranges: tuple[Range, ...]
    """In key order, with no gaps."""

    @property
    def can_split(self) -> bool:
        return len(self.shards) > 1

    def range_of(self, key: bytes) -> Range:
        return self.ranges[bisect_right(self.ranges, key, key=lambda span: span.start) - 1]

    def touched(self, keys: Iterable[bytes]) -> list[Range]:
        """The ranges that hold any of the keys, in key order."""
        return sorted(set(map(self.range_of, keys)), key=lambda span: span.start)

    def needs_two_phases(self, keys: Iterable[bytes]) -> bool:
        """Whether a batch of these keys spans shards. Ranges that share a shard share its log, and commit as one."""
        return len({span.shard for span in self.touched(keys)}) > 1


class SharedStore(Store):
    """An engine that runs apart from Firebrick, for any number of servers."""

    shared = True

    @abstractmethod
    async def topology(self) -> Topology:
        """Ask the engine how it is laid out now."""

    async def restore_leaders(self) -> None:
        """Move leadership back to the replicas that are preferred, for an engine that does not do so by itself."""

    async def isolate(self, start: bytes, end: bytes, shard: str | None = None) -> str:
        """Make `start <= key < end` a range of its own, move it, and keep it there until `release`.

        Returns the shard, which by default is the one with the fewest isolated ranges, other than its present one.
        An isolated range that overlaps the new one is released. Reads and writes go on meanwhile.
        """
        raise StorageError("this engine keeps all keys in one range")

    async def release(self, start: bytes, end: bytes) -> None:
        """Hand the isolated ranges that overlap these keys back to the engine, to balance and merge as it likes."""


async def describe(store: Store) -> Topology:
    """The topology of any store, the embedded one included."""
    if isinstance(store, SharedStore):
        return await store.topology()
    return Topology("rocksdb", (Shard("local", (Replica("this process", "leader"),)),), (Range(b"", None, "local"),))
