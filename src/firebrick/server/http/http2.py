"""HTTP/2. libnghttp2 does the framing, HPACK, flow control and validation.

Each stream queues its own response, so one that is left unread holds up no other.

A client that floods us is slowed down, and never dropped for its cancellations: dropping a connection makes an SDK send
the commits that were in flight on it again. There are three brakes, and each simply stops the input. After a few
hundred frames we let other connections have a turn, and wait until our answers have been taken. Frames that get no
work done (cancellations, pings and settings) are read no faster than IDLE_FRAMES_PER_SECOND. And a burst of requests
is begun a few at a time, in its caller's turns.
"""

import asyncio
import time
from typing import Any, Final

import ngh2

from firebrick.model.limits import KIB, MIB
from firebrick.server.http.exchange import (
    HEAD_BYTES,
    HEADERS_MAX,
    LARGE_BYTES,
    UNREAD_BYTES,
    WRITE_BYTES,
    Address,
    Exchange,
    Fields,
    Headers,
    Host,
    Session,
)

IDLE_FRAMES_PER_SECOND: Final = 5000
_BURST_SECONDS: Final = 2
_FRAMES_PER_TURN: Final = 512
_REQUESTS_AT_ONCE: Final = 8
_REQUESTS_PER_TURN: Final = 128
_HELD_BYTES: Final = 256 * KIB  # of input behind deferred requests. So far we read on, to notice if the client leaves.
_BYTES_PER_FRAME: Final = 512  # so many count as a frame, since a malformed request or an unknown frame is no event
_UNCLAIMED_MAX: Final = 64  # on a full server, a connection that leaves this many answers unread gets no more
_SLICE_BYTES: Final = 16 * KIB  # parsed at a time. HPACK can unfold them a thousandfold.
_CONNECTION_UNREAD_BYTES: Final = 16 * MIB
_CONNECTION_UNSENT_BYTES: Final = MIB  # past this, even a small response counts as backed up

_UNLIMITED: Final = (2**40, 2**40)
_CONFIGURATION: Final = ngh2.Configuration(
    auto_window_update=False,
    stream_reset_rate_limit=_UNLIMITED,
    glitch_rate_limit=_UNLIMITED,  # it counts the frames that were on their way to a stream when it closed
    max_outbound_ack=_SLICE_BYTES,  # more than the brakes let in
    max_inbound_header_list_size=HEAD_BYTES,
    max_inbound_header_count=HEAD_BYTES,  # it would end the connection, which a proxy's other users may share
    max_send_header_block_length=2 * HEAD_BYTES,  # an answer may repeat a header of the request
)
_SETTINGS: Final[dict[int, int]] = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: 2**31 - 1,  # at a limit a client would wait in silence. We refuse instead.
    ngh2.Setting.INITIAL_WINDOW_SIZE: UNREAD_BYTES,
    ngh2.Setting.MAX_HEADER_LIST_SIZE: HEAD_BYTES,
}
_OK: Final[Fields] = [(b":status", b"200")]
_REQUEST_RECEIVED: Final = ngh2.RequestReceived  # every call has these three, and looking each up is slow
_DATA_RECEIVED: Final = ngh2.DataReceived
_STREAM_CLOSED: Final = ngh2.StreamClosed


class Http2(Session):
    def __init__(self, host: Host, transport: Any, peer: Address, is_surplus: bool) -> None:
        super().__init__(host, transport, peer, is_surplus)
        self.engine = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self.engine.initiate_connection(_SETTINGS)
        self.engine.set_local_window_size(_CONNECTION_UNREAD_BYTES)
        self.waiting: dict[int, asyncio.Future[None]] = {}  # by stream, for its response to be sent
        self.unclaimed = 0  # streams that we have answered, and that the client keeps open
        self._streams: dict[int, Stream] = {}
        self._frames = 0  # read since the socket last took all that we had
        self._rested_at = 0.0  # when the idle frames so far will have been paid for
        self._is_braking = False
        self._held = b""  # input that waits meanwhile
        self._is_resuming = False
        self._deferred: list[Stream] = []  # requests that have been read, and not begun

    def exchanges(self) -> list[Exchange]:
        return list(self._streams.values())

    def receive(self, data: bytes) -> None:
        if self._is_braking:
            self._held += data
            if len(self._held) > _HELD_BYTES:
                self.transport.pause_reading()
            return
        view = memoryview(data)
        for start in range(0, len(data), _SLICE_BYTES):
            piece = view[start : start + _SLICE_BYTES]
            try:
                self.engine.receive_data(piece)
            except (ngh2.NGH2Error, ValueError):  # it is not HTTP/2, or is past a limit on headers or acknowledgements
                self.close(linger=False)
                return
            events = self.engine.events()
            self._frames += max(len(events), len(piece) // _BYTES_PER_FRAME)
            self._handle(events)
            if self.is_closed:
                return
            if self._deferred or self._frames > _FRAMES_PER_TURN or self._rest_seconds() > 0:
                self._is_braking, self._held = True, data[start + _SLICE_BYTES :]
                if not self._deferred:
                    self.transport.pause_reading()
                break
        self.flush_soon()

    def _rest_seconds(self) -> float:
        return self._rested_at - time.monotonic() - _BURST_SECONDS

    def _resume(self) -> None:
        held, self._held = self._held, b""
        self._is_braking = self._is_resuming = False
        if not (self.is_closed or self.transport.is_closing()):
            self.transport.resume_reading()
            self.receive(held)  # which may brake again

    def _handle(self, events: list[Any]) -> None:
        idle_frames, is_over = 0, False
        opened: list[Stream] = []
        for event in events:
            kind = type(event)
            if kind is _REQUEST_RECEIVED:
                idle_frames += not self._open(event, opened)
            elif kind is _DATA_RECEIVED:
                if stream := self._streams.get(event.stream_id):
                    stream.feed(event.data, event.end_stream)
                else:
                    self.acknowledge(len(event.data), event.stream_id)
            elif kind is _STREAM_CLOSED:
                if stream := self._streams.pop(event.stream_id, None):
                    self.host.room += 1
                    idle_frames += not stream.is_ended
                    stream.lose()
            elif kind is ngh2.TrailersReceived:
                if stream := self._streams.get(event.stream_id):
                    stream.feed(b"", True)
            elif kind is ngh2.ConnectionClosed:
                is_over = True
            elif kind is not ngh2.WindowUpdated and kind is not ngh2.StreamReset:
                idle_frames += 1
        if opened:  # only now, when their bodies have probably come too
            self._begin(opened, len(opened) if self.is_proxy else _REQUESTS_AT_ONCE)
        if idle_frames:
            self._rested_at = max(self._rested_at, time.monotonic()) + idle_frames / IDLE_FRAMES_PER_SECOND
        if is_over:
            self.close(linger=self.was_used)

    def _begin(self, streams: "list[Stream]", allowed: int) -> None:
        for at, stream in enumerate(streams):
            if at == allowed:
                if self.host.defer(stream, self._begin_deferred):
                    self._deferred = streams[at:]
                    return
                allowed += _REQUESTS_PER_TURN
            self.host.begin(stream)

    def _begin_deferred(self) -> None:
        streams, self._deferred = self._deferred, []
        self._begin([stream for stream in streams if not stream.is_gone], _REQUESTS_PER_TURN)
        self.flush_soon()  # which releases the brake

    def _open(self, event: Any, opened: "list[Stream]") -> bool:
        host, stream_id, fields = self.host, event.stream_id, event.headers
        if host.room <= 0 and (self.unclaimed >= _UNCLAIMED_MAX or len(host.tasks) + len(opened) >= host.tasks_max):
            self.engine.reset_stream(stream_id, ngh2.ErrorCode.ENHANCE_YOUR_CALM)  # gRPC's RESOURCE_EXHAUSTED
            return False
        headers: Headers = dict(fields)
        if authority := headers.get(b":authority"):
            headers[b"host"] = authority
        if self.is_proxy:  # each proxy may have added a line of its own
            lines = [text for name, text in fields if name == b"x-forwarded-for"]
            headers[b"x-forwarded-for"] = b",".join(lines)
        stream = self._streams[stream_id] = Stream(self, stream_id, headers)
        stream.is_received = event.end_stream
        self.was_used = True
        host.room -= 1
        if len(fields) > HEADERS_MAX:
            headers.clear()
            stream.start(431, [], b"")
            return False
        opened.append(stream)
        return True

    def acknowledge(self, size: int, stream_id: int) -> None:
        if self.is_closed:
            return
        try:
            self.engine.acknowledge_received_data(size, stream_id)
        except ngh2.ConnectionStateError:  # it has finished, which is among the events still to be handled
            return
        self.flush_soon()

    def send(self) -> None:
        engine = self.engine
        while self.is_writable and (data := engine.data_to_send(WRITE_BYTES)):
            self.transport.write(data)
            if self.transport.is_closing():
                return
        self._handle(engine.events())
        if self.is_closed or not self.is_writable:
            return
        # Only now, when every stream has had its turn: libnghttp2 would serve the oldest for as long as it had more.
        for stream_id in list(self.waiting):
            if not engine.queued_body_size(stream_id):
                self.wake(stream_id)
        self._frames = 0
        if self.is_draining and not engine.queued_body_size() and all(s.is_ended for s in self._streams.values()):
            self.close(linger=self.was_used)
        elif self._is_braking and not (self._is_resuming or self._deferred):
            self._is_resuming = True
            asyncio.get_running_loop().call_later(max(self._rest_seconds(), 0), self._resume)

    def wake(self, stream_id: int) -> None:
        if (waiter := self.waiting.pop(stream_id, None)) and not waiter.done():
            waiter.set_result(None)

    def drain(self) -> None:
        """GOAWAY names the last stream that we took, so a client knows that any later one is safe to send again."""
        if not (self.is_draining or self.is_closed):
            self.is_draining = True
            self.engine.send_goaway()
            self.flush_soon()

    def lose(self) -> None:
        super().lose()
        self.host.room += len(self._streams)
        self._streams.clear()


class Stream(Exchange):
    def __init__(self, session: Http2, stream_id: int, headers: Headers) -> None:
        super().__init__(session, headers, "2")
        self._http2 = session
        self._engine = session.engine
        self._id = stream_id
        self._has_body = headers[b":method"] != b"HEAD"

    def _start(self, status: int, fields: Fields, whole: bytes | None) -> None:
        head = (_OK if status == 200 else [(b":status", b"%d" % status)]) + fields
        self._has_body = self._has_body and whole != b""
        self._engine.send_response(self._id, head, end_stream=not self._has_body)
        if whole and self._has_body:
            self._engine.send_data(self._id, whole, end_stream=True)

    def _write(self, data: bytes) -> None:
        if self._has_body:
            self._engine.send_data(self._id, data)

    def _end(self, trailers: Fields | None) -> None:
        if self._has_body and trailers:
            self._engine.send_trailers(self._id, trailers)
        elif self._has_body:
            self._engine.end_stream(self._id)

    def _finish(self) -> None:
        self._http2.unclaimed += not (self.is_ended or self.is_gone)
        super()._finish()

    def _make_room(self, size: int) -> None:
        self._http2.acknowledge(size, self._id)

    def unsent(self) -> int:
        return self._engine.queued_body_size(self._id)

    def is_backed_up(self) -> bool:
        total: int = self._engine.queued_body_size()
        if total <= LARGE_BYTES or self.is_gone:
            return False
        return self.unsent() > (LARGE_BYTES if total <= _CONNECTION_UNSENT_BYTES else 0)

    def is_crowded(self) -> bool:
        total: int = self._engine.queued_body_size()
        return total > _CONNECTION_UNSENT_BYTES

    def sent(self) -> "asyncio.Future[None]":
        waiter = self._http2.waiting[self._id] = asyncio.Future()
        return waiter

    def abort(self) -> None:
        if not self.is_gone:
            self._engine.reset_stream(self._id, ngh2.ErrorCode.INTERNAL_ERROR)
            self._http2.flush_soon()
            self.lose()

    def lose(self) -> None:
        self._http2.unclaimed -= self.is_ended and not self.is_gone
        super().lose()
        if self._unread:
            self.take()
        if self._http2.waiting:
            self._http2.wake(self._id)
