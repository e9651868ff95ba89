"""Sending one request to a trigger's URL."""

import asyncio
import functools
import ssl
from typing import NamedTuple

import httpx

from firebrick.modeling.triggers.definitions import Trigger

_ANSWER_BYTES = 64 * 1024  # read so that the connection can be used again; the content does not matter
_IDLE_SECONDS = 1  # below gunicorn's and Node's, so that we never send on a connection that they are closing
_OVERLOADED = (429, 502, 503, 504)

_tls = functools.cache(ssl.create_default_context)


class Failure(NamedTuple):
    text: str
    is_outage: bool  # the endpoint as a whole is in trouble, rather than its handling of this event


def new_client() -> httpx.AsyncClient:
    """One for each sender: a shared pool polls all its connections for every request, which costs more than sending.

    Proxy variables are ignored, since most endpoints are local.
    """
    limits = httpx.Limits(keepalive_expiry=_IDLE_SECONDS)
    return httpx.AsyncClient(verify=_tls(), limits=limits, timeout=None, trust_env=False)


async def post(client: httpx.AsyncClient, trigger: Trigger, headers: dict[str, str], body: bytes) -> Failure | None:
    request = client.stream("POST", trigger.url, headers={**trigger.headers, **headers}, content=body)
    try:
        async with asyncio.timeout(trigger.timeout_seconds), request as response:
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _ANSWER_BYTES:
                    break
    except TimeoutError:
        return Failure(f"no answer within {trigger.timeout_seconds:g} s", is_outage=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return Failure(f"{type(error).__name__}: {error}".removesuffix(": "), is_outage=True)
    if response.is_success:
        return None
    return Failure(f"HTTP {response.status_code} {response.reason_phrase}", response.status_code in _OVERLOADED)
