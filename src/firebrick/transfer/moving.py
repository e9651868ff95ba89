"""Deciding where imported data goes, and rewriting names and references so that they follow it."""

from collections.abc import Collection

from firebrick.model import decoding, paths, protos, wire
from firebrick.model.errors import InvalidArgument
from firebrick.model.protos import Message


class Move:
    """If the data comes from one project, `project` is where it goes. If from several, `project` picks one of them.

    `database_id` works in the same way.
    """

    def __init__(self, sources: Collection[str], project: str | None = None, database_id: str | None = None) -> None:
        chosen = [paths.parse_database(name) for name in sources]
        for part, (noun, wanted) in enumerate((("project", project), ("database", database_id))):
            present = sorted({source[part] for source in chosen})
            if wanted and len(present) > 1:
                if wanted not in present:
                    raise InvalidArgument(
                        f"This data comes from several {noun}s ({', '.join(present[:20])}), which cannot all become "
                        f"{wanted!r}. Name one of them, or none."
                    )
                chosen = [source for source in chosen if source[part] == wanted]
        self.targets = {
            paths.database_name(p, d): paths.database_name(project or p, database_id or d) for p, d in chosen
        }
        """The name of each database's destination. Databases that are left behind are not here."""
        self._projects = {p: project or p for p, _ in chosen}
        self._last = b"", b""  # how the last document's name began, and how it begins now
        self._moves = any(source != target for source, target in self.targets.items())
        for target in self.targets.values():
            paths.parse_database(target)

    def apply(self, documents: list[bytes]) -> list[bytes]:
        return [self._moved(document) for document in documents] if self._moves else documents

    def _moved(self, document: bytes) -> bytes:
        if document.count(b"/databases/") == 1:  # so it holds no reference
            start, end = decoding.span(document, 1)
            source, target = self._last
            if not (source and document.startswith(source, start)):
                name = "/".join(document[start:end].decode().split("/", 4)[:4]) + "/"
                source, target = self._last = name.encode(), self._renamed(name).encode()
            return wire.field(1, target + document[start + len(source) : end]) + document[end:]
        message = protos.Document.FromString(document)
        message.name = self._renamed(message.name)
        for value in message.fields.values():
            self._follow(value)
        return bytes(message.SerializeToString())

    def _follow(self, value: Message) -> None:
        match value.WhichOneof("value_type"):
            case "reference_value":
                value.reference_value = self._renamed(value.reference_value)
            case "array_value":
                for element in value.array_value.values:
                    self._follow(element)
            case "map_value":
                for entry in value.map_value.fields.values():
                    self._follow(entry)

    def _renamed(self, name: str) -> str:
        _, project, _, database_id, rest = name.split("/", 4)
        target = self.targets.get(paths.database_name(project, database_id))
        return f"{target or paths.database_name(self._projects.get(project, project), database_id)}/{rest}"
