"""Finding out which format a handler reads.

No one format suits all that run under Google's functions frameworks. Python's need protobuf, which is what Google
sends. A first-generation Node handler takes protobuf for a missing document, and may well succeed with that, so its
answers to events tell us nothing.

We ask by OPTIONS, which calls no function. Node's framework answers that it allows POST. For a first-generation
handler it first converts any CloudEvent, whatever the method, and so it alone fails on one with a malformed source.
"""

import httpx

from firebrick.automation.triggers.definitions import EVENT_TYPE_PREFIX, Format, Trigger

OVERLOADED = (429, 502, 503, 504)

_UNCONVERTIBLE = {
    "ce-specversion": "1.0",
    "ce-id": "0",
    "ce-type": f"{EVENT_TYPE_PREFIX}written",
    "ce-source": "Firebrick is asking which format you read. This error is harmless.",  # the framework logs it
}


async def ask(client: httpx.AsyncClient, trigger: Trigger) -> Format:
    """Raises httpx.HTTPError rather than guess."""

    async def options(headers: dict[str, str]) -> httpx.Response:
        async with client.stream("OPTIONS", trigger.url, headers={**trigger.headers, **headers}) as response:
            if response.status_code in OVERLOADED:
                raise httpx.HTTPError(f"HTTP {response.status_code} {response.reason_phrase}, in answer to OPTIONS")
            return response

    plain = await options({})
    is_node = plain.is_success and plain.headers.get("allow") == "POST"
    return "first-generation" if is_node and (await options(_UNCONVERTIBLE)).status_code == 500 else "protobuf"
