"""A database keeps its rules in its Config, so they change at a commit time, on every server, and are in backups."""

import hashlib
from pathlib import Path
from typing import Literal

from msgspec import Struct, msgpack

from firebrick.database.config import Config
from firebrick.model.errors import SetupError
from firebrick.rules import limits
from firebrick.rules.syntax import Source

SECTION = "rules"


class StoredRules(Struct, frozen=True):
    text: str
    name: str  # of the file, for messages
    # What `choice` goes by:
    origin: Literal["file", "endpoint", "backup", "deploy"]  # "endpoint" is an upload to `dev`
    of_dev: bool = False  # they are the file of a `dev` server, or were deployed to one
    is_particular: bool = False  # their file was named for a database, and is not the general one
    over: str = ""  # of a deploy: the digest of the file whose rules it has replaced

    @staticmethod
    def read(file: Path) -> "StoredRules":
        try:
            with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
                return StoredRules(stream.read(limits.SOURCE_BYTES + 1), str(file), "file")
        except OSError as error:
            raise SetupError(f"cannot read the rules in {file}: {error.strerror}") from None

    @staticmethod
    def of(config: Config) -> "StoredRules | None":
        section = config.sections.get(SECTION)
        return None if section is None else StoredRules.decode(section)

    @staticmethod
    def decode(section: bytes) -> "StoredRules":
        return msgpack.decode(section, type=StoredRules)

    def encode(self) -> bytes:
        return msgpack.encode(self)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def source(self) -> Source:
        return Source(self.text, self.name)
