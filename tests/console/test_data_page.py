"""Browsing and editing, in a real browser."""

import datetime
import json
import math

from google.cloud import firestore
from google.cloud.firestore_v1.vector import Vector
from playwright.sync_api import expect

from tests.console.pages import choose, confirm, details, documents, press
from tests.support.servers import wait_until
from tests.support.watched import console_api, put

MARKUP = '<img src=x onerror="window.hacked=1">'


def every_type(db):
    return {
        "string": "two\r\nlines 🧱",
        "integer": 2**63 - 1,
        "double": 2.0,
        "infinite": -math.inf,
        "boolean": True,
        "null": None,
        "timestamp": datetime.datetime(2030, 1, 31, 12, 0, 0, 123456, datetime.UTC),
        "geopoint": firestore.GeoPoint(0, -73.5),
        "reference": db.document("users/ann"),
        "bytes": b"\x00\xff",
        "vector": Vector([1.0, 0.5]),
        "array": [1, {"in": "array"}],
        "map": {"odd.name": {}, "__proto": []},
    }


def test_every_type_is_shown_and_survives_the_editor(db, visit):
    db.document("things/all").set({"all": every_type(db)})
    page = visit("data", path="things/all")
    details(page).locator("summary").first.click()
    for text in (
        "9223372036854775807",
        "2.0",
        "-Infinity",
        "2030-01-31T12:00:00.123456Z",
        "0, -73.5",
        "AP8=",
        "1, 0.5",
    ):
        expect(details(page).get_by_text(text, exact=True)).to_be_visible()
    expect(details(page).get_by_role("link", name="users/ann")).to_be_visible()

    page.get_by_label("Edit all", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Add field").last.click()
    page.keyboard.type("added")
    confirm(page)
    stored = db.document("things/all").get().get("all")
    assert stored == {**every_type(db), "added": ""}
    assert type(stored["double"]) is float


def test_every_type_can_be_typed_in(db, visit):
    typed = {
        "integer": "9223372036854775807", "double": "2", "boolean": "true", "null": None, "bytes": "AP8=",
        "timestamp": "2030-01-31T13:00:00.123456+01:00", "geopoint": "0, -73.5", "reference": "users/ann",
        "vector": "1, .5",
    }  # fmt: skip
    page = visit("data")
    page.get_by_label("Start a collection here").click()
    page.get_by_label("Collection id").fill("things")
    page.get_by_label("Document id").fill("new one")
    for kind, text in typed.items():
        page.get_by_label("Field", exact=True).last.fill(kind)
        page.get_by_label("Type").last.select_option(kind)
        if kind == "boolean":
            page.get_by_label("Value").last.select_option(text)
        elif text:
            page.get_by_label("Value").last.fill(text)
        page.get_by_role("button", name="Add field").click()
    confirm(page)
    expect(details(page).get_by_role("heading", name="new one")).to_be_visible()
    assert db.document("things/new one").get().to_dict() == {kind: every_type(db)[kind] for kind in typed}


def test_bson_values_are_shown_and_edited(start_server, database, visit):
    server = start_server("--ephemeral", "--edition", "enterprise", "--project", database.split("/")[1])
    page = visit("data", on=server, path="things/bson")
    typed = {
        "int32": "7", "decimal128": "1.50", "object id": "ab" * 12, "binary": "AAE=", "regex": "/^a/i",
        "bson timestamp": "5, 6", "min key": None,
    }  # fmt: skip
    for kind, text in typed.items():
        page.get_by_role("button", name="Add field").click()
        page.get_by_label("Field", exact=True).fill(kind)
        page.get_by_label("Type").select_option(kind)
        if text:
            page.get_by_label("Value").fill(text)
        confirm(page)
        expect(page.locator(f'.value[data-type="{kind}"]')).to_have_text(text or "MinKey")


def test_editing_a_field_leaves_the_others_and_a_mistake_loses_nothing(db, visit):
    db.document("users/ann").set({"a.b": {"age": 30, "city": "Oslo"}, "gone": 1})
    page = visit("data", path="users/ann")
    page.get_by_label("Edit `a.b`.age").click()
    page.get_by_label("Value").fill("thirty")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text('`a.b`.age: "thirty" is not an integer.')
    db.document("users/ann").update({"meanwhile": True})
    page.get_by_label("Value").fill("31")
    confirm(page)
    page.get_by_label("Delete gone").click()
    confirm(page, "Delete")
    assert db.document("users/ann").get().to_dict() == {"a.b": {"age": 31, "city": "Oslo"}, "meanwhile": True}

    page.get_by_label("Delete document").click()
    confirm(page, "Delete")
    assert not db.document("users/ann").get().exists


def test_saving_a_map_changes_only_what_was_edited_and_undoes_no_other_write(db, visit):
    stored = {"a": "two\r\nlines", "odd\nname": -0.0}
    db.document("users/ann").set({"map": stored})
    page = visit("data", path="users/ann")
    page.get_by_label("Edit map", exact=True).click()
    page.get_by_label("Value").first.fill("two\nlines!")
    db.document("users/ann").update({"map.new": 1})
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("map was changed while you were editing it")
    db.document("users/ann").set({"map": stored, "other": True})
    confirm(page)
    assert str(sorted(db.document("users/ann").get().get("map").items())) == str(
        [("a", "two\r\nlines!"), ("odd\nname", -0.0)]
    )

    page.get_by_label("Edit other").click()
    page.get_by_label("Value").select_option("false")
    db.document("users/ann").delete()
    page.get_by_role("dialog").get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("This document was deleted")


def test_a_long_array_is_edited_a_part_at_a_time(db, visit):
    db.document("things/long").set({"list": list(range(5000))})
    page = visit("data", path="things/long")
    page.get_by_label("Edit list", exact=True).click()
    values = page.get_by_role("dialog").get_by_label("Value")
    page.get_by_role("button", name="Add item").click()
    values.last.fill("last")
    page.get_by_role("button", name="Show more (4800 left)").click()
    expect(values).to_have_count(401)
    values.nth(399).fill("-1")
    page.get_by_label("Remove").first.click()
    confirm(page)
    assert db.document("things/long").get().get("list") == [*range(1, 399), -1, *range(400, 5000), "last"]


def test_changes_appear_live(db, visit):
    put(db, {"users/ann": {"mood": "calm", "name": "Ann"}, "users/bo": {}})
    page = visit("data", path="users/ann")
    page.get_by_label("Edit name").focus()
    put(db, {"users/ann": {"mood": "busy", "name": "Ann"}, "users/cy": {}, "posts/p": {}})
    db.document("users/bo").delete()
    expect(details(page)).to_contain_text("busy")
    expect(page.get_by_label("Edit name")).to_be_focused()
    expect(documents(page).get_by_role("option")).to_have_text(["ann", "cy"])
    expect(page.get_by_role("listbox", name="Collections").get_by_role("option")).to_have_text(["posts", "users"])


def test_a_missing_parent_leads_to_its_subcollections(db, visit):
    put(db, {"users/ann": {}, "users/ghost/notes/n1": {"text": "still here"}})
    page = visit("data")
    documents(page).get_by_title("ghost does not exist").click()
    expect(details(page)).to_contain_text("This document does not exist")
    details(page).get_by_role("link", name="notes").click()
    documents(page).get_by_text("n1").click()
    expect(details(page)).to_contain_text("still here")
    page.go_back()
    expect(details(page)).to_contain_text("No document chosen")
    page.go_back()
    expect(details(page).get_by_role("heading", name="ghost")).to_be_visible()


def test_stored_text_stays_text(db, visit):
    name = f"{MARKUP} #?%2F&:commit"
    db.document(name, name).set({MARKUP: MARKUP, "link": db.document(name, name)})
    page = visit("data")
    documents(page).get_by_role("option").click()
    expect(details(page).get_by_text(f'"{MARKUP}"')).to_be_visible()
    page.get_by_label("Add document").click()
    page.get_by_label("Document id").fill("second")
    confirm(page)
    assert db.document(name, "second").get().exists
    page.get_by_label("Query this collection").click()
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("columnheader", name=MARKUP)).to_be_visible()
    page.get_by_role("link", name="Billing").click()
    expect(page.get_by_text(f"write {name}")).to_be_visible()
    assert page.locator("main img").count() == 0
    assert page.evaluate("window.hacked") is None


def test_a_long_collection_is_paged_by_keyboard_with_few_elements(db, visit):
    put(db, {f"rows/{n:04}": {"n": n} for n in range(1500)})
    page = visit("data", path="rows")
    expect(documents(page).get_by_role("option").first).to_have_text("0000")

    def at_the_end():
        documents(page).press("End")
        return documents(page).get_by_role("option", selected=True).all_inner_texts() == ["1499"]

    wait_until(at_the_end)
    documents(page).press("ArrowUp")
    expect(details(page).get_by_role("heading", name="1498")).to_be_visible()
    assert documents(page).get_by_role("option").count() < 60
    page.get_by_label("Jump to id").press_sequentially("07")
    expect(documents(page).get_by_role("option").first).to_have_text("0700")
    page.keyboard.press("Enter")
    expect(details(page).get_by_role("heading", name="0700")).to_be_visible()
    page.go_back()
    expect(details(page).get_by_role("heading", name="1498")).to_be_visible()


def test_a_link_to_a_document_shows_it_in_the_list(db, visit):
    put(db, {f"rows/{n:03}": {} for n in range(300)})
    for name in ("150", "290"):  # within the first page of rows, and past it
        page = visit("data", path=f"rows/{name}")
        expect(documents(page).get_by_role("option", name=name, selected=True)).to_be_in_viewport()


def test_a_pasted_path_opens_its_document(db, database, visit):
    page = visit("data")
    pasted = {
        "a": " /users/a/ ",
        "b": f'"{database}/documents/users/b"',
        "c d": "https://console.firebase.google.com/project/p/firestore/databases/-default-/data/~2Fusers~2Fc~20d",
        "e": "http://localhost:8080/console/#/data?path=users/e",
    }
    for label, (name, text) in zip(["Go to path", "Jump to id"] * 2, pasted.items(), strict=True):
        page.get_by_label(label).fill(text)
        page.keyboard.press("Enter")
        expect(details(page).get_by_role("heading", name=name, exact=True)).to_be_visible()


def test_saving_over_another_clients_write_is_a_conflict(db, visit):
    (counter := db.document("counters/c")).set({"n": 9})
    page = visit("data", path=counter.path)
    page.get_by_label("Edit n").click()
    page.get_by_label("Value").fill("10")
    counter.set({"n": 500})
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("n was changed while you were editing it. It is now 500")
    assert counter.get().get("n") == 500
    confirm(page, "Overwrite it")
    assert counter.get().get("n") == 10


def test_adding_a_field_creates_a_missing_document_but_brings_back_no_deleted_one(db, visit):
    document = db.document("a/b")
    page = visit("data", path=document.path)
    press(page, "Add field")
    page.get_by_label("Field", exact=True).fill("first")
    confirm(page)
    expect(details(page)).to_contain_text("first")
    press(page, "Add field")
    page.get_by_label("Field", exact=True).fill("second")
    document.delete()
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("This document was deleted while you were editing it.")
    assert not document.get().exists


def test_an_export_of_several_databases_is_not_mixed_into_one(visit):
    line = '{"path": "a/b", "data": {}, "database": "projects/p/databases/%s"}\n'
    page = visit("data")
    choose(page, "More for this database", "Import…")
    file = {"name": "all.jsonl", "mimeType": "text/plain", "buffer": (line % "east" + line % "west").encode()}
    page.get_by_label("JSON or JSON Lines file").set_input_files(file)
    expect(page.get_by_role("alert")).to_contain_text("This file holds several databases")


def test_a_field_is_added_to_a_document_that_changes_before_every_request(db, visit):
    (counter := db.document("counters/c")).set({"n": 0})
    page = visit("data", path=counter.path)
    press(page, "Add field")
    page.get_by_label("Field", exact=True).fill("note")

    def overtake(route):
        if route.request.method == "POST":
            counter.update({"n": firestore.Increment(1)})
        route.continue_()

    page.route("**/*", overtake)
    confirm(page)
    page.unroute_all(behavior="ignoreErrors")
    assert counter.get().to_dict() == {"n": 1, "note": ""}


def test_cancel_says_when_it_is_too_late(db, visit):
    db.document("users/ann").set({"n": 1})
    page, held = visit("data", path="users/ann"), []
    page.route("**/api/delete*", lambda route: held.append(route))
    page.get_by_label("Delete document").click()
    press(page, "Delete")
    press(page, "Cancel")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("too late to cancel")
    wait_until(lambda: page.title() and held)[0].continue_()
    expect(page.locator(".toast")).to_have_text("It was too late to cancel: the change was made.")
    assert not db.document("users/ann").get().exists


def test_cancel_stops_the_rest_of_a_long_delete(db, visit):
    put(db, {f"rows/{n}": {} for n in range(3)})
    page, held = visit("data", path="rows", view="table"), []
    page.route("**/api/delete*", lambda route: held.append(route))
    page.get_by_label("Select all on this page").check()
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    press(page, "Cancel")
    wait_until(lambda: page.title() and held)[0].continue_()
    expect(page.get_by_role("alert")).to_have_text("Stopped after deleting 1 document.")
    assert len(db.collection("rows").get()) == 2


def test_an_id_cannot_lead_elsewhere(db, visit):
    db.document("users/ann").set({})
    page = visit("data", path="users/ann")
    press(page, "Start collection")
    for collection, name, problem in (("..", "x", '".."'), ("a/b/c", "x", "a/b/c"), ("a", "x/y/z", "x/y/z")):
        page.get_by_label("Collection id").fill(collection)
        page.get_by_label("Document id").fill(name)
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text(problem)
    assert [each.id for each in db.collection("users").list_documents()] == ["ann"]
    assert not list(db.document("users/ann").collections())


def test_the_editor_keeps_values_across_types_and_names_the_field_in_errors(db, visit):
    db.document("things/t").set({"m": {"list": [{"v": "25"}]}, "he": "שלום!"})
    page = visit("data", path="things/t", browser_options={"timezone_id": "Asia/Tokyo"})
    expect(details(page).get_by_text("שלום")).to_have_css("direction", "rtl")
    page.get_by_label("Edit m", exact=True).click()
    kind, value = page.get_by_label("Type").nth(3), page.get_by_label("Value")
    for name in ("integer", "null", "array", "double"):
        kind.select_option(name)
    expect(value).to_have_value("25")
    assert value.bounding_box()["width"] > 300
    mistakes = {
        "integer": ("9223372036854775808", "does not fit"),
        "geopoint": ("91, 0", "latitude from -90"),
        "reference": ("users", "a document's path"),
        "bytes": ("A", "base64"),
        "timestamp": ("2030-02-30T00:00:00Z", "that exists"),
    }
    for name, (text, problem) in mistakes.items():
        kind.select_option(name)
        value.fill(text)
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text(f'm.list[0].v: "{text}"')
        expect(page.get_by_role("alert")).to_contain_text(problem)
    page.get_by_label("Local date and time").fill("2030-01-31T21:00:05")
    confirm(page)
    noon = datetime.datetime(2030, 1, 31, 12, 0, 5, tzinfo=datetime.UTC)
    assert db.document("things/t").get().get("m") == {"list": [{"v": noon}]}


def test_json_is_shown_edited_pasted_and_duplicated_without_loss(db, visit):
    (original := db.document("things/all")).set(every_type(db))
    page = visit("data", path=original.path)
    press(page, "JSON")
    page.reload()
    text = details(page).locator("pre").inner_text()
    assert json.loads(text)["integer"] == 2**63 - 1

    press(page, "Edit JSON")
    original.update({"boolean": False})
    page.get_by_label("JSON", exact=True).clear()
    page.keyboard.type('{\n"a": 1,\n}')
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Line 3 is not valid JSON")
    page.get_by_label("JSON", exact=True).fill(text.replace('"null": null', '"a.b": 1.0'))
    confirm(page)
    expected = {name: value for name, value in every_type(db).items() if name != "null"} | {"boolean": False, "a.b": 1}
    assert original.get().to_dict() == expected
    expect(details(page)).to_contain_text('"a.b": 1.0')

    choose(page, "More for this document", "Duplicate…")
    page.get_by_label("Document id").fill("all")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_have_text("There already is a document things/all.")
    page.get_by_label("Document id").fill("copy")
    confirm(page)
    expect(details(page).get_by_role("heading", name="copy")).to_be_visible()
    page.get_by_label("Add document").click()
    page.get_by_label("Document id").fill("pasted")
    press(page, "Use JSON")
    page.get_by_label("JSON", exact=True).fill(text)
    press(page, "Use the form")
    expect(page.get_by_role("button", name="Use JSON")).to_be_visible()
    confirm(page)
    assert [db.document("things", name).get().to_dict() for name in ("copy", "pasted")] == [expected, every_type(db)]


def test_a_collection_is_exported_deleted_and_imported_again(db, visit, tmp_path):
    stored = {
        "things/all": every_type(db),
        "things/all/parts/p": {"n": 1.0},
        "things/ghost/parts/q": {},
        "things/z": {},
    }
    put(db, stored | {"things2/kept": {}})

    def remaining():
        return {each.reference.path: each.to_dict() for each in db.get_all(map(db.document, stored)) if each.exists}

    page = visit("data", path="things/all")
    choose(page, "More for this collection", "Export…")
    with page.expect_download() as download:
        confirm(page, "Export")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)

    page.get_by_label("Delete document").click()
    page.get_by_label("Also delete 1 document in its subcollections").check()
    confirm(page, "Delete")
    assert remaining().keys() == {"things/ghost/parts/q", "things/z"}
    choose(page, "More for this collection", "Delete collection…")
    expect(page.get_by_role("dialog")).to_contain_text("1 document, and 1 document in their subcollections")
    press(page, "Delete")
    expect(page.get_by_role("alert")).to_have_text("Type things to confirm.")
    page.keyboard.type("things")
    confirm(page, "Delete")
    assert (remaining(), db.document("things2/kept").get().exists) == ({}, True)

    db.document("things/z").set({"newer": True})
    choose(page, "More for this database", "Import…")
    broken = {"name": "x.jsonl", "mimeType": "text/plain", "buffer": file.read_bytes() + b"{oops}\n"}
    page.get_by_label("JSON or JSON Lines file").set_input_files(broken)
    expect(page.get_by_role("alert")).to_contain_text("Line 5")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    page.get_by_label("JSON or JSON Lines file").set_input_files(file)
    expect(page.get_by_role("dialog")).to_contain_text("4 documents in parts, things. Already here: 1.")
    confirm(page, "Import")
    assert remaining() == stored | {"things/z": {"newer": True}}


def test_the_table_filters_sorts_pages_edits_and_deletes(db, rest, visit):
    put(db, {f"rows/{n:03}": {"n": n, "half": n % 2} for n in range(120)})
    page = visit("data", path="rows")
    press(page, "Table")
    table, ids = page.get_by_role("region", name="Table"), page.get_by_role("rowheader")
    expect(table).to_contain_text("1–50 of 120 documents")
    press(page, "Add filter")
    page.get_by_label("Field", exact=True).fill("half")
    page.get_by_label("Value").fill("1")
    press(page, "Apply")
    press(page, "Send it as a number")
    expect(table).to_contain_text("1–50 of 60 documents")
    press(page, "n")
    press(page, "n ↑")
    expect(ids.first).to_have_text("119")
    press(page, "Next page")
    page.reload()
    expect(table).to_contain_text("51–60 of 60 documents")
    expect(ids.first).to_have_text("019")

    page.get_by_role("cell", name="19", exact=True).click()
    for key in ("ArrowDown", "Enter", "0", "Enter"):
        page.keyboard.press(key)
    expect(ids.last).to_have_text("017")
    assert db.document("rows/017").get().to_dict() == {"n": 0, "half": 1}

    page.get_by_label("Select 015").check()
    page.get_by_label("Select 011").click(modifiers=["Shift"])
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Delete 3 documents?")
    confirm(page, "Delete")
    expect(ids).to_have_text(["019", "009", "007", "005", "003", "001", "017"])
    page.go_back()
    expect(table).to_contain_text("1–50 of 57 documents")
    assert console_api(rest, "indexes", db)["missing"] == []
