"""gRPC on the wire. A message is a flag byte, a four-byte length and the payload. The status is in the trailers."""

import base64
from typing import Final
from urllib.parse import quote

from firebrick.model import limits, protos, wire
from firebrick.model.errors import FirestoreError, InvalidArgument, PermissionDenied, Unimplemented
from firebrick.model.protos import Message
from firebrick.server.calls import Call
from firebrick.server.compression import inflate
from firebrick.server.http.exchange import Exchange, Fields
from firebrick.service.api import EMULATOR, Kind, Method

_PREFIX_BYTES: Final = 5
_PREFIXES: Final = [size.to_bytes(_PREFIX_BYTES, "big") for size in range(2048)]  # the flag comes first, and is zero
_STATUS_MESSAGE_BYTES: Final = 6000  # clients drop trailers of more than 8 KiB
_UNESCAPED: Final = "".join(map(chr, range(0x20, 0x7F))).replace("%", "")

_HEADERS: Final[Fields] = [(b"content-type", b"application/grpc")]
_REFUSAL_HEADERS: Final[Fields] = [*_HEADERS, (b"grpc-accept-encoding", b"gzip,deflate")]
_OK: Final[Fields] = [(b"grpc-status", b"0")]


class Requests:
    """Takes a request's body as it arrives, and gives its messages."""

    __slots__ = ("_call", "_encoding", "_pending")

    def __init__(self, call: Call, exchange: Exchange) -> None:
        self._call = call
        self._encoding = exchange.headers.get(b"grpc-encoding", b"identity")
        self._pending = bytearray()

    def add(self, data: bytes) -> None:
        self._pending += data

    def take(self) -> Message | None:
        """The next message, if all of it is here. It counts toward the server's memory until the next call."""
        call, pending = self._call, self._pending
        if len(pending) < _PREFIX_BYTES:
            call.weigh(0)
            return None
        size = int.from_bytes(pending[1:_PREFIX_BYTES])
        call.check_size(size)
        call.weigh(min(size, len(pending)))
        if len(pending) < _PREFIX_BYTES + size:
            return None
        compressed, payload = pending[0], bytes(memoryview(pending)[_PREFIX_BYTES : _PREFIX_BYTES + size])
        del pending[: _PREFIX_BYTES + size]
        if compressed:
            payload = inflate(payload, self._encoding, limits.REQUEST_BYTES)
        call.weigh_parsed(len(payload))
        return _parse(call.method, payload)

    def check_end(self) -> None:
        if self._pending:
            raise InvalidArgument("The request ends in the middle of a message.")


def is_call(exchange: Exchange) -> bool:
    return exchange.headers.get(b"content-type", b"").startswith(b"application/grpc")


def path_of(exchange: Exchange) -> str:
    """Which method a call asks for."""
    headers = exchange.headers
    path = headers.get(b":path", b"").decode("latin-1")
    if b"origin" in headers and path.startswith(EMULATOR):
        raise PermissionDenied("A web page may not clear a database.")
    if b"trailers" not in headers.get(b"te", b""):
        raise Unimplemented("gRPC needs the header `te: trailers`, and gRPC-Web is not served.")
    return path


def small_request(method: Method, body: bytes, limit: int) -> Message | None:
    """The usual request, which is one short plain message that came with its headers, needs no `Requests`."""
    payload = _only_payload(body, limit)
    return None if payload is None else _parse(method, payload)


def whole_request(exchange: Exchange, limit: int) -> bytes | None:
    """The message of such a request, if it is a proper gRPC call and all of it is here. The body stays unread."""
    is_whole = exchange.is_received and is_call(exchange) and exchange.headers.get(b"te") == b"trailers"
    return _only_payload(exchange.peek(), limit) if is_whole else None


def _only_payload(body: bytes, limit: int) -> bytes | None:
    size = len(body) - _PREFIX_BYTES
    return body[_PREFIX_BYTES:] if 0 <= size <= limit and body.startswith(_prefix(size)) else None


def frames(messages: list[bytes]) -> bytes:
    parts = []
    for message in messages:
        parts.append(_prefix(len(message)))
        parts.append(message)
    return b"".join(parts)


def write(exchange: Exchange, data: bytes) -> None:
    """Sends the headers too, if they have not gone yet."""
    if not exchange.is_started:
        exchange.start(200, _HEADERS)
    exchange.write(data)


def succeed(exchange: Exchange) -> None:
    if not exchange.is_started:
        exchange.start(200, _HEADERS)
    exchange.end(_OK)


def answer(exchange: Exchange, message: bytes) -> None:
    """The whole response to a unary call."""
    write(exchange, _prefix(len(message)) + message)
    exchange.end(_OK)


def fail(exchange: Exchange, method: Method | None, error: FirestoreError) -> None:
    """The Node SDK takes a stream that fails without headers for a lost request, and sends it twice more."""
    if exchange.is_started:
        exchange.end(_status(error))
    elif method and method.kind is not Kind.UNARY:
        exchange.start(200, _HEADERS)
        exchange.end(_status(error))
    else:
        exchange.start(200, _REFUSAL_HEADERS + _status(error), b"")


def _prefix(size: int) -> bytes:
    return _PREFIXES[size] if size < len(_PREFIXES) else size.to_bytes(_PREFIX_BYTES, "big")


def _status(error: FirestoreError) -> Fields:
    text = str(error).strip()[:_STATUS_MESSAGE_BYTES]
    while len(escaped := quote(text, _UNESCAPED, errors="replace")) > _STATUS_MESSAGE_BYTES:
        text = text[: len(text) * 3 // 4]
    trailers = [(b"grpc-status", b"%d" % error.code), (b"grpc-message", escaped.strip().encode())]
    if error.detail:  # it goes in a google.rpc.Status
        status = (
            wire.integer(1, error.code) + wire.field(2, text.encode(errors="replace")) + wire.field(3, error.detail)
        )
        if len(escaped) + len(encoded := base64.b64encode(status)) <= _STATUS_MESSAGE_BYTES:
            trailers.append((b"grpc-status-details-bin", encoded))
    return trailers


def _parse(method: Method, payload: bytes) -> Message:
    return protos.parse_request(method.request, payload)
