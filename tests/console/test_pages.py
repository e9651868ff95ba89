"""The other pages, in a real browser."""

import itertools
import re
import threading
from urllib.parse import urlencode

import pytest
from google.api_core.exceptions import FailedPrecondition
from playwright.sync_api import expect

from tests.console.pages import PHONE, confirm, press, sticking_out
from tests.support.automation import Receiver, embedded_with
from tests.support.clients import mock_token
from tests.support.cluster import servers_on
from tests.support.docs import blocks
from tests.support.engines import storage_url
from tests.support.servers import PATIENCE_SECONDS, embedded, wait_until
from tests.support.watched import put

BOOKS = {f"books/b{n}": {"genre": ("poetry", "crime")[n % 2], "pages": 100 * n} for n in range(6)}

RULES = """rules_version = '2';
service cloud.firestore {
  match /databases/{database}/documents {
    match /users/{user} {
      allow read: if request.auth.uid == user;
    }
  }
}
"""

MODEL = """
[[count]]
of = "posts/{post}/comments/{comment}"
into = "posts/{post}"
field = "commentCount"

[[trigger]]
path = "posts/{post}"
url = "%s/nothing-here"
"""


def column(page, number):
    return page.locator("table").first.locator(f"tbody td:nth-child({number})")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_opens_from_the_keyboard_in_both_themes(db, visit, scheme):
    put(db, BOOKS)
    page = visit("data", browser_options={"color_scheme": scheme})
    links = page.get_by_role("navigation", name="Pages").get_by_role("link")
    expect(links.last).to_be_visible()
    for title in links.all_inner_texts():
        links.get_by_text(title, exact=True).press("Enter")
        expect(page).to_have_title(f"{title} · Firebrick")
        expect(page.locator("main")).to_be_focused()
        expect(page.locator("main .card").first).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)

    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    assert is_dark() == (scheme == "dark")
    press(page, "Switch between light and dark")
    page.reload()
    assert is_dark() != (scheme == "dark")


def build_query(page):
    press(page, "Add filter")
    page.get_by_label("Field", exact=True).fill("genre")
    page.get_by_label("Value").fill("crime")
    press(page, "Add order")
    page.get_by_label("Order by field").fill("pages")
    page.get_by_label("Direction").select_option("DESCENDING")
    press(page, "Run")


def test_a_query_shows_its_results_and_plan(db, visit):
    put(db, BOOKS)
    page = visit("query", **{"from": "books/"})
    build_query(page)
    expect(column(page, 1)).to_have_text(["books/b5", "books/b3", "books/b1"])
    expect(page.get_by_role("cell", name="__name__").first).to_be_visible()
    press(page, "Count")
    expect(column(page, 1)).to_have_text(["3"])


def test_a_missing_index_is_one_click_from_its_error(start_server, project, visit):
    server = start_server("--ephemeral", "--index-mode", "enforce")
    db = server.client(project)
    put(db, BOOKS)
    query = db.collection("books").order_by("genre").order_by("pages")
    with pytest.raises(FailedPrecondition) as refusal:
        query.get()

    page = visit("query", on=server, **{"from": "books"})
    build_query(page)
    page.get_by_role("link", name="Go to the index").click()
    expect(page.get_by_text("pages ↓")).to_be_visible()
    page.goto(re.search(r"http://\S+", refusal.value.message)[0])
    expect(page.get_by_text("pages ↑")).to_be_visible()
    page.get_by_role("button", name="Create this index").first.click()
    expect(page.get_by_role("row", name="books")).to_contain_text("Ready")
    assert len(query.get()) == 6

    page.get_by_label("Delete index").click()
    press(page, "Delete")
    expect(page.get_by_text("No composite indexes")).to_be_visible()

    with pytest.raises(FailedPrecondition):
        db.collection_group("books").order_by("genre").get()
    missing = page.locator(".card", has_text="Missing indexes")
    expect(missing).to_contain_text("Collection group")
    expect(missing).to_contain_text("This server refuses those queries")
    expect(page.get_by_text("Field overrides")).to_have_count(0)


def test_an_index_that_was_built_but_never_declared_is_not_called_ready(project, database, visit):
    with embedded() as own:
        put(db := own.client(project), BOOKS)
        (query := db.collection("books").order_by("genre").order_by("pages")).get()
        row = (page := visit("indexes", on=own)).get_by_role("row", name="books")
        expect(row).to_contain_text("Ready")
        own.node.databases.opened[database].index_usage.mode = "enforce"  # as a restart with that flag would
        with pytest.raises(FailedPrecondition):
            query.get()
        expect(row).to_contain_text("Not declared")
        press(page, "Create this index")
        expect(row).to_contain_text("Ready")
        assert len(query.get()) == 6


def test_a_pipeline_groups_and_shows_its_plan(db, visit):
    put(db, BOOKS)
    text = """collection("books")
        where(pages > 50 + 50 and genre != "x")  // leaves out two
        aggregate({total: sum(pages)}, {genre})
        sort(descending(total))"""
    page = visit("pipeline", text=text)
    press(page, "Run")
    expect(page.get_by_role("cell")).to_have_text(['"crime"', "800", '"poetry"', "600"])
    expect(page.locator("pre")).to_contain_text(re.compile("aggregate", re.IGNORECASE))

    page.get_by_label("Pipeline").clear()
    page.keyboard.type('collection("books")\nlimit(1 2)')
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_have_text('Line 2: expected "," or ")", but found "2".')


def test_the_pipelines_in_the_docs_run(db, visit):
    db.document("restaurants/r").set({"name": "Pasta Place", "city": "Lisbon", "avgRating": 4.5})
    texts = blocks("console.md", "text")
    page = visit("pipeline")
    for text, cells in zip(texts, (['"Lisbon"', "4.5", "1"], ["1", '"Pasta Place"']), strict=True):
        page.get_by_label("Pipeline").fill(text)
        press(page, "Run")
        expect(page.get_by_role("cell")).to_have_text(cells)


def test_rules_decisions_and_backlogs(start_server, server, project, database, visit, tmp_path):
    (tmp_path / "firestore.rules").write_text(RULES)
    (tmp_path / "firebrick.toml").write_text(MODEL % server.url)
    own = start_server("--ephemeral", "--rules", "firestore.rules", cwd=tmp_path)
    own.client(project).document("posts/p").set({})
    with own.rest(mock_token("ann")) as ann:
        assert [ann.get(f"/v1/{database}/documents/users/{user}").status_code for user in ("ann", "bo")] == [404, 403]

    page = visit("rules", on=own)
    expect(page.locator(".decision")).to_contain_text(["Deniedgetusers/bo", "Allowedgetusers/ann"])
    press(page, "Denied")
    press(page, "Line 5")
    expect(page.locator(".source .bad")).to_contain_text("allow read")
    (tmp_path / "firestore.rules").write_text("// a line\n// and another\n" + RULES.replace("== user", "!= null"))
    expect(page.locator(".decision")).to_contain_text(["by earlier rules"])
    press(page, "Line 5")
    expect(page.locator(".source .bad")).to_have_text("allow read: if request.auth.uid == user;")
    press(page, "Show the rules in force")
    expect(page.locator(".source")).to_contain_text("and another")

    page.get_by_role("link", name="Derived and triggers").click()
    expect(page.get_by_role("row", name="commentCount")).to_contain_text("Current")
    expect(page.get_by_role("row", name="nothing-here")).to_contain_text("Failing")


def test_dev_without_rules_offers_some_and_its_tabs_share_the_edits(server, database, browser):
    with browser.new_context() as context, server.rest(None) as anyone:
        first, second = context.new_page(), context.new_page()
        for page in (first, second):
            page.goto(f"{server.url}/console/#/rules?{urlencode({'db': database})}")
            expect(page.get_by_text("every request is allowed")).to_be_visible()
        first.get_by_role("textbox", name="Rules").press_sequentially("// Ours")
        expect(second.locator(".source")).to_contain_text("// Ours")
        second.get_by_role("textbox", name="Rules").fill("service cloud.firestore {}")
        expect(first.locator(".source")).to_have_text("service cloud.firestore {}")
        second.close()
        press(first, "Publish")
        confirm(first, "Publish")
        assert anyone.get(f"/v1/{database}/documents/a/b").status_code == 403


def test_the_heat_map_names_keys_and_zooms(db, visit):
    put(db, {f"orders/{n:03}": {"n": n} for n in range(100)})
    page = visit("keys")
    box = page.get_by_role("application").bounding_box()

    def point(x, y):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])

    def ranges():
        return int(page.get_by_text("key ranges ×").inner_text().split()[0])

    point(0.99, 0.5)
    expect(page.locator(".tooltip")).to_contain_text(re.compile(r"orders/0\d\d"))
    before = ranges()
    page.mouse.down()
    point(0.1, 0.7)
    page.mouse.up()
    wait_until(lambda: ranges() < before / 2)
    page.reload()
    assert ranges() < before / 2
    page.get_by_role("application").press("Escape")
    wait_until(lambda: ranges() == before)

    press(page, "Index keys")
    expect(page.locator(".keys")).to_contain_text("orders · n")
    page.get_by_role("application").press("ArrowDown")
    expect(page.locator(".tooltip")).to_contain_text("orders/0")
    page.get_by_role("application").press("Enter")
    expect(page.get_by_role("region", name="Document", exact=True)).to_contain_text(re.compile(r"^0+(\d+).*n\1int"))
    page.go_back()
    expect(page.get_by_role("button", name="Index keys")).to_have_attribute("aria-pressed", "true")


def test_the_doctor_and_the_life_of_a_write(db, visit):
    put(db, {"a/1/b/2/c/3/d/4": {}, "restaurants/r": {"priceCategory": "$"}})
    page = visit("doctor")
    expect(page.get_by_role("article")).to_contain_text(["Deep nesting"])
    page.get_by_role("link", name="Life of a write").click()
    page.get_by_label("Document", exact=True).fill("restaurants/r")
    press(page, "Explain")
    expect(page.get_by_role("row", name="insert")).to_contain_text('priceCategory = "$$$"')
    assert db.document("restaurants/r").get().get("priceCategory") == "$"


def test_a_query_is_kept_in_the_address_and_explains_its_results(db, visit):
    put(db, {f"people/p{n}": {"a": 1, "bio": {"first-age": 25 + n // 3}} for n in range(5)})
    page = visit("query", **{"from": "people"})
    press(page, "Add filter")
    page.get_by_label("Field", exact=True).fill("bio.first-age")
    page.get_by_label("Value").fill("25")
    page.get_by_label("Limit").fill("2")
    press(page, "Run")
    expect(page.get_by_text("No results")).to_be_visible()
    press(page, "Send it as a number")
    expect(page.locator("main h2")).to_have_text(["The first 2 results", "Plan"])
    expect(page.locator("table").first.locator("th")).to_have_text(["Document", "bio.first-age", "a", "bio"])
    page.get_by_label("Limit").fill("3")
    press(page, "Run")
    page.reload()
    expect(page.locator("main h2").first).to_have_text("3 results")
    page.get_by_role("link", name="people/p1").click()
    expect(page).to_have_title("Data · Firebrick")
    page.go_back()
    expect(page.get_by_label("Type")).to_have_value("integer")
    page.go_back()
    expect(page.locator("main h2").first).to_have_text("The first 2 results")


def test_a_pipeline_points_out_wrong_quotes(db, visit):
    put(db, BOOKS)
    page = visit("pipeline")
    mistakes = {
        "collection(books)": 'collection takes text in double quotes: collection("books")',
        "collection_group(books)": 'collection_group("books")',
        'collection("books") sort(descending("pages"))': "leave out the quotes: pages",
        'collection("books") sort("genre")': "leave out the quotes: genre",
        'collection("books") aggregate({n: sum("pages")})': "leave out the quotes: pages",
        'collection("books") aggregate({n: count()}, {"genre"})': "leave out the quotes: genre",
        'collection("books") where(pages > 1 and "page count" > 100)': "leave out the quotes: `page count`",
        'collection("books") select({g: to_upper("genre")})': "leave out the quotes: genre",
        'collection("books") where(genre == crime)': "No document in books has a field named crime",
        'collection("books") limit(1) select({g: to_upper(constant("a")), h: "b"}) sort(g)': '1 resultgh"A""b"',
    }
    for text, hint in mistakes.items():
        page.get_by_label("Pipeline").fill(text)
        press(page, "Run")
        expect(page.locator("[aria-live]")).to_contain_text(hint)
    expect(page.locator(".notice")).to_have_count(0)


def test_a_pipeline_that_writes_shows_a_count_and_a_preview_first(db, visit):
    put(db, BOOKS)
    page = visit("pipeline", text='collection("books") where(gerne != "crime") delete()')
    press(page, "Run")
    asked = page.get_by_role("dialog", name="Delete 6 documents?")
    for text in ("leave nothing out", "has a field named gerne", "books/b0"):
        expect(asked).to_contain_text(text)
    press(page, "Cancel")
    page.get_by_label("Pipeline").fill('collection("books") where(genre != "crime") update({pages: pages + 1})')
    press(page, "Run")
    expect(page.get_by_role("dialog").get_by_role("cell", name="201")).to_be_visible()
    confirm(page, "Update 3 documents")
    assert [book.get("pages") for book in db.collection("books").get()] == [1, 100, 201, 300, 401, 500]


def test_a_shared_delete_stays_a_delete(db, visit):
    db.document("shops/s").set({"n": 1})
    page = visit("write", path="shops/s")
    page.get_by_label("Kind of write").select_option("delete")
    press(page, "Explain")
    page.reload()
    expect(page.locator(".stats")).to_contain_text("EffectDelete")


def test_billing_refreshes_and_periods_are_kept(db, visit):
    page = visit("billing")
    expect(page.get_by_text("No traffic in this period")).to_be_visible()
    db.document("a/b").get()
    expect(page.locator(".stats")).to_contain_text("Reads1")
    for name in ("Billing", "Doctor"):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", name=name)).to_be_visible()
        page.wait_for_url(lambda url: "minutes" not in url)
        page.get_by_label("Period").select_option("60")
        page.reload()
        expect(page.get_by_label("Period")).to_have_value("60")


def test_a_trigger_is_delivering_once_its_endpoint_is_back(project, visit):
    back, finish = threading.Event(), threading.Event()
    accepted = itertools.count()

    def answer(_):
        return 200 if back.is_set() and (next(accepted) == 0 or finish.wait(PATIENCE_SECONDS)) else 503

    with Receiver(answer) as receiver, embedded_with(f'[[trigger]]\npath = "a/{{b}}"\nurl = "{receiver.url}"') as own:
        for n in range(3):
            own.client(project).document("a/b").set({"n": n})
        row = visit("modeling", on=own).get_by_role("row", name="a/{b}")
        expect(row).to_contain_text("Failing")
        back.set()
        expect(row).to_contain_text("Delivering")
        finish.set()


@pytest.mark.long
def test_a_killed_server_has_no_role(project, visit):
    url = storage_url("postgres")
    with servers_on(url, url) as (first, second):
        first.client(project).document("a/b").set({})
        page = visit("cluster", on=first)
        expect(page.get_by_role("row", name="Live")).to_have_count(2)
        second.kill()
        expect(page.get_by_role("row", name="Lost").get_by_role("cell").nth(2)).to_have_text("–")


def test_every_page_fits_a_phone(db, database, visit):
    put(db, BOOKS | {"a/1/b/2/c/3/d/4": {"map": {"list": [{"when": "a long text " * 9}]}}})
    db.collection("books").order_by("genre").order_by("pages").get()
    where = '[["genre", "IN", {"arrayValue": {"values": [{"stringValue": "crime"}]}}]]'
    views = [
        ("query", {"from": "books", "where": where, "run": "rows"}, "td"),
        ("data", {"path": "a/1/b/2/c/3/d/4"}, ".field"),
        ("data", {"path": "books", "view": "table", "where": where}, ".grid td"),
        ("write", {"path": "books/b1"}, ".step"),
        ("doctor", {}, "article"),
        ("keys", {}, "canvas"),
        ("billing", {}, "td"),
        ("indexes", {}, ".proposal"),
        ("cluster", {}, ".stats"),
    ]
    page = visit("pipeline", browser_options=PHONE)
    for name, parameters, last in views:
        page.goto(f"{page.url.partition('#')[0]}#/{name}?{urlencode({'db': database, **parameters})}")
        expect(page.locator(last).first).to_be_visible()
        assert sticking_out(page) == [], name

    page.get_by_role("link", name="Key Visualizer").tap()
    page.get_by_role("application").tap()  # the first shows a key, and the second opens it
    expect(page.locator(".tooltip")).to_contain_text("books/b")
    page.get_by_role("application").tap()
    expect(page.locator(".field")).to_contain_text(["genre"])
