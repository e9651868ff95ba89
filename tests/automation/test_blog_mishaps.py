"""examples/blog in Chromium, with a server that goes away, hasty users, odd addresses and more than a page of posts."""

import datetime
import re
import signal
import uuid

import jwt
import pytest
from playwright.sync_api import expect

from tests.support import blogs
from tests.support.blogs import draft, go
from tests.support.servers import Server, wait_until

LONG_AGO = datetime.datetime(2020, 1, 1, 0, 0, 0, 123456, datetime.UTC)
SAVED_TEXT = """async () => {
  const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const { name } = (await indexedDB.databases()).find(({ name }) => name.startsWith("firestore/"));
  const db = await done(indexedDB.open(name));
  const read = (store) => done(db.transaction(store).objectStore(store).getAll());
  const rows = await Promise.all([...db.objectStoreNames].map(read));
  db.close();
  return JSON.stringify(rows);
}"""


@pytest.fixture(scope="module")
def dev(browser, tmp_path_factory):
    with Server(cwd=blogs.copy(tmp_path_factory.mktemp("blog") / "blog")) as server:
        yield server


@pytest.fixture(scope="module")
def blog(dev):
    with blogs.running(dev.cwd, "node", "serve.js", **dev.env) as url:
        yield url


@pytest.fixture
def visit(browser, blog):
    with blogs.visiting(browser, blog) as visit:
        yield visit


@pytest.fixture
def db(dev, blog):
    return dev.client("demo-blog")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def values(db, collection, field):
    return [document.get(field) for document in db.collection(collection).stream()]


def complaint(field):
    return field.evaluate("field => field.validationMessage")


def settle(page):
    """Wait until the server has answered the page's writes so far. They go in order, so one more tells."""
    go(page, "post/private-half")
    page.get_by_label("Comment").fill(text := f"Settled {uuid.uuid4()}")
    button(page, "Send").click()
    expect(page.locator(".comment", has_text=text)).to_contain_text("just now")


def test_the_server_goes_down_and_comes_back(visit, dev, db):
    page = visit("reader", "post/many-to-many")
    expect(page.locator(".views")).to_have_text("1")
    expect(page.locator(".offline")).to_be_hidden()
    dev.stop()
    try:
        page.get_by_label("Comment").fill("Written offline.")
        button(page, "Send").click()
        button(page, "Like").click()
        expect(page.locator(".unsent")).to_have_count(2)
        page.reload()
        expect(page.locator(".offline")).to_be_visible()
        expect(page.locator(".comment")).to_contain_text(re.compile(r"You\s+Not sent yet[\s\S]*Written offline\."))

        for screen in ("post/private-half", "user/editor", "group/rules", "groups", "tag/unseen"):
            go(page, screen)
            page.reload()  # so that the last screen's words cannot pass for this one's
            expect(page.locator("main")).to_contain_text("Waiting for the server")
        page.once("dialog", lambda dialog: dialog.dismiss())
        with page.expect_event("dialog") as asked:
            button(page, "Sign out").click()
        assert "not sent yet" in asked.value.message
        go(page, "report")
        expect(page.locator("main")).to_contain_text("cannot be reached")
    finally:
        dev.restart()
    button(page, "Refresh").click()
    expect(page.locator("tbody tr", has_text="Sample Editor")).to_be_visible()
    go(page, "post/many-to-many")
    expect(page.locator(".comment .byline a")).to_have_text("Sample Reader")
    expect(page.locator(".like")).to_have_text("2")
    expect(page.locator(".offline")).to_be_hidden()
    expect(page.locator(".unsent")).to_have_count(0)
    assert values(db, "posts/many-to-many/comments", "text") == ["Written offline."]


def test_signing_out_leaves_nothing_private_on_the_device(visit):
    page = visit("editor", "user/editor")
    expect(page.get_by_label("Private notes")).to_be_visible()
    assert "Only this account" in page.evaluate(SAVED_TEXT)
    (other_tab := page.context.new_page()).goto(page.url)
    expect(other_tab.get_by_label("Private notes")).to_be_visible()
    button(page, "Sign out").click()
    for tab in (page, other_tab):
        expect(tab.locator(".refused")).to_contain_text("permission-denied")
    assert "Only this account" not in page.evaluate(SAVED_TEXT)


def test_a_double_click_acts_once(visit, db):
    page = visit("reader", "write")
    draft(page, "Only once").dblclick()
    for text in ("First", "Second", "Third"):
        page.get_by_label("Comment").fill(text)
        button(page, "Send").dblclick()
        expect(page.locator(".comment", has_text=text)).to_contain_text("just now")
    post = page.url.rpartition("/")[2]

    def slow_double_click(target, between):
        target.click()
        between()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    slow_double_click(button(page, "Remove").first, lambda: expect(page.locator(".comment")).to_have_count(2))
    slow_double_click(button(page, "Like"), lambda: expect(page.locator(".like")).to_have_text("1"))
    go(page, "group/modelling")
    button(page, "Join").dblclick()
    expect(button(page, "Leave")).to_be_visible()
    settle(page)
    assert values(db, "posts", "title").count("Only once") == 1
    assert sorted(values(db, f"posts/{post}/comments", "text")) == ["Second", "Third"]
    assert db.document(f"likes/{post}_reader").get().exists and db.document("memberships/modelling_reader").get().exists


def test_a_late_answer_leaves_the_next_draft_alone(visit, dev):
    page = visit("editor", "write")
    dev.process.send_signal(signal.SIGSTOP)
    try:
        draft(page, "Sent late").click()
        expect(page).to_have_url(re.compile("#/post/"))
        go(page, "write")
        draft(page, "The next draft")
    finally:
        dev.process.send_signal(signal.SIGCONT)
    expect(visit(None).locator("article", has_text="Sent late")).to_be_visible()
    wait_until(lambda: '"batchId"' not in page.evaluate(SAVED_TEXT), "the page to hear the answer")
    expect(page.get_by_label("Title")).to_have_value("The next draft")


def test_what_is_typed_is_checked_and_kept(visit, db):
    page = visit("author", "write")
    draft(page, "   ").click()
    assert complaint(page.get_by_label("Title"))
    draft(page, "Tagged", text=" \n ").click()
    assert complaint(page.get_by_label("Text"))
    draft(page, "Tagged", tags="a, b, c, d, e, f").click()
    assert "five tags" in complaint(page.get_by_label("Tags"))

    publish = draft(page, "Tagged", tags="Machine  learning, web dev, , CI/CD?, web dev")
    page.get_by_label("Title").evaluate("field => { field.value = 'x'.repeat(121) }")  # only the rules stop this
    publish.click()
    wait_until(lambda: page.wait_for_timeout(20) or visit.errors, "the refusal")
    expect(page.get_by_role("alert")).to_contain_text("was not published")
    visit.errors.clear()
    go(page, "write")
    page.get_by_label("Title").fill(" Tagged ")
    publish.click()
    expect(page.locator(".tags a")).to_have_text(["machine learning", "web dev", "ci/cd?"])
    page.get_by_role("link", name="ci/cd?").click()
    expect(page.locator("article h2")).to_have_text(["Tagged"])

    page.get_by_label("Your page").click()
    page.get_by_label("Name").fill("  ")
    button(page, "Save").click()
    assert complaint(page.get_by_label("Name"))

    go(page, "group/performance")
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, "Leave").click()
    settle(page)
    assert db.document("memberships/performance_author").get().get("role") == "founder"
    assert "Tagged" in values(db, "posts", "title")


def test_the_rules_refuse_a_blank_name_too(dev, blog):
    token = jwt.encode({"sub": "reader", "user_id": "reader"}, None, "none")
    path = "/v1/projects/demo-blog/databases/(default)/documents/users/reader?updateMask.fieldPaths=name"
    with dev.rest(token) as reader:
        for name, status in ((" \t", 403), ("Sample Reader", 200)):
            assert reader.patch(path, json={"fields": {"name": {"stringValue": name}}}).status_code == status


def test_odd_addresses_and_a_visitor(visit):
    page = visit(None)
    odd = [
        "post",
        "post/",
        "post/a%2Fb",
        "post/a/b",
        "post/%",
        "post/..",
        "post/__a__",
        "post/%00",
        "post/" + "a" * 2000,
    ]
    for screen in [*odd, "post/nothing", "user", "user/a%2Fb", "group", "group/.", "tag", "report/1", "constructor"]:
        go(page, screen)
        expect(page.locator("main")).to_contain_text("does not exist")
        go(page, "?after=1_2_a%2Fb")
        expect(page.get_by_role("heading", name="Latest posts")).to_be_visible()
    button(page, "Like").first.click()
    expect(page.get_by_role("form", name="Sign in")).to_be_visible()


def test_paging_and_a_long_report(visit, db):
    batch = db.batch()
    batch.set(db.document("users/twin"), {"name": "Sample Editor", "avatar": "moss", "bio": ""})
    for n in range(40):  # all of one instant, and exactly two pages
        post = {"title": f"Old {n}", "body": "Text", "tags": ["old", f"t{n % 12}"], "authorId": "twin"}
        batch.set(db.document(f"posts/old-{n:02}"), post | {"createdAt": LONG_AGO})
    batch.commit()

    page, old = visit(None), [f"Old {n}" for n in reversed(range(40))]
    titles, older = page.locator("article h2"), page.get_by_role("link", name="Older posts")
    newer = len(values(db, "posts", "title")) - 40
    older.click()
    expect(titles).to_have_text(old[20 - newer : 40 - newer])
    for screen in ("tag/old", "user/twin"):
        go(page, screen)
        expect(titles).to_have_text(old[:20])
        older.click()
        page.reload()
        expect(titles).to_have_text(old[20:])
        expect(older).to_have_count(0)
        page.get_by_role("link", name="Newest posts").click()
        expect(titles).to_have_text(old[:20])

    go(page, "report")
    expect(page.locator("tbody tr", has_text="Sample Editor")).to_have_count(2)
    expect(page.locator("tbody").first.locator("tr")).to_have_count(10)
    expect(page.get_by_text("These are the 10 best liked").first).to_be_visible()
    button(page, "Show more").click()
    twin = page.locator("tr", has=page.locator("[href='#/user/twin']")).locator("td").first
    expect(page.get_by_role("link", name="t3", exact=True)).to_be_visible()
    expect(twin).to_have_text("40")
    db.document("posts/old-00").delete()
    button(page, "Refresh").click()
    expect(twin).to_have_text("39")


@pytest.mark.long
def test_the_second_way_to_start_on_a_fresh_clone(browser, tmp_path):
    folder = blogs.copy(tmp_path / "examples" / "blog", installed=False)
    _, server, app, _ = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert server == "cd examples/blog\nuv run firebrick dev\n"
    with (
        Server(cwd=folder) as dev,
        blogs.running(tmp_path, "bash", "-ec", app.replace("127.0.0.1:8080", dev.address)) as url,
        blogs.visiting(browser, url) as visit,
    ):
        expect(visit("reader").locator("article")).to_have_count(4)
