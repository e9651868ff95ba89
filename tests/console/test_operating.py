"""Rules, usage, failed events, backups and keys, on `serve` and in a real browser."""

import logging
import re
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from firebrick.insight import slow_queries
from tests.console.pages import PHONE, confirm, press, sticking_out
from tests.support import production
from tests.support.automation import Receiver
from tests.support.production import DATABASE, RULES

OWN = f"/firebrick/v1/{DATABASE}"
DOCUMENTS = f"/v1/{DATABASE}/documents"
OPEN_NOTES = RULES.replace("/public/", "/notes/")


@pytest.fixture(scope="module")
def receiver():
    with Receiver(lambda request: 500) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def server(browser, receiver, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    tables = tomllib.loads(f'[[trigger]]\nname = "ship"\npath = "orders/{{id}}"\nurl = "{receiver.url}"')
    with production.serving(folder, config=Path("firebrick.toml"), **tables) as server:
        with ThreadPoolExecutor(1) as pool:  # commands start an event loop, and the browser holds this thread's
            server.writer = pool.submit(server.key, "--name", "backend").result()
            server.viewer = pool.submit(server.key, "--read-only").result()
        with server.rest(server.writer.token) as server.http:
            yield server


@pytest.fixture
def database():
    return DATABASE


@pytest.fixture
def enter(server, visit):
    def signed_in(name, key=server.writer, **parameters):
        page = visit(name, **parameters)
        page.get_by_label("Key file").set_input_files(key.path)
        return page

    deploy(server, RULES)
    return signed_in


def deploy(server, text):
    request = {"rules": {"name": "firestore.rules", "content": text}}
    return server.http.post(f"{OWN}/deploy", json=request).raise_for_status().json()["version"]


def write(server, path, text=""):
    server.http.patch(f"{DOCUMENTS}/{path}", json={"fields": {"text": {"stringValue": text}}}).raise_for_status()


def signed_out_get(server, path):
    with server.rest(None) as http:
        return http.get(f"{DOCUMENTS}/{path}").status_code


def editor(page):
    return page.get_by_role("textbox", name="Rules")


def test_rules_are_edited_tried_published_and_rolled_back(server, enter, caplog):
    caplog.set_level(logging.INFO, "firebrick.audit")
    first = deploy(server, RULES)
    page = enter("rules", tab="playground")
    editor(page).fill(OPEN_NOTES.replace("write; }", "write: if; }"))
    expect(page.locator(".source .bad")).to_contain_text("/notes/")
    expect(page.get_by_role("button", name="Publish")).to_be_disabled()
    editor(page).fill(OPEN_NOTES)
    page.get_by_label("Path", exact=True).fill("notes/a")
    press(page, "Try")
    for _ in range(2):
        expect(page.locator(".verdict")).to_have_text("Allowed with your edits, but denied now")
        expect(page.locator(".source .good")).to_contain_text("/notes/")
        page.reload()
    assert signed_out_get(server, "notes/a") == 403

    editor(page).press("Control+s")
    expect(page.locator(".diff .good")).to_contain_text("/notes/")
    page.get_by_label("Note").fill("Open the notes")
    confirm(page, "Publish")
    expect(page.get_by_text("Unpublished")).to_have_count(0)
    assert signed_out_get(server, "notes/a") == 404

    press(page, "History")
    expect(page.locator(".version").first).to_contain_text("In forceOpen the notes")
    page.get_by_role("button", name=f"Version {first} ").click()
    expect(page.locator(".source")).to_contain_text("/public/")
    press(page, "Roll back to this version")
    confirm(page, "Roll back")
    expect(editor(page)).to_have_value(RULES)
    assert signed_out_get(server, "notes/a") == 403
    assert re.search(f"RollBackRules .* by key {server.writer.id}", caplog.text)


def test_edits_outlast_other_rules_and_never_replace_them_unseen(server, enter):
    page = enter("rules")
    editor(page).press("Control+End")
    page.keyboard.type("// {\n// mine")
    mine = f"{RULES}// {{\n  // mine"
    deploy(server, f"// theirs\n{RULES}")
    press(page, "Show what changed")
    expect(page.locator(".diff .good")).to_have_text("+// theirs")
    press(page, "Cancel")
    expect(editor(page)).to_have_value(mine)

    press(page, "Publish")
    expect(page.get_by_role("dialog")).to_contain_text("undoes their changes")
    deploy(server, f"// later\n{RULES}")
    press(page.get_by_role("dialog"), "Publish")
    expect(page.get_by_role("alert")).to_contain_text("changed meanwhile")
    expect(page.locator(".diff .bad")).to_have_text("-// later")
    press(page, "Cancel")
    press(page, "Discard")
    confirm(page, "Discard")
    expect(editor(page)).to_have_value(f"// later\n{RULES}")


def test_decisions_are_filtered_and_tried_again(server, enter):
    for path in ("users/ann/pets/cat", "users/bo", "public/a"):
        signed_out_get(server, path)
    page = enter("rules")
    page.get_by_label("Filter by path").fill("users/*/pets")
    page.get_by_label("Filter by user").fill("ann")
    expect(page.get_by_text("No decision matches")).to_be_visible()
    page.get_by_label("Filter by user").fill("signed out")
    page.reload()
    expect(page.locator(".decision code.grow")).to_have_text(["users/ann/pets/cat"])
    press(page, "Try it")
    page.get_by_label("As user").fill("ann")
    press(page, "Try")
    expect(page.locator(".verdict")).to_have_text("Allowed by the rules in force")
    page.get_by_label("Request").select_option("list")
    page.get_by_label("Path", exact=True).fill("users/bo/pets")
    press(page, "Try")
    expect(page.locator(".verdict")).to_have_text("Denied by the rules in force")
    page.go_back()
    expect(page.locator(".verdict")).to_have_text("Allowed by the rules in force")


def test_failed_events_are_discarded_and_replayed(server, enter, receiver):
    for order in ("a", "b"):
        write(server, f"orders/{order}")
    page = enter("modeling")
    rows = page.locator(".card", has_text="Failed events").locator("tbody tr")
    expect(rows).to_contain_text([re.compile("orders/a.*500"), "orders/b"])
    page.get_by_placeholder("Document path").fill("orders/a")
    page.keyboard.press("Enter")
    expect(rows).to_contain_text(["orders/a"])
    expect(rows).to_have_count(1)
    page.go_back()
    press(page, "Discard this event of orders/a")
    confirm(page, "Discard")
    expect(rows).to_contain_text(["orders/b"])
    press(page, "Replay orders/b")
    confirm(page, "Replay")
    expect(page.get_by_role("status")).to_contain_text("Delivered 0 events. Some were not accepted")
    press(page, "Replay all")
    receiver.answer = lambda request: 200
    confirm(page, "Replay")
    expect(page.get_by_text("No failed events")).to_be_visible()
    assert [each.headers["ce-subject"] for each in receiver.accepted] == ["documents/orders/b"]


def test_a_backup_is_taken_downloaded_and_deleted(server, enter):
    page = enter("backups")
    press(page, "Back up now")
    confirm(page, "Back up")
    page.get_by_role("button", name="Download the backup").click()
    with page.expect_download() as saved:
        confirm(page, "Download")
    (backup,) = server.http.get("/firebrick/v1/projects/shop/backups").json()["backups"]
    assert saved.value.path().read_bytes() == Path(backup["location"]).read_bytes()
    page.get_by_role("button", name="Delete the backup").click()
    confirm(page, "Delete")
    expect(page.get_by_text("No backups yet")).to_be_visible()


def test_a_rewind_is_made_and_undone(server, enter):
    def text():
        return server.http.get(f"{DOCUMENTS}/notes/rewound").json()["fields"]["text"]["stringValue"]

    write(server, "notes/rewound", "good")
    second = int(time.time()) + 1
    page = enter("backups")
    press(page, "Turn on 7-day recovery")
    confirm(page, "Turn on")
    expect(page.get_by_text("kept for 7 days, and")).to_be_visible()
    page.wait_for_function(f"() => Date.now() > {second + 0.1} * 1000")
    write(server, "notes/rewound", "bad")
    page.get_by_label("as they were at").fill(datetime.fromtimestamp(second).isoformat().removesuffix(":00"))
    for button, expected in (("Rewind…", "good"), ("Undo", "bad")):
        press(page, button)
        confirm(page, "Rewind")
        page.reload()
        expect(page.get_by_text("was put back")).to_be_visible()
        assert text() == expected


def test_every_view_fits_a_phone_and_a_read_only_key_can_change_nothing(server, enter, monkeypatch):
    monkeypatch.setattr(slow_queries, "SLOW_SECONDS", 0)
    write(server, "notes/a")
    server.http.post(f"{DOCUMENTS}:runQuery", json={"structuredQuery": {"from": [{"collectionId": "notes"}]}})
    server.http.post("/firebrick/v1/projects/shop/backups").raise_for_status()
    old = deploy(server, OPEN_NOTES)
    deploy(server, RULES)
    views = [
        ("rules", {"tab": "playground", "method": "list", "path": "public", "run": "yes"}, "Allowed by the rules"),
        ("rules", {"tab": "history", "version": old}, "From line"),
        ("modeling", {}, "Failed events"),
        ("usage", {}, "Old versions"),
        ("slow", {}, "It scanned little"),
        ("backups", {}, "It is deleted"),
        ("access", {}, "backend"),
    ]
    page = enter("data", key=server.viewer, browser_options=PHONE)
    expect(page.get_by_text("Read-only")).to_be_visible()
    changing = page.get_by_role("button", name=re.compile("^(Publish|Roll back|Replay|Discard|Measure|Back up|Turn o)"))
    changing = changing.or_(page.get_by_role("button", name=re.compile("^(Rewind|Restore|Delete|Revoke|Make)")))
    for name, parameters, text in views:
        page.goto(f"{page.url.partition('#')[0]}#/{name}?{urlencode({'db': DATABASE, **parameters})}")
        expect(page.locator("main")).to_contain_text(text)
        expect(changing.or_(editor(page))).to_have_count(0)
        assert sticking_out(page) == [], name
    expect(page.get_by_role("row", name=server.viewer.id)).to_contain_text("You")


def test_usage_is_counted_and_a_key_is_made_by_a_command(server, enter):
    page = enter("usage")
    writes = page.locator(".stats > div", has_text="Writes today").locator("dd")
    before = int(writes.inner_text())
    write(server, "notes/counted")
    page.get_by_label("Period").select_option("7")
    expect(writes).to_have_text(str(before + 1))
    expect(page.locator(".bars").first.locator("div")).to_have_count(7)

    page.get_by_role("link", name="Keys", exact=True).click()
    press(page, "Make a key…")
    page.get_by_label("What it is for").fill("it's $HOME")
    expect(page.locator("dialog pre")).to_contain_text("--project shop --name='it'\\''s $HOME' -o key.json")
