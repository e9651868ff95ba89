import asyncio
import contextlib

import pytest

from firebrick.accounts.directory import Change
from firebrick.settings import Issuer
from tests.support.production import PROJECT, Provider, serving
from tests.support.signin import App, Mailbox

METHODS = ("password", "email-link", "anonymous", "custom", "google.com", "oidc.corp")


@pytest.fixture(scope="session")
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture(scope="session")
def providers():
    with Provider() as google, Provider() as corp:
        yield {"google.com": google, "oidc.corp": corp}


@pytest.fixture(scope="session")
def shop(tmp_path_factory, mailbox, providers):
    """`serve` with every method on. `.backend` has a key."""
    issuers = tuple(Issuer(each.url, each.audience, provider=name) for name, each in providers.items())
    settings = {"app_origin": ("https://shop.example", "https://*.shop.example"), "trusted_proxy": ("127.0.0.1",)}
    folder = tmp_path_factory.mktemp("shop")
    with serving(folder, sign_in=METHODS, issuers=issuers, **settings, **mailbox.settings) as server:
        server.folder, server.backend_key = folder, server.key()
        with App(server, PROJECT, server.backend_key.token) as server.backend:
            yield server


@pytest.fixture
def apps():
    """Takes what `App` takes."""
    with contextlib.ExitStack() as stack:
        yield lambda server, project=PROJECT, *more, **options: stack.enter_context(
            App(server, project, *more, **options)
        )


@pytest.fixture
def app(shop, apps):
    return apps(shop)


@pytest.fixture
def together(monkeypatch):
    """`together(3)` has the next three changes all worked out before any of them is committed."""

    def arrange(count):
        barrier, save = asyncio.Barrier(count), Change.save

        async def save_and_wait(change, account):
            await save(change, account)
            await barrier.wait()
            monkeypatch.setattr(Change, "save", save)

        monkeypatch.setattr(Change, "save", save_and_wait)

    return arrange


@pytest.fixture(autouse=True)
def quick_failures(monkeypatch):
    """A wrong password is otherwise answered after a fixed time."""
    monkeypatch.setattr("firebrick.accounts.passwords._FAILURE_SECONDS", 0)
