"""The audit log: one line for each administrative act, with who did it.

    audit.record(caller, "DeployRules", database.name, version=7)

    with audit.recording(caller, "DeleteUser", f"projects/{project}", uid=uid):  # adds how the block ended
        ...

An act is named as the Admin API would name its method. Details are ids, names and counts: never a document's fields,
a token or a password. Record an act on the server that took the request, once its caller is known to be an admin.
"""

import contextlib
import json
import logging
from collections.abc import Iterator
from typing import Any

from firebrick.model.caller import Caller
from firebrick.model.errors import Code, FirestoreError

SERVER = Caller(admin=True, identity="server")
"""Who does what a schedule or a setting asks for."""

_TEXT_MAX = 2000  # a request that fails may name anything, at any length

logger = logging.getLogger("firebrick.audit")


def record(caller: Caller, act: str, resource: str, *, outcome: str = Code.OK.name, **details: Any) -> None:
    """Details that are None, False or empty are left out."""
    who, resource = caller.identity or "owner", resource[:_TEXT_MAX]
    details = {name: _bounded(value) for name, value in details.items() if value or (value == 0 and value is not False)}
    words = [act, resource if resource.isprintable() else json.dumps(resource), "by", who]
    words += [f"{name}={json.dumps(value, default=str)}" for name, value in details.items()]
    fields = {"act": act, "resource": resource, "who": who, "key": caller.key, "outcome": outcome, "details": details}
    logger.info("%s%s", " ".join(words), "" if outcome == Code.OK.name else f": {outcome}", extra={"fields": fields})


@contextlib.contextmanager
def recording(caller: Caller, act: str, resource: str, **details: Any) -> Iterator[dict[str, Any]]:
    """Record the block's act when it ends, however it does. The block may add to the details."""
    outcome = Code.CANCELLED
    try:
        yield details
        outcome = Code.OK
    except Exception as error:
        outcome = error.code if isinstance(error, FirestoreError) else Code.INTERNAL
        raise
    finally:
        record(caller, act, resource, outcome=outcome.name, **details)


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return value if len(text) <= _TEXT_MAX else f"{text[:_TEXT_MAX]}..."
