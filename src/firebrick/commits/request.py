"""A client's request to write, whichever RPC it came by."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from firebrick.database import Database, mutations
from firebrick.database.changeset import Changeset
from firebrick.database.committed import Committed
from firebrick.database.mutations import Mutation
from firebrick.database.pacing import Pacer
from firebrick.model.caller import Caller
from firebrick.model.errors import FirestoreError, InvalidArgument, excerpt
from firebrick.model.protos import Message


@dataclass(slots=True)
class Writes:
    messages: Sequence[bytes]  # each a serialized `Write`
    transaction: bytes = b""  # the id of one that the sequencer holds
    atomic: bool = True  # or else each write is to a different document, and fails alone
    returns_document: bool = False  # the answer is to have the document that the first write leaves
    id: bytes = b""  # in a cluster, to find its commit by if the answer is lost

    @staticmethod
    def serialized(writes: Sequence[Message]) -> Sequence[bytes]:
        """The `messages` for a request's writes, which are bytes already if it was parsed as `protos.UNOPENED`."""
        return writes if not writes or isinstance(writes[0], bytes) else [each.SerializeToString() for each in writes]

    async def parse(self, database: Database) -> list[Mutation]:
        name, enterprise = database.name, database.config.enterprise
        writes, pacer = [], Pacer()
        for message in self.messages:
            writes.append(mutations.parse_serialized(message, name, enterprise))
            if pacer.due():
                await pacer.rest()
        for path, count in () if self.atomic else Counter(write.path for write in writes).most_common(1):
            if count > 1:
                raise InvalidArgument(
                    f"the same document cannot be written more than once in a single request: {excerpt(path)}."
                )
        return writes


class Parsed(Protocol):
    """A commit outside any transaction, which writes each document once, and so may join a group."""

    caller: Caller
    writes: list[Mutation]
    is_cancelled: bool
    task: asyncio.Task[object] | None  # to be cancelled with it

    @property
    def messages(self) -> Sequence[bytes]: ...

    def takes_turn(self) -> bool: ...


Outcome: TypeAlias = Changeset | Committed | FirestoreError | None
"""Of a commit in a group. None says that nothing was done, and that it is to be sent by itself."""
