"""What the HTTP endpoints share: reading a body, answering in JSON, and statuses for errors."""

import logging
import zlib
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any, TypeAlias

import msgspec

from firebrick.model.errors import Code, FirestoreError, Internal, InvalidArgument, Unimplemented, excerpt

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers: TypeAlias = dict[bytes, bytes]

JSON_TYPE = (b"content-type", b"application/json; charset=utf-8")

HTTP_STATUS = {
    Code.CANCELLED: 499,
    Code.UNKNOWN: 500,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
    Code.DATA_LOSS: 500,
    Code.UNAUTHENTICATED: 401,
}

LARGE_BYTES = 32 * 1024
"""A part of a response that is longer is waited for, and counted meanwhile."""

_QUEUED_EVENTS = 32
NOTHING = {"type": "http.response.body", "more_body": True}

log = logging.getLogger("firebrick")


class Disconnected(Exception):
    """The client has gone, so there is nobody to answer."""


def as_status(error: Exception) -> FirestoreError:
    """What to tell the caller about any exception. One that is our own fault goes to the log instead."""
    if isinstance(error, FirestoreError):
        return error
    log.error("A request failed unexpectedly", exc_info=error)
    return Internal("An internal error occurred. The server's log has the details.")


def error_json(error: FirestoreError) -> bytes:
    details = {"code": HTTP_STATUS[error.code], "message": str(error), "status": error.code.name}
    return msgspec.json.encode({"error": details})


async def send_large(send: Send, body: bytes) -> None:
    """Send part of a response, and wait until h2corn has written it.

    h2corn makes `send` wait only when 32 events are queued, whatever their size. So a client that stopped reading
    would hold 32 pages of results in memory, where no quota sees them. Empty events fill the queue instead.
    """
    await send({"type": "http.response.body", "body": body, "more_body": True})
    for _ in range(_QUEUED_EVENTS + 1):
        await send(NOTHING)


async def respond(send: Send, status: int, body: bytes, headers: Iterable[tuple[bytes, bytes]] = (JSON_TYPE,)) -> None:
    try:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
    except OSError:
        raise Disconnected from None


async def respond_error(send: Send, error: FirestoreError) -> None:
    await respond(send, HTTP_STATUS[error.code], error_json(error))


async def read_body(receive: Receive, check: Callable[[int], None]) -> bytes:
    """The whole body of a request. `check` is told its size so far, and raises to refuse it."""
    chunks, size = [], 0
    while True:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise Disconnected
        chunks.append(chunk := event.get("body", b""))
        size += len(chunk)
        check(size)
        if not event.get("more_body"):
            return b"".join(chunks)


def inflate(data: bytes, encoding: bytes, limit: int) -> bytes:
    """Undo a request's compression, stopping one byte past `limit`."""
    if encoding not in (b"gzip", b"deflate"):
        raise Unimplemented(f"The encoding {excerpt(encoding.decode('latin-1'))} is unknown: use gzip or deflate.")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        plain = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise InvalidArgument(f"The request's compressed data is damaged: {error}") from None
    if not inflater.eof and len(plain) <= limit:
        raise InvalidArgument("The request's compressed data is cut short.")
    return plain
