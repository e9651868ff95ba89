"""A `Write` message, checked once, and its effect on a document."""

from collections.abc import Mapping, Sequence
from typing import Final, Literal

from mypy_extensions import i64, mypyc_attr

from firebrick.database.transforms import Transform, apply_transform, check_together, parse_transform, reported
from firebrick.model import admission, clock, codec, decoding, documents, limits, paths, protos, wire
from firebrick.model.documents import Document
from firebrick.model.errors import AlreadyExists, FailedPrecondition, FirestoreError, InvalidArgument, NotFound, excerpt
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import ABSENT, Fields, Value

_FUTURE_SECONDS = 600  # commit times can run ahead of this clock, after a restart or a change of sequencer
_SHORT_PATH = limits.MASK_PATH_BYTES // 4  # characters that fit the limit whatever their encoding
_UPDATE: Final = 0x0A  # the tags of two of a `Write`'s operations
_DELETE: Final = 0x12
_REMAINDER_BYTES: Final = 512
_REMAINDERS_MAX: Final = 512
_UNOPENED_WRITE: Final = protos.UNOPENED[protos.Write]


@mypyc_attr(acyclic=True)
class Mutation:
    def __init__(
        self, path: str, kind: Literal["update", "delete", "verify"], body: bytes = b"", fields: Fields | None = None
    ) -> None:
        self.path = path
        self.kind = kind
        self.body = body  # a serialized Document with only a name and fields
        self.fields = fields  # the same fields, decoded
        self.mask: Sequence[FieldPath] | None = None  # None replaces the whole document
        self.transforms: Sequence[Transform] = ()
        self.exists: bool | None = None  # preconditions
        self.update_time: int | None = None
        self.times: tuple[int, int] | None = None  # create and update times to keep, when restoring


_by_remainder: Final[list[dict[bytes, Mutation]]] = [{}, {}, {}, {}]  # for each operation in each edition


def parse_write(write: Message, database: str, enterprise: bool) -> Mutation:
    """Its document may still be serialized, as in `protos.UNOPENED`."""
    kind = write.WhichOneof("operation")
    transforms = write.update_transforms
    if kind == "update":
        mutation = parse_update(write.update, database, enterprise, "write")
        if write.HasField("update_mask"):
            mutation.mask = parse_mask(write.update_mask.field_paths)
    elif kind is None:
        raise InvalidArgument("empty write operation: it needs one of update, delete, verify and transform.")
    elif transforms or write.HasField("update_mask"):
        raise InvalidArgument(f"Only an update may have an update mask or update transforms, and this is a {kind}.")
    elif kind == "transform":
        transforms = write.transform.field_transforms
        if not transforms:
            raise InvalidArgument("A transform needs at least one field transform.")
        mutation = parse_update(protos.Document(name=write.transform.document), database, enterprise)
        mutation.mask = ()
    else:
        mutation = Mutation(paths.parse_document(getattr(write, kind), database), kind)
    if transforms:
        check_transform_count(mutation.path, len(transforms))
        mutation.transforms = [parse_transform(transform, enterprise) for transform in transforms]
        if len(transforms) > 1:
            check_together(mutation.transforms)
    if write.HasField("current_document"):
        _parse_precondition(write.current_document, mutation)
    if kind == "verify" and mutation.exists is None and mutation.update_time is None:
        raise InvalidArgument("A verify must contain a precondition.")
    return mutation


def parse_serialized(write: bytes, database: str, enterprise: bool) -> Mutation:
    """The same for a serialized `Write`.

    An app sends the same mask, transforms and precondition with one document after another. So what follows the
    document is parsed once, and later writes that end in the same bytes share the outcome.
    """
    start, end = _operand_span(write)
    if not 0 < end <= len(write) <= end + _REMAINDER_BYTES:
        return parse_write(protos.parse(_UNOPENED_WRITE, write), database, enterprise)
    is_update = write[0] == _UPDATE
    known, remainder = _by_remainder[is_update + 2 * enterprise], write[end:]
    like = known.get(remainder)
    if like is not None and is_update:
        return _qualified(parse_update(write[start:end], database, enterprise, "write"), like)
    if like is not None and (name := write[start:end]).isascii():
        return _qualified(Mutation(paths.parse_document(name.decode(), database), "delete"), like)
    whole = parse_write(protos.parse(_UNOPENED_WRITE, write), database, enterprise)
    if whole.update_time is None and not protos.parse(_UNOPENED_WRITE, remainder).WhichOneof("operation"):
        if len(known) >= _REMAINDERS_MAX:
            known.clear()
        known[remainder] = _qualified(Mutation("", whole.kind), whole)
    return whole


def _operand_span(write: bytes) -> tuple[i64, i64]:
    """Of the document or the name, if a write begins with an update or a delete of under 2 MiB; or else (0, 0)."""
    is_known = len(write) > 3 and (write[0] == _UPDATE or write[0] == _DELETE)
    return decoding.span(write, 1) if is_known and write[1] & write[2] & write[3] < 0x80 else (0, 0)


def _qualified(mutation: Mutation, like: Mutation) -> Mutation:
    mutation.mask, mutation.transforms, mutation.exists = like.mask, like.transforms, like.exists
    return mutation


def parse_update(document: Message | bytes, database: str, enterprise: bool, use: admission.Use = "keep") -> Mutation:
    """A mutation that replaces a document with this `Document` message, which may be serialized."""
    if ordinary := parse_ordinary(document if isinstance(document, bytes) else document.SerializeToString(), database):
        return ordinary
    message = protos.parse(protos.Document, document) if isinstance(document, bytes) else document
    path = paths.parse_document(message.name, database)
    message.ClearField("create_time")
    message.ClearField("update_time")
    body, fields = admission.admit_document(message, enterprise, use)
    return Mutation(path, "update", body, fields)


def parse_ordinary(document: bytes, database: str) -> Mutation | None:
    """The same, for a document that `admission.admit_ordinary` takes."""
    admitted = admission.admit_ordinary(document)
    return Mutation(paths.parse_document(admitted[0], database), "update", admitted[1]) if admitted else None


def of_values(database: str, path: str, values: Mapping[FieldPath, Value], enterprise: bool) -> Mutation:
    """A mutation that sets these fields, and removes those that are ABSENT."""
    name = paths.document_name(database, path)
    present = [(field, value) for field, value in values.items() if value is not ABSENT]
    document: Message | bytes
    if all(len(field) == 1 for field, _ in present):  # as most are, and bytes are quicker to join than a message
        entries = [documents.entry(field[0].encode(), codec.serialize(value)) for field, value in present]
        document = wire.field(1, name.encode()) + b"".join(entries)
    else:
        document = message = protos.Document(name=name)
        for field, value in present:
            codec.encode(value, documents.place(message.fields, field))
    mutation = parse_update(document, database, enterprise)
    mutation.mask = list(values)
    return mutation


def parse_mask(field_paths: Sequence[str]) -> list[FieldPath]:
    mask = paths.parse_fields(field_paths)
    for text, field in zip(field_paths, mask, strict=True):
        admission.check_field_path(field)
        if len(text) > _SHORT_PATH and len(".".join(field).encode()) > limits.MASK_PATH_BYTES:
            raise InvalidArgument(f"A mask's property path is longer than {limits.MASK_PATH_BYTES} bytes.")
    return mask


def check_transform_count(path: str, count: int) -> None:
    if count > limits.TRANSFORMS_PER_DOCUMENT:
        raise InvalidArgument(
            f"A commit cannot have more than {limits.TRANSFORMS_PER_DOCUMENT} field transforms on a single document, "
            f"and {excerpt(path)} has {count}."
        )


def _parse_precondition(precondition: Message, mutation: Mutation) -> None:
    kind = precondition.WhichOneof("condition_type")
    if kind == "exists":
        mutation.exists = precondition.exists
    elif kind == "update_time":
        if precondition.update_time.nanos % 1000:
            raise InvalidArgument("The update_time of a precondition must be a whole number of microseconds.")
        mutation.update_time = clock.from_proto(precondition.update_time)
        if mutation.update_time > clock.now() + _FUTURE_SECONDS * clock.SECOND:
            raise InvalidArgument("The update_time of a precondition may not be in the future.")


def unmet_precondition(
    mutation: Mutation, before: Document | None, current: Document | None, database: str
) -> FirestoreError | None:
    """`current` follows the commit's earlier writes, which do not yet have a time to replace that of `before`."""
    if mutation.exists and current is None:
        return NotFound(f"No document to update: {paths.document_name(database, mutation.path)}")
    if mutation.exists is False and current is not None:
        return AlreadyExists(f"Document already exists: {paths.document_name(database, mutation.path)}")
    if mutation.update_time is None:
        return None
    stored, restored = (before.update_time, before.commit_time) if before and current else (0, 0)
    if mutation.update_time not in (stored, restored):  # listeners know a restored document by the second
        return FailedPrecondition(
            f"the stored version ({stored}) does not match the required base version ({mutation.update_time})"
        )
    return None


def merge(mutation: Mutation, current: Document | None, request_time: int) -> tuple[Message, list[Value]]:
    """The `Document` message that an update with a mask or transforms leads to, and its transform results."""
    result = given = protos.Document.FromString(mutation.body)
    if mutation.mask is not None:
        result = editable(current) if current else protos.Document(name=given.name)
        copy_fields(given, mutation.mask, result)
    return result, [apply_transform(transform, result.fields, request_time) for transform in mutation.transforms]


def replace_values(mutation: Mutation, current: Document, request_time: int) -> tuple[bytes, list[Value]] | None:
    """As `merge`, but serialized, and quick since it parses nothing else. Only for top-level fields."""
    if mutation.mask is None:
        return None
    values: dict[bytes, bytes] = {}
    given = Document(documents.NO_TIMES + mutation.body)
    for field in mutation.mask:
        start, end = given.span_of(name := field[0].encode())
        if len(field) > 1 or not end:
            return None
        values[name] = given.row[start:end]
    results = []
    for transform in mutation.transforms:
        if len(transform.field) > 1 or (name := transform.field[0].encode()) in values:
            return None
        value = transform.apply(Document(current.row).get(transform.field), request_time)  # which it may change
        values[name] = codec.serialize(value)
        results.append(reported(value))
    body = current.body_with(values)
    return None if body is None else (body, results)


def editable(document: Document) -> Message:
    """A `Document` message with only its name and fields."""
    message = document.message
    message.ClearField("create_time")
    message.ClearField("update_time")
    return message


def copy_fields(source: Message, mask: Sequence[FieldPath], target: Message) -> None:
    """From one `Document` message to another. A field that the source lacks is removed."""
    for field in mask:
        value = documents.find(source.fields, field)
        if value is None:
            documents.remove(target.fields, field)
        else:
            documents.place(target.fields, field).CopyFrom(value)
