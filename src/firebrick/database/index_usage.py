"""What this server's queries have asked of one database's indexes since it started."""

import asyncio
import collections
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakValueDictionary

from firebrick.database.config import Config, IndexSpec
from firebrick.database.options import IndexMode


class IndexesBeside(Protocol):
    """This server's vector and text indexes, which `search` keeps."""

    def progress(self, spec: IndexSpec) -> int | None:
        """How many documents its build has visited; None if it is not being built."""


@dataclass
class IndexUsage:
    mode: IndexMode
    uses: collections.Counter[int] = field(default_factory=collections.Counter)  # by index id; 0 for automatic ones
    warned: set[IndexSpec] = field(default_factory=set)  # missing indexes that have been logged
    lacking: dict[Hashable, list[IndexSpec]] = field(default_factory=dict)  # by what recent queries needed
    lacking_in: Config | None = None
    requests: dict[tuple[str, bytes], asyncio.Task[None]] = field(default_factory=dict)  # `want`s in flight
    scanned: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    """Documents read for want of a field's rows, by collection id and top-level field."""
    generation: int = 0  # of those documents
    turns: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    """By collection id. Queries that read many such documents take turns, lest they starve the build."""
    beside: IndexesBeside | None = None

    def progress_beside(self, spec: IndexSpec) -> int | None:
        """Each server builds its own vector and text indexes, so the Config has them as ready from the start."""
        return None if spec.has_rows or self.beside is None else self.beside.progress(spec)
