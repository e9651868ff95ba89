"""The pytest plugin. Until a test asks for one of its fixtures, it imports nothing heavy and starts nothing."""

from __future__ import annotations  # any pytest may load this, and an old one lacks some of these types

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from google.cloud.firestore import AsyncClient, Client

    from firebrick.testing.server import Server

_OPTIONS = {
    "project": "the project id of Firebrick's fixtures (default: demo-test)",
    "rules": "a firestore.rules file, for the clients that `firestore_as` makes",
    "indexes": "a firestore.indexes.json; a query that needs another index then fails",
    "edition": "standard (the default) or enterprise",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, text in _OPTIONS.items():
        parser.addini(f"firebrick_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    arguments = ", ".join(f"{name}=None" for name in _OPTIONS)
    config.addinivalue_line("markers", f"firebrick({arguments}): override the firebrick_* settings for a test")


@pytest.fixture(scope="session")
def _firebrick_servers() -> Iterator[Callable[[dict[str, str]], Server]]:
    """Gives the server for a choice of options. Each xdist worker is a session, and so has servers of its own."""
    from firebrick.testing.server import Server

    servers: dict[frozenset[tuple[str, str]], Server] = {}
    with contextlib.ExitStack() as stack:

        def server_for(options: dict[str, str]) -> Server:
            key = frozenset(options.items())
            if key not in servers:
                servers[key] = stack.enter_context(contextlib.closing(Server(**options)))
            return servers[key]

        yield server_for


@pytest.fixture
def firestore_server(
    request: pytest.FixtureRequest,
    monkeypatch: pytest.MonkeyPatch,
    _firebrick_servers: Callable[[dict[str, str]], Server],
) -> Server:
    """An empty Firebrick server. During the test, any client that the code under test makes also finds it."""
    from firebrick.model.errors import SetupError

    config = request.config
    options = {name: config.getini(f"firebrick_{name}") for name in _OPTIONS}
    for marker in reversed(list(request.node.iter_markers("firebrick"))):
        if marker.args or marker.kwargs.keys() - _OPTIONS.keys():
            pytest.fail(f"the firebrick marker takes only the keywords {', '.join(_OPTIONS)}", pytrace=False)
        options |= marker.kwargs
    for name in ("rules", "indexes"):
        options[name] = options[name] and config.rootpath / options[name]
    try:
        server = _firebrick_servers({name: str(value) for name, value in options.items() if value})
        server.reset()
    except SetupError as error:
        raise pytest.fail.Exception(f"Firebrick: {error}", pytrace=False) from None
    for variable, value in server.environment.items():
        monkeypatch.setenv(variable, value)
    return server


@pytest.fixture
def firestore(firestore_server: Server) -> Client:
    """Google's client on an empty database. Like any server SDK, it bypasses security rules."""
    return firestore_server.client()


@pytest.fixture
def async_firestore(firestore_server: Server) -> AsyncClient:
    """The same, for asyncio."""
    return firestore_server.async_client()


@pytest.fixture
def firestore_as(firestore_server: Server) -> Callable[..., Client]:
    """`firestore_as("ann", admin=True)` is a client to which security rules apply. With None it is signed out."""

    def client(uid: str | None, **claims: Any) -> Client:
        return firestore_server.user_client(uid, claims)

    return client
