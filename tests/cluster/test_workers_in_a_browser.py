"""The web SDK against `serve --workers`. Without TLS a browser has six connections, which lead to different workers."""

import time

import pytest

from firebrick.server.webchannel.channel import BACK_CHANNEL_SECONDS
from tests.realtime.test_firebase_js import TRANSPORTS, page, run_in, site  # noqa: F401
from tests.support.servers import wait_until
from tests.support.workers import machine

OPEN = "service cloud.firestore { match /databases/{database}/documents/{path=**} { allow read, write; } }"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    projects = ["streaming-fourtabs", "long-fourtabs", "killed-acrossrestart"]
    with machine(tmp_path_factory.mktemp("workers"), *(f"--project={name}" for name in projects), rules=OPEN) as server:
        yield server


@pytest.mark.parametrize("transport", ["streaming", pytest.param("long polling", marks=pytest.mark.long)])
def test_more_streams_than_the_browser_has_connections(page, served, transport):  # noqa: F811
    began, options = time.monotonic(), {"names": ["fourTabs"], "settings": TRANSPORTS[transport]}
    assert run_in(page, "./steps.mjs", served, transport.split()[0], **options) == {}
    assert time.monotonic() - began < BACK_CHANNEL_SECONDS, "writes waited for back channels to run out"


@pytest.mark.long
def test_a_page_carries_on_when_every_worker_is_replaced(page, served):  # noqa: F811
    def restart():
        for worker in served.workers:
            worker.kill()
        wait_until(lambda: served.output.count("serving again") == 3)
        path = "/v1/projects/killed-acrossrestart/databases/(default)/documents/notes/a"
        served.rest(None).delete(path).raise_for_status()

    page.expose_function("restart", restart)
    assert run_in(page, "./steps.mjs", served, "killed", names=["acrossRestart"]) == {}
