"""Who callers are, and which projects they may reach."""

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING

from firebrick.app import Node
from firebrick.model.caller import Caller
from firebrick.model.errors import PermissionDenied
from firebrick.rules.guard import DENIED
from firebrick.server.auth import mock
from firebrick.server.http.exchange import Address
from firebrick.storage.contract import StorageError

if TYPE_CHECKING:
    from firebrick.server.auth.verifier import Verifier

_KEY_REFRESH_SECONDS = 1  # so a key that is revoked elsewhere in a cluster ends here within about this long

logger = logging.getLogger(__name__)


def install(node: Node) -> "Verifier | None":
    if node.settings.production:
        return _verify(node)
    _believe(node)
    return None


def _believe(node: Node) -> None:
    async def authenticate(authorization: bytes | None, client: Address) -> Caller:
        caller = node.calls.recognise(authorization, client)
        assert caller, "in dev, no token needs verifying"
        return caller

    node.calls.recognise, node.calls.authenticate = mock.recognise, authenticate


def _verify(node: Node) -> "Verifier":
    from firebrick.server.auth import endpoints, keys, verifier
    from firebrick.server.auth.keyfile import public_url
    from firebrick.server.auth.local_access import LocalAccess

    keyring = keys.Keyring(node.databases.system, audits=True)
    url = public_url(node.settings, node.port.number)
    checker = verifier.Verifier(node.settings, keyring, url)
    node.calls.recognise, node.calls.authenticate = checker.recognise, checker.authenticate
    node.service.admit = _admit
    node.app.routes += endpoints.routes(checker, keyring)

    async def follow_keys() -> None:
        while True:
            await asyncio.sleep(_KEY_REFRESH_SECONDS)
            with contextlib.suppress(StorageError):  # readiness reports that
                await keyring.refresh()

    async def keep_revoked() -> None:
        while node.outdated.is_set():
            try:
                return await keyring.repeat_revocations()
            except StorageError as error:
                logger.error("cannot revoke keys again yet: %s", error)
                await asyncio.sleep(_KEY_REFRESH_SECONDS)
        return None

    async def start() -> None:
        await keyring.refresh()
        keyring.on_revoke = node.calls.revoke
        node.spawn(follow_keys())
        if not keyring.active:
            logger.info("There are no service-account keys yet. Make one for each backend: firebrick keys create")
        if folder := node.settings.folder:
            LocalAccess(node.url, url, checker.operator_token).write(folder)
            node.on_close.append(lambda: asyncio.to_thread(LocalAccess.remove, folder))

    node.on_start.append(start)
    node.on_close.append(keep_revoked)
    return checker


def _admit(caller: Caller, database: str) -> None:
    if caller.project and not database.startswith(f"projects/{caller.project}/"):
        raise PermissionDenied("These credentials are for another project." if caller.key else DENIED)
    if caller.key and not caller.admin:
        raise PermissionDenied("This token is only for /metrics.")
