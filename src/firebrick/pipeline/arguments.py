"""Reading the arguments and options of one stage, with errors that name it."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import TypeVar

from firebrick.model import paths
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import Reference
from firebrick.pipeline.expressions import Expression
from firebrick.pipeline.parser import Parser, field_path

T = TypeVar("T")


class Stage:
    def __init__(
        self, parser: Parser, message: Message, arguments: tuple[int, int | None], options: Collection[str]
    ) -> None:
        """`arguments` says how many it takes, at least and at most."""
        self.parser = parser
        self.name: str = message.name
        self.args: list[Message] = list(message.args)
        self._options = message.options
        least, most = arguments
        if len(self.args) < least or (most is not None and len(self.args) > most):
            wanted = least if least == most else f"at least {least}" if most is None else f"{least} or {most}"
            raise self.invalid(f"takes {wanted} argument{'' if (most or least) == 1 else 's'}, not {len(self.args)}")
        for option in set(self._options).difference(options):
            raise self.invalid(f"has no option {excerpt(option)}")

    def invalid(self, problem: str) -> InvalidArgument:
        return InvalidArgument(f"The stage {self.name!r} {problem}.")

    def option(self, name: str) -> Message | None:
        return self._options.get(name)

    def text(self, message: Message, what: str) -> str:
        return str(self.parser.constant(message, f"The {what} of {self.name!r}", "a string", str))

    def choice(self, message: Message, what: str, choices: Mapping[str, T]) -> T:
        text = self.text(message, what)
        if text.lower() not in choices:
            raise self.invalid(f"has no {what} {excerpt(text)}: use one of {', '.join(choices)}")
        return choices[text.lower()]

    def count(self, message: Message, what: str) -> int:
        number = int(self.parser.constant(message, f"The {what} of {self.name!r}", "an integer", int))
        if number < 0:
            raise self.invalid(f"takes a {what} that is not negative, and was given {number}")
        return number

    def path(self, message: Message) -> str:
        """Of a reference to something in this database."""
        reference = self.parser.constant(message, f"The path of {self.name!r}", "a reference", Reference)
        database, path = paths.split_name(reference.name)
        if database != self.parser.request.database:
            raise self.invalid(f"refers to {excerpt(reference.name)}, which is in another database")
        return path

    def collection(self, message: Message) -> str:
        path = self.path(message)
        if not path or path.count("/") % 2:
            raise self.invalid(f"takes the path of a collection, not {excerpt('/' + path)}")
        paths.check_document_path(f"{path}/id")
        return path

    def field(self, message: Message) -> FieldPath:
        if message.HasField("field_reference_value"):
            return field_path(message.field_reference_value)
        return field_path(self.text(message, "field name"))

    def entries(self, message: Message) -> dict[str, Message]:
        """In the order of their keys, because a protobuf map has none of its own."""
        if not message.HasField("map_value"):
            kind = message.WhichOneof("value_type") or "nothing"
            raise self.invalid(f"takes a map. Expected fields to be MAP_VALUE, but was {kind.upper()}")  # as hosted
        return {key: message.map_value.fields[key] for key in sorted(message.map_value.fields)}

    def aliased(self, message: Message) -> dict[FieldPath, Message]:
        pairs = sorted(((field_path(key), value) for key, value in self.entries(message).items()), key=lambda p: p[0])
        for (path, _), (following, _) in pairwise(pairs):
            if path == following:
                raise self.invalid(f"uses the name {excerpt(paths.format_field(path))} twice")
        return dict(pairs)  # a map is assigned before the fields within it

    def assignments(self, message: Message) -> dict[FieldPath, Expression]:
        return {path: self.parser.expression(value) for path, value in self.aliased(message).items()}
