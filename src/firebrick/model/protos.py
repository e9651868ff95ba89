"""The API's protobuf messages, as raw classes: `protos.Document`, `protos.admin().Index`.

The definitions come from google-cloud-firestore. They are loaded into a pool of our own, so that we can add what
clients send but the published protos lack.
"""

import functools
import importlib
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any
"""A protobuf message. Its class is built at run time, so type checkers know nothing of its fields."""

POOL: Any = descriptor_pool.DescriptorPool()
_classes: dict[str, dict[str, Any]] = {}  # by package, then by name
_loaded: set[str] = set()


def load(file: Any) -> None:
    """Add a file descriptor, and those it depends on, to the pool."""
    if file.name in _loaded:
        return
    _loaded.add(file.name)
    for dependency in file.dependencies:
        load(dependency)
    definition = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    for message in definition.message_type:
        if (definition.package, message.name) == ("google.firestore.v1", "Write"):
            # Web and mobile transactions check a document that they only read with this operation.
            message.field.add(name="verify", number=5, type="TYPE_STRING", label="LABEL_OPTIONAL", oneof_index=0)
    POOL.Add(definition)
    for name, descriptor in POOL.FindFileByName(file.name).message_types_by_name.items():
        _classes.setdefault(definition.package, {})[name] = message_factory.GetMessageClass(descriptor)


def _load_types(module: str, package: str) -> dict[str, Any]:
    types = importlib.import_module(module)
    for kind in vars(types).values():
        if hasattr(kind, "pb"):
            load(kind.pb().DESCRIPTOR.file)
    return _classes[package]


@functools.cache
def admin() -> SimpleNamespace:
    """The Admin API's messages. They are loaded on first use, to keep start-up short."""
    return SimpleNamespace(**_load_types("google.cloud.firestore_admin_v1.types", "google.firestore.admin.v1"))


def __getattr__(name: str) -> Any:  # tells type checkers that the classes below exist
    raise AttributeError(name)


globals().update(_load_types("google.cloud.firestore_v1.types", "google.firestore.v1"))
