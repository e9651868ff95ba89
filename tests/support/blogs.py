"""Running examples/blog."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support import programs
from tests.support.servers import PATIENCE_SECONDS, wait_until

BLOG = Path(__file__).parents[2] / "examples" / "blog"


def packages():
    return programs.npm_install(json.loads((BLOG / "package.json").read_text())["dependencies"])


def copy(folder, installed=True):
    """The blog as a fresh clone has it, by default with its packages too."""
    shutil.copytree(BLOG, folder, ignore=shutil.ignore_patterns("node_modules", "package-lock.json", "firebrick-data"))
    if installed:
        (folder / "node_modules").symlink_to(packages())
    return folder


@contextlib.contextmanager
def running(folder, *command, **variables):
    """Run a command that serves the blog. Yields the blog's URL."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PORT": str(programs.free_port()), "npm_config_update_notifier": "false"}
    with (log := folder / "log").open("w") as output:
        app = subprocess.Popen(
            command, cwd=folder, env=environment | variables, stdout=output, stderr=output, process_group=0
        )
    try:
        wait_until(lambda: "The blog is at" in log.read_text() or app.poll() is not None, "the blog")
        assert app.poll() is None, log.read_text()
        yield re.search(r"The blog is at (\S+)", log.read_text())[1]
    finally:
        if app.poll() is None:
            os.killpg(app.pid, signal.SIGINT)  # as Ctrl-C does
        app.wait()


@contextlib.contextmanager
def visiting(browser, blog):
    """Yields `visit(account, screen)`, which opens a private window as a sample account, or with None as a visitor."""
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    errors = []

    def visit(account, screen=""):
        page = stack.enter_context(browser.new_context()).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", errors.append)
        if account:
            page.goto(f"{blog}#/account")
            page.get_by_role("button", name=f"Sample {account.title()}").click()
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        page.goto(f"{blog}#/{screen}")
        return page

    with contextlib.ExitStack() as stack:
        visit.errors = errors
        yield visit
    assert not errors


def go(page, screen):
    page.evaluate("hash => { location.hash = hash }", f"#/{screen}")


def draft(page, title, text="Some text.", tags=""):
    """Fill in the form for a post, and return its button."""
    page.get_by_label("Title").fill(title)
    page.get_by_label("Text").fill(text)
    page.get_by_label("Tags").fill(tags)
    return page.get_by_role("button", name="Publish")
