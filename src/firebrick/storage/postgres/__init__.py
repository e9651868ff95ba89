"""PostgreSQL: one table on a primary and its standbys."""

from firebrick.storage.postgres.store import connect

__all__ = ["connect"]
