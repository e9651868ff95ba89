"""Who callers are, and which projects they may reach."""

import asyncio
import contextlib
import logging

from firebrick.app import Node
from firebrick.model.errors import PermissionDenied
from firebrick.server.auth import mock
from firebrick.service.api import Caller
from firebrick.storage.contract import StorageError

_KEY_REFRESH_SECONDS = 1  # so a key that is revoked elsewhere in a cluster ends here within about this long

logger = logging.getLogger(__name__)


def install(node: Node) -> None:
    if node.settings.production:
        _verify(node)
    else:
        node.calls.authenticate = mock.authenticate


def _verify(node: Node) -> None:
    from firebrick.server.auth import endpoints, keys, verifier
    from firebrick.server.auth.doorbell import Doorbell
    from firebrick.server.auth.keyfile import public_url

    keyring = keys.Keyring(node.databases.system)
    checker = verifier.Verifier(node.settings, keyring)
    node.calls.authenticate = checker.authenticate
    node.service.admit = _admit
    node.app.routes += endpoints.routes(checker, keyring)

    async def follow_keys() -> None:
        while True:
            await asyncio.sleep(_KEY_REFRESH_SECONDS)
            with contextlib.suppress(StorageError):  # readiness reports that
                await keyring.refresh()

    async def start() -> None:
        await keyring.refresh()
        keyring.on_revoke = node.calls.revoke
        node.spawn(follow_keys())
        if not keyring.active:
            logger.info("There are no service-account keys yet. Make one for each backend: firebrick keys create")
        if folder := node.settings.folder:
            Doorbell(node.url, public_url(node.settings, node.port.number), checker.operator_token).put_up(folder)
            node.on_close.append(lambda: asyncio.to_thread(Doorbell.take_down, folder))

    node.on_start.append(start)


def _admit(caller: Caller, database: str) -> None:
    if caller.project and not database.startswith(f"projects/{caller.project}/"):
        raise PermissionDenied("These credentials are for another project.")
