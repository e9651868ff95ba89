"""How far an index's files have come. It is written after them, so they hold at least what it says."""

import zlib
from pathlib import Path

from msgspec import Struct, msgpack

from firebrick.database import Database
from firebrick.model.errors import FailedPrecondition
from firebrick.search.files import Damaged, write_durably

FILE = "manifest"


class Witness(Struct, frozen=True, array_like=True):
    """The newest change that an index has taken in."""

    time: int = 0
    path: str = ""
    exists: bool = False


class Manifest(Struct):
    time: int  # every commit up to this one is in the files
    visited: int = 0  # by the build
    after: str | None = ""  # the path at which the build goes on; None once it is complete
    witness: Witness = Witness()
    state: bytes = b""  # for `Files`

    def save(self, folder: Path) -> None:
        content = msgpack.encode(self)
        write_durably(folder / FILE, zlib.crc32(content).to_bytes(4), content)

    @staticmethod
    def load(folder: Path) -> "Manifest | None":
        if not (folder / FILE).exists():
            return None
        content = (folder / FILE).read_bytes()
        if zlib.crc32(content[4:]).to_bytes(4) != content[:4]:
            raise Damaged("its manifest has a wrong checksum")
        return msgpack.decode(content[4:], type=Manifest)

    async def check_against(self, database: Database) -> None:
        """The storage may have been replaced by an older copy, or by another database of the same name."""
        if self.time > await database.strong_time() or not await self._is_witnessed(database):
            raise Damaged("it has changes that the database does not")

    async def _is_witnessed(self, database: Database) -> bool:
        witness = self.witness
        if not witness.time:
            return True
        document = await database.at(self.time).get(witness.path)
        if witness.exists or document:
            return document is not None and document.commit_time == witness.time
        try:
            commits, _ = await database.changes(witness.time - 1, witness.time, witness.path.__eq__)
        except FailedPrecondition:  # trimmed, which a copy from before then could not have been
            return True
        return any(commit.changes for commit in commits)
