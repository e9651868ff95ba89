"""Who callers are, and which projects they may reach."""

from firebrick.app import Node

from firebrick.server.auth import mock


def install(node: Node) -> None:
    if not node.settings.production:
        node.calls.authenticate = mock.authenticate
