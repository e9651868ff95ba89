"""Sending one database's events to a trigger's URL, and how that is going."""

import asyncio
import functools
import logging
import random
import ssl
from typing import NamedTuple

import httpx

from firebrick.automation.triggers import events, formats
from firebrick.automation.triggers.definitions import Format, Trigger
from firebrick.automation.triggers.events import Event
from firebrick.model import clock

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
OUTAGE_RETRY_SECONDS_MAX = 10  # few requests are made in an outage, and its end should be noticed soon

_ANSWER_BYTES = 64 * 1024  # read so that the connection can be used again; the content does not matter
_IDLE_SECONDS = 1  # below gunicorn's and Node's, so that we never send on a connection that they are closing

_tls = functools.cache(ssl.create_default_context)


class Undelivered(NamedTuple):
    reason: str
    is_outage: bool  # the endpoint as a whole seems to be in trouble, though this event may be the cause
    is_unreachable: bool = False  # it never saw the event


class Endpoint:
    def __init__(self, database_name: str, trigger: Trigger, delivered: int) -> None:
        self.trigger = trigger
        self.delivered = delivered
        self.last_error: str | None = None
        self.is_failing = False  # nothing has been delivered since the last error
        self.next_retry: int | None = None
        self._database_name = database_name
        self._slots = asyncio.Semaphore(trigger.concurrency)
        self._idle: list[httpx.AsyncClient] = []
        self._format = trigger.format
        self._asking = asyncio.Lock()

    async def send(self, event: Event) -> Undelivered | None:
        async with self._slots:
            failure = await (self.trigger.deliver or self._deliver_by_http)(self.trigger, self._database_name, event)
        if failure:
            self.report(failure.reason)
        else:
            self.delivered += 1
            self.is_failing = False
        return failure

    async def _deliver_by_http(self, trigger: Trigger, database_name: str, event: Event) -> Undelivered | None:
        client = self._idle.pop() if self._idle else _new_client()
        try:
            async with asyncio.timeout(trigger.timeout_seconds):
                form = await self._choose_format(client)
                failure = await _post(
                    client, trigger, *events.encode(event, database_name, form, trigger.with_auth_context)
                )
        except TimeoutError:
            failure = Undelivered(f"no answer within {trigger.timeout_seconds:g} s", is_outage=False)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            is_unreachable = isinstance(error, httpx.ConnectError | httpx.InvalidURL)
            failure = Undelivered(f"{type(error).__name__}: {error}".removesuffix(": "), True, is_unreachable)
        finally:
            self._idle.append(client)
        if failure:
            self._format = trigger.format  # another handler may have taken its place
        return failure

    async def _choose_format(self, client: httpx.AsyncClient) -> Format:
        async with self._asking:
            if self._format == "auto":
                self._format = await formats.ask(client, self.trigger)
            return self._format

    def back_off(self, failures: float, longest_seconds: float) -> float:
        seconds: float = min(FIRST_RETRY_SECONDS * 2 ** min(failures, 20), longest_seconds) * random.uniform(0.5, 1)
        self.next_retry = clock.now() + int(seconds * clock.SECOND)
        return seconds

    def report(self, problem: str) -> None:
        if problem != self.last_error:
            logger.warning("trigger `%s` of %s: %s", self.trigger.name, self._database_name, problem)
        self.last_error, self.is_failing = problem, True

    async def close_connections(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()


def _new_client() -> httpx.AsyncClient:
    """One for each request in flight: a shared pool polls all its connections each time, which costs more than sending.

    Proxy variables are ignored, since most endpoints are local.
    """
    limits = httpx.Limits(keepalive_expiry=_IDLE_SECONDS)
    return httpx.AsyncClient(verify=_tls(), limits=limits, timeout=None, trust_env=False)


async def _post(
    client: httpx.AsyncClient, trigger: Trigger, headers: dict[str, str], body: bytes
) -> Undelivered | None:
    async with client.stream("POST", trigger.url, headers={**trigger.headers, **headers}, content=body) as response:
        async for _ in response.aiter_raw():
            if response.num_bytes_downloaded > _ANSWER_BYTES:
                break
    if response.is_success:
        return None
    return Undelivered(
        f"HTTP {response.status_code} {response.reason_phrase}", response.status_code in formats.OVERLOADED
    )
