"""MongoDB: one collection, sharded by key range, on a replica set per shard."""

from firebrick.storage.mongodb.store import connect

__all__ = ["connect"]
