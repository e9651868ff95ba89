"""Rows as `Document` messages."""

from google.protobuf.message import EncodeError

from firebrick.model import clock, codec, protos
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.protos import Message
from firebrick.model.values import ABSENT, Fields, Reference, Timestamp, Value
from firebrick.pipeline.columns import CREATE_TIME, NAME, UPDATE_TIME
from firebrick.pipeline.pages import Page

_ATTRIBUTES = {NAME: "name", CREATE_TIME: "create_time", UPDATE_TIME: "update_time"}


def fill(document: Message, page: Page, row: int) -> None:
    """Put a row in an empty message. Its `__name__` and times become the document's own, and the rest its fields."""
    base: Document | Fields = {} if page.base is None else page.base[row]
    if isinstance(base, Document):
        document.MergeFromString(base.wire)
        for name in page.edited:
            _remove(document, name)
    else:
        for name in base.keys() - page.edited:
            _set(document, name, base[name])
    for name in page.edited:
        if (value := page.columns[name][row]) is not ABSENT:
            _set(document, name, value)


def serialized(page: Page, row: int) -> bytes:
    if page.base is not None and not page.edited and isinstance(base := page.base[row], Document):
        return base.wire
    fill(document := protos.Document(), page, row)
    try:
        return bytes(document.SerializeToString())
    except EncodeError:
        raise InvalidArgument("A result of the pipeline nests maps and arrays too deeply to be sent.") from None


def _remove(document: Message, name: str) -> None:
    if name in _ATTRIBUTES:
        document.ClearField(_ATTRIBUTES[name])
    elif name in document.fields:
        del document.fields[name]


def _set(document: Message, name: str, value: Value) -> None:
    if name == NAME and type(value) is Reference:
        document.name = value.name
    elif name in _ATTRIBUTES and name != NAME and type(value) is Timestamp:
        clock.set_proto(getattr(document, _ATTRIBUTES[name]), value.micros)
    else:
        codec.encode(value, document.fields[name])
