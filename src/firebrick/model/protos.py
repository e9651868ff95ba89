"""The API's protobuf messages, as raw classes: `protos.Document`, `protos.admin().Index`.

The definitions come from google-cloud-firestore. They are loaded into a pool of our own, so that we can add what
clients send but the published protos lack.
"""

import contextlib
import functools
import importlib
import importlib.metadata
import os
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from firebrick.model import limits, wire
from firebrick.model.errors import InvalidArgument

Message: TypeAlias = Any
"""A protobuf message. Its class is built at run time, so type checkers know nothing of its fields."""

_FIELDS_MAX = limits.REQUEST_BYTES // 32  # what repeats is a write, a name or a field, and valid ones take more room

POOL: Any = descriptor_pool.DescriptorPool()
_classes: dict[str, dict[str, Any]] = {}  # by package, then by name
_loaded: set[str] = set()


def load(file: Any) -> None:
    """Add a file descriptor, and those it depends on, to the pool."""
    _add(_definitions([file]))


def _definitions(files: Iterable[Any]) -> Message:
    """A FileDescriptorSet of these files, each after those it depends on."""
    ordered: dict[str, bytes] = {}

    def visit(file: Any) -> None:
        if file.name not in ordered:
            for dependency in file.dependencies:
                visit(dependency)
            ordered[file.name] = file.serialized_pb

    for file in files:
        visit(file)
    return descriptor_pb2.FileDescriptorSet(file=map(descriptor_pb2.FileDescriptorProto.FromString, ordered.values()))


def _add(definitions: Message) -> None:
    for definition in definitions.file:
        if definition.name in _loaded:
            continue
        _loaded.add(definition.name)
        for message in definition.message_type:
            if (definition.package, message.name) == ("google.firestore.v1", "Write"):
                # Web and mobile transactions check a document that they only read with this operation.
                message.field.add(name="verify", number=5, type="TYPE_STRING", label="LABEL_OPTIONAL", oneof_index=0)
        POOL.Add(definition)
        for name, descriptor in POOL.FindFileByName(definition.name).message_types_by_name.items():
            _classes.setdefault(definition.package, {})[name] = message_factory.GetMessageClass(descriptor)


def _load_types(module: str, package: str) -> dict[str, Any]:
    """Importing the SDK would be over half of our start-up, so its definitions are cached beside our bytecode."""
    cache = (
        Path(__file__).with_name("__pycache__") / f"{package}-{importlib.metadata.version('google-cloud-firestore')}"
    )
    if cache.is_file() and cache.stat().st_size:
        _add(descriptor_pb2.FileDescriptorSet.FromString(cache.read_bytes()))
    else:
        kinds = vars(importlib.import_module(module)).values()
        definitions = _definitions(kind.pb().DESCRIPTOR.file for kind in kinds if hasattr(kind, "pb"))
        with contextlib.suppress(OSError):  # a read-only installation just starts more slowly
            cache.parent.mkdir(exist_ok=True)
            (partial := cache.with_name(f"{cache.name}.{os.getpid()}")).write_bytes(definitions.SerializeToString())
            partial.replace(cache)
        _add(definitions)
    return _classes[package]


@functools.cache
def admin() -> SimpleNamespace:
    """The Admin API's messages. They are loaded on first use, to keep start-up short."""
    return SimpleNamespace(**_load_types("google.cloud.firestore_admin_v1.types", "google.firestore.admin.v1"))


def parse(kind: Any, data: bytes) -> Message:
    """A message that a caller sent."""
    if len(data) > 2 * _FIELDS_MAX and wire.has_more_fields(data, _FIELDS_MAX):  # parsing them would stall the server
        raise InvalidArgument(f"The request is malformed: it repeats a field over {_FIELDS_MAX:,} times.")
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise InvalidArgument(f"The request is malformed, or nested too deeply. {error}") from None


def parse_request(kind: Any, data: bytes) -> Message:
    return parse(UNOPENED.get(kind, kind), data)


def _unopened(kinds: list[Any]) -> dict[Any, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="firebrick/unopened.proto", package="unopened", syntax="proto3")
    file.dependency.extend(name for name in sorted(_loaded) if name.startswith("google/cloud/firestore_v1/"))
    for kind in kinds:
        kind.DESCRIPTOR.CopyToProto(message := file.message_type.add())
        for field in message.field:
            if field.name in ("update", "writes"):
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
            elif field.name == "labels":
                field.type_name = field.type_name.replace(kind.DESCRIPTOR.file.package, file.package)
    POOL.Add(file)
    return {
        kind: message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"unopened.{kind.__name__}")) for kind in kinds
    }


def __getattr__(name: str) -> Any:  # tells type checkers that the classes below exist
    raise AttributeError(name)


globals().update(_load_types("google.cloud.firestore_v1.types", "google.firestore.v1"))

UNOPENED = _unopened([globals()[name] for name in ("Write", "CommitRequest", "BatchWriteRequest", "WriteRequest")])
"""Messages like these that leave a request's writes, and a write's document, as bytes for `normal_form`."""
