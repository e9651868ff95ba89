"""What happens around every call, on any transport: credentials, quotas, deadlines, counting, and being told to end.

    with calls.begin(method, timeout) as call:
        caller = call.admit(await calls.authenticate(authorization, exchange.client))
        if call.must_wait(size_of_request):
            await queue(call.account)
        response = await method.handler(caller, request)

Only FirestoreError, Disconnected and CancelledError leave that block.

Each request runs in a task, which is cancelled when its client cancels the call or goes away. Clients do that
at their own deadline too, so ours is only a backstop. A call therefore has no timer: one sweep, a few times a second,
ends the calls that are overdue and the streams whose credentials have lapsed.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, Final

from msgspec import structs

from firebrick.model import limits
from firebrick.model.caller import Caller
from firebrick.model.errors import (
    Code,
    DeadlineExceeded,
    FirestoreError,
    InvalidArgument,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unknown,
)
from firebrick.server.http.exchange import LARGE_BYTES, Address, Disconnected
from firebrick.server.metrics import Metrics
from firebrick.server.statuses import as_status
from firebrick.service.api import Kind, Method
from firebrick.settings import Settings
from firebrick.sharing.board import Board
from firebrick.sharing.ledger import Ledger
from firebrick.sharing.quotas import Tab
from firebrick.sharing.waiting import PAYERS

SMALL_REQUEST_BYTES: Final = 16 * limits.KIB
"""Requests up to this size do not count as buffered, and are not weighed as they arrive."""

_TINY_REQUEST_BYTES: Final = limits.KIB  # the limit on calls is enough to bound their memory
# How many times its size a request takes once it is parsed: at worst, and as a backend's usually does.
_WORST_PARSED: Final = 20
_USUAL_PARSED: Final = 4
_COPIES_OF_RESPONSE: Final = 3  # as documents, as messages and as bytes to send
_STREAM_BYTES: Final = 16 * limits.KIB
_HEALTH: Final = "/grpc.health."
_PROBES_PER_CALLER: Final = 2  # health checks that may use the reserve
_UNCOUNTED: Final = contextlib.nullcontext()
_TIMEOUT_UNITS: Final = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}

_OK: Final = Code.OK  # looking a member up in its enum is slow
_DUPLEX: Final = Kind.DUPLEX
_now: Final = time.perf_counter


class Calls:
    def __init__(self, settings: Settings, board: Board | None = None) -> None:
        self.authenticate: Callable[[bytes | None, Address], Awaitable[Caller]] = _nobody
        """Who sent an Authorization header. Raises Unauthenticated."""
        self.recognise: Callable[[bytes | None, Address], Caller | None] = lambda authorization, client: None
        """The same without waiting, or None if the token has yet to be verified."""
        self.ledger = Ledger(settings, board)
        self.metrics = Metrics()
        self.running: set[Call] = set()
        self.streams: set[Call] = set()  # the calls that last as long as their client likes
        self.draining = False
        self.small_request_bytes = min(SMALL_REQUEST_BYTES, settings.max_request_bytes)
        self.settings = settings

    def begin(self, method: Method, timeout: bytes | None = None) -> "Call":
        """A call that the present task serves. `timeout` is in gRPC's form, such as `500m`."""
        return Call(self, method, timeout, asyncio.current_task())

    def sweep(self) -> None:
        now, wall_clock = _now(), time.time()
        self.ledger.forget_idle()
        for call in self.running:
            if call.timeout and now - call.started > _seconds(call.timeout):
                call.end(DeadlineExceeded("The deadline passed before the call finished."))
        for call in self.streams:
            if call.expires < wall_clock:
                call.end(call.expiry())

    def revoke(self, key_ids: set[str]) -> None:
        """End the calls that were made with these keys."""
        for call in (*self.running, *self.streams):
            if call.caller and call.caller.key in key_ids:
                may_apply = call.method.writes and call in self.running  # a commit cannot be called back
                call.end((Unknown if may_apply else Unauthenticated)("The key has been revoked."))

    def drain(self) -> None:
        self.draining = True
        self.end_streams("The server is stopping.")

    def end_streams(self, why: str) -> None:
        """Streams never finish by themselves. Told this, their clients reconnect and resume."""
        for call in self.streams:
            call.end(Unavailable(why))


class Call:
    __slots__ = (
        "_calls", "_is_admitted", "_is_stream", "_second_task", "_tab", "_weight", "account", "caller", "expires",
        "method", "on_end", "reader", "reason", "started", "task", "timeout",
    )  # fmt: skip

    def __init__(self, calls: Calls, method: Method, timeout: bytes | None, task: asyncio.Task[Any] | None) -> None:
        self.task = task  # None in a group, where it has `try_to_begin` and `finish` in place of a `with` block
        self.on_end: Callable[[], None] | None = None  # in a group, in place of cancelling that task
        self._calls = calls
        self.method = method
        self.timeout = timeout
        self._is_stream = method.kind is _DUPLEX
        self.caller: Caller | None = None
        self.reason: FirestoreError | None = None
        self.account = calls.ledger.common  # until it is admitted
        self._is_admitted = False
        self._tab: Tab | None = None
        self._weight = 0
        self._second_task: asyncio.Task[Any] | None = None
        self.started = 0.0

    def __enter__(self) -> "Call":
        calls = self._calls
        self.started = _now()
        if self._is_stream:
            self._open_stream()
        elif len(calls.running) < calls.settings.max_calls:
            calls.running.add(self)
        else:
            raise self._refusal(calls.ledger.calls.refusal())
        return self

    def _open_stream(self) -> None:
        calls = self._calls
        if calls.draining:
            raise self._refusal(Unavailable("The server is stopping."))
        if len(calls.streams) >= calls.settings.max_streams:
            raise self._refusal(calls.ledger.streams.refusal())
        self.reader: asyncio.Task[Any] | None = None  # the task that is waiting for a request
        self.expires = time.time() + _seconds(self.timeout) if self.timeout else math.inf
        calls.streams.add(self)

    def _refusal(self, error: FirestoreError) -> FirestoreError:
        self._calls.metrics.record(self.method.path, error.code, 0, None)
        return error

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.finish(_OK)
            return
        failure = error
        if isinstance(error, asyncio.CancelledError) and self.reason and self.task and not self.task.uncancel():
            failure = self.reason
        elif isinstance(error, Exception) and not isinstance(error, Disconnected):
            failure = as_status(error)
        self.finish(failure.code if isinstance(failure, FirestoreError) else Code.CANCELLED)
        if failure is not error:
            raise failure from None

    def try_to_begin(self, caller: Caller, size: int) -> bool:
        """Enter and admit a call of a group. If it is to be refused, leave no trace: that is done the ordinary way."""
        calls = self._calls
        if len(calls.running) >= calls.settings.max_calls:
            return False
        self.started = _now()
        calls.running.add(self)
        try:
            self.admit(caller)
        except FirestoreError:
            self._leave()
            return False
        try:
            if self.account.is_backend or not self.must_wait(size):
                return True
        except ResourceExhausted:
            pass
        self.withdraw()
        return False

    def withdraw(self) -> None:
        """Undo `try_to_begin`, for a call that is to begin again the ordinary way."""
        if not self.account.is_backend:
            self._calls.ledger.refund(self.account)
        self._leave()

    def finish(self, code: Code) -> None:
        self._leave()
        now = _now()
        if self.task:
            self._calls.ledger.turns.stop(now)
        self._calls.metrics.record(self.method.path, code, now - self.started, self.caller)

    def _leave(self) -> None:
        calls = self._calls
        (calls.streams if self._is_stream else calls.running).remove(self)
        if self._is_admitted:
            self._count(-1)
            if self.task:
                PAYERS.pop(self.task, None)
            if self._second_task:
                PAYERS.pop(self._second_task, None)
        if self._tab:
            self._tab.close()

    def admit(self, caller: Caller, is_app: bool = False) -> Caller:
        """The caller, provided that they may call this method now."""
        calls = self._calls
        self.caller = caller
        if caller.read_only and self.method.writes:
            raise PermissionDenied("This key is read-only.")
        ledger = calls.ledger
        account = ledger.account_of(caller)
        if not account.is_backend or ledger.board is not None:
            quota, held = (
                (ledger.streams, len(calls.streams)) if self._is_stream else (ledger.calls, len(calls.running))
            )
            own = account.calls + 1
            if not (quota.allows(account, own, held) or self._is_probe(own)):
                quota.check(account, own, held)
            if not account.is_backend:
                ledger.spend(account, self.started)
        self.account, self._is_admitted = account, True
        self._count(1)
        if self.task:
            PAYERS[self.task] = account
        if not self._is_stream:
            return caller
        self._hold(0, 0)
        if caller.expires:
            self.expires = min(self.expires, caller.expires)
        return structs.replace(caller, is_app=True) if is_app else caller

    def _count(self, change: int) -> None:
        self.account.calls += change
        ledger = self._calls.ledger
        if (tally := (ledger.streams if self._is_stream else ledger.calls).tally) is not None:
            tally.add(self.account.places, change)

    def _is_probe(self, own: int) -> bool:
        return self.method.path.startswith(_HEALTH) and own <= _PROBES_PER_CALLER

    def must_wait(self, size: int) -> bool:
        """Whether the work on a request of this size has to queue for a turn. If not, its time counts from now."""
        account = self.account
        if account.is_backend:
            return not account.lane.turns.start(account.lane, 0.0)
        if size > _TINY_REQUEST_BYTES and not self._weight:
            self._hold(0, size * _WORST_PARSED)
        return not account.lane.turns.start(account.lane, _now())

    def read_in(self, task: asyncio.Task[Any] | None) -> None:
        """A stream's next request is awaited in this task, which may be a second one."""
        self.reader = task
        if task is not self.task and task is not self._second_task:
            PAYERS[task], self._second_task = self.account, task

    @property
    def unweighed_bytes(self) -> int:
        return self._calls.small_request_bytes

    def check_size(self, size: int, inflation: int = 1) -> None:
        """Refuse a request that is too large. Its encoding may be `inflation` times as long as protobuf's."""
        if size > limits.REQUEST_BYTES * inflation:
            raise InvalidArgument(f"Request payload size exceeds the limit: {limits.REQUEST_BYTES * inflation} bytes.")
        if size > (quota := self._calls.settings.max_request_bytes) * inflation:
            raise ResourceExhausted(f"The request is larger than this server allows: {quota} bytes.")

    def weigh(self, size: int, inflation: int = 1) -> None:
        """Check the size of what has arrived of the request in hand, and count it toward the server's memory."""
        self.check_size(size, inflation)
        if size > SMALL_REQUEST_BYTES:
            self._hold(size, size)
        elif self._weight:
            self._hold(0, 0)

    def weigh_parsed(self, size: int, inflation: int = 1) -> None:
        """The same for a whole request that is about to be parsed."""
        self.check_size(size, inflation)
        if size > _TINY_REQUEST_BYTES:
            parsed = size * (_USUAL_PARSED if self.account.is_backend else _WORST_PARSED) // inflation
            self._hold(size if size > SMALL_REQUEST_BYTES else 0, parsed)

    def _hold(self, buffered: int, memory: int) -> None:
        """An end user pays for the bytes of a request out of their rate, whether or not there is room for them."""
        ledger, tab = self._calls.ledger, self._tab or Tab(self.account)
        self._tab = tab
        if not self.account.is_backend and (more := buffered - tab.amount_of(ledger.buffered)) > 0:
            ledger.borrow_for_bytes(self.account, more)
        tab.set(ledger.buffered, buffered)
        tab.set_memory(memory + (_STREAM_BYTES if self._is_stream else 0))
        self._weight = memory

    def answering(self, size: int) -> contextlib.AbstractContextManager[object]:
        """Count a large part of an end user's response until it is taken. The outcome of a write is never refused."""
        if size <= LARGE_BYTES or self.account.is_backend or self.method.writes:
            return _UNCOUNTED
        tab = Tab(self.account)
        try:
            tab.add(self._calls.ledger.buffered, size)
            tab.set_memory(size * _COPIES_OF_RESPONSE)
        except ResourceExhausted:
            tab.close()
            raise
        return contextlib.closing(tab)

    def end(self, reason: FirestoreError) -> None:
        """Make the call fail with `reason`.

        A Write stream fails only between requests. Its client sends a batch again unless it hears the outcome, so a
        commit that has begun must be answered first.
        """
        if self.reason is None:
            self.reason = reason
            task = self.reader if self._is_stream and self.method.writes else self.task
            if task:
                task.cancel()
            elif self.on_end:
                self.on_end()

    def expiry(self) -> FirestoreError:
        if self.caller and self.caller.expires == self.expires:
            return Unauthenticated("The token has expired.")
        return DeadlineExceeded("The stream's deadline has passed.")


def _nobody(authorization: bytes | None, client: Address) -> Awaitable[Caller]:
    raise Unauthenticated("This server has no way to check credentials.")


def _seconds(timeout: bytes) -> float:
    number, unit = timeout[:-1], timeout[-1:]
    return int(number) * _TIMEOUT_UNITS.get(unit, math.inf) if number.isdigit() and len(number) <= 8 else math.inf
