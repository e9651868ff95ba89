import contextlib
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.servers import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture
def visit(browser, server, database):
    """Opens a page of the console. The test fails if a script throws or the security policy is broken."""
    problems = []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            problems.append(message.text)

    def open_page(name, on=server, browser_options=None, **parameters):
        page = stack.enter_context(browser.new_page(**browser_options or {}))
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", problems.append)
        page.on("console", note)
        page.goto(f"{on.url}/console/#/{name}?{urlencode({'db': database, **parameters})}")
        return page

    with contextlib.ExitStack() as stack:
        yield open_page
    assert not problems
