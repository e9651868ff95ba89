"""gRPC over ASGI. Each message is a flag byte, a four-byte length and the payload; the status goes in the trailers.

This is the hot path of every server SDK, so the usual call (one small request, already here in full) meets no helper
that it can do without.
"""

import base64
import struct
import types
from collections.abc import AsyncIterator, Generator, MutableMapping
from typing import Any
from urllib.parse import quote

from google.protobuf.message import DecodeError

from firebrick.model import limits, wire
from firebrick.model.errors import FirestoreError, InvalidArgument
from firebrick.model.protos import Message
from firebrick.server.asgi import LARGE_BYTES, Disconnected, Headers, Receive, Scope, Send, inflate, respond
from firebrick.server.calls import Call, Calls
from firebrick.server.outflow import Outflow
from firebrick.service.api import Kind, Method

_UNARY, _DUPLEX = Kind.UNARY, Kind.DUPLEX  # looking a member up in its enum is slow
_PREFIX = struct.Struct(">BI")
_prefix = struct.Struct(">xI").pack
_STATUS_MESSAGE_BYTES = 6000  # clients drop trailers of more than 8 KiB
_UNESCAPED = "".join(map(chr, range(0x20, 0x7F))).replace("%", "")

_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS[:1], "trailers": True}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}
_CANCELLED = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"1")]}


async def serve(calls: Calls, method: Method, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
    answer = _Answer(send)
    try:
        with Call(calls, method, headers.get(b"grpc-timeout")) as call:
            caller = await call.admit(headers.get(b"authorization"), scope)
            if method.kind is _DUPLEX:
                await answer.write(b"", may_idle=True)  # some clients wait for the headers
                request = call.requests(_messages(call, headers, receive, {"type": "http.request", "more_body": True}))
            else:
                event = await receive()
                body = event.get("body", b"")
                size = len(body) - 5
                if 0 <= size <= calls.small_request_bytes and body[:5] == _prefix(size):
                    request = _parse(method, body[5:])
                else:
                    request = await _first_message(call, headers, receive, event)

            if method.kind is _UNARY:
                response = await method.handler(caller, request)
                if len(response) <= LARGE_BYTES or method.writes:
                    answer.held = _prefix(len(response)) + response
                else:
                    await answer.add(call, _frames([response]))
            else:
                batches = method.handler(caller, request)
                try:
                    async for batch in batches:
                        await answer.add(call, _frames(batch))
                        del batch  # an idle stream should not keep its last one
                finally:
                    await batches.aclose()
        trailers = _OK
    except FirestoreError as error:
        # The Node SDK takes a stream that fails without headers for a lost request, and sends it twice more.
        if method.kind is _UNARY and not answer.started:
            return await refuse(send, error)
        trailers = {"type": "http.response.trailers", "headers": _status(error)}
    except Disconnected:
        trailers = _CANCELLED  # h2corn logs a response that is left unfinished before it knows that nobody waits for it
    try:
        if not answer.started:
            await _next_turn()  # answers that leave together share h2corn's wake-ups and writes: a fifth more reads
            await send(_START)
        await send({"type": "http.response.body", "body": answer.held})
        await send(trailers)
    except OSError:
        raise Disconnected from None
    return None


@types.coroutine
def _next_turn() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, at half the cost."""
    yield


class _Answer:
    """Most answers are one batch, whose end must go with the status: the Python SDK cancels a read that lacks it."""

    __slots__ = ("_outflow", "_send", "held", "started")

    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False
        self.held = b""

    async def add(self, call: Call, frames: bytes) -> None:
        is_first = not (self.started or self.held)
        if is_first and len(frames) <= LARGE_BYTES:
            self.held = frames
            return
        with call.answering(len(frames)):
            frames, end = (frames[:-1], frames[-1:]) if is_first else (self.held + frames, b"")
            self.held = b""
            await self.write(frames, may_idle=call.method.kind is _DUPLEX)
            self.held = end

    async def write(self, frames: bytes, may_idle: bool) -> None:
        """A stream that may be idle afterwards must not be left with an Outflow, which keeps the last bytes."""
        try:
            if not self.started:
                self.started, self._outflow = True, None if may_idle else Outflow(self._send)
                await self._send(_START)
            if self._outflow:
                await self._outflow.write(frames)
            elif len(frames) <= LARGE_BYTES:
                await self._send({"type": "http.response.body", "body": frames, "more_body": True})
            else:
                await (outflow := Outflow(self._send)).write(frames)
                await outflow.drain()
        except OSError:
            raise Disconnected from None


async def refuse(send: Send, error: FirestoreError) -> None:
    """Answer with a status alone."""
    await respond(send, 200, b"", _HEADERS + _status(error))


def _frames(batch: list[bytes]) -> bytes:
    if len(batch) == 1:
        return _prefix(len(batch[0])) + batch[0]
    parts = batch * 2
    parts[::2] = map(_prefix, map(len, batch))
    parts[1::2] = batch
    return b"".join(parts)


def _status(error: FirestoreError) -> list[tuple[bytes, bytes]]:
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
    try:
        return method.request.FromString(payload)
    except DecodeError as error:
        raise InvalidArgument(f"The request is malformed, or nested too deeply. {error}") from None


async def _first_message(call: Call, headers: Headers, receive: Receive, event: MutableMapping[str, Any]) -> Message:
    async for message in _messages(call, headers, receive, event):
        return message
    raise InvalidArgument("The call has no request message.")


async def _messages(
    call: Call, headers: Headers, receive: Receive, event: MutableMapping[str, Any]
) -> AsyncIterator[Message]:
    """The messages in a request's body, from `event` on."""
    pending = bytearray()
    while event["type"] == "http.request":
        pending += event.pop("body", b"")
        while len(pending) >= _PREFIX.size:
            compressed, size = _PREFIX.unpack_from(pending)
            call.check_size(size)
            call.weigh(min(size, len(pending)))
            if len(pending) < _PREFIX.size + size:
                break
            yield _take(call, pending, size, headers.get(b"grpc-encoding", b"identity") if compressed else None)
            call.weigh(0)
        if not event.get("more_body"):
            if pending:
                raise InvalidArgument("The request ends in the middle of a message.")
            return
        event = await receive()
    raise Disconnected


def _take(call: Call, pending: bytearray, size: int, encoding: bytes | None) -> Message:
    payload = bytes(memoryview(pending)[_PREFIX.size : _PREFIX.size + size])
    del pending[: _PREFIX.size + size]
    if encoding:
        payload = inflate(payload, encoding, limits.REQUEST_BYTES)
        call.weigh(len(payload))
    return _parse(call.method, payload)
