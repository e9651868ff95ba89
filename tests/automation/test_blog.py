"""examples/blog, started as its README says and used by two people at once in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import blogs


@pytest.fixture(scope="module")
def blog(browser, tmp_path_factory):
    with blogs.running(blogs.copy(tmp_path_factory.mktemp("blog") / "blog"), "npm", "start", "--ignore-scripts") as url:
        yield url


@pytest.fixture
def visit(browser, blog):
    with blogs.visiting(browser, blog) as visit:
        yield visit


def test_two_users_see_each_others_changes(visit):
    author, reader = visit("author", "write"), visit("reader")
    title = "Fresh <b>news</b>"
    blogs.draft(author, title, tags="Live, live").click()

    card = reader.locator("article", has_text=title)
    expect(card.locator(".byline a")).to_have_text("Sample Author")
    card.get_by_role("button", name="Like").click()
    expect(author.locator(".like")).to_have_text("1")

    card.get_by_role("link", name="live").click()
    expect(reader.locator("article")).to_have_count(1)
    reader.get_by_role("link", name=title).click()
    reader.get_by_label("Comment").fill("A comment.")
    reader.get_by_role("button", name="Send").click()
    expect(author.locator(".comment")).to_contain_text(re.compile(r"Sample Reader[\s\S]*A comment\."))
    expect(author.get_by_role("heading", name="1 comment")).to_be_visible()
    expect(author.locator(".views")).to_have_text("2")

    blogs.go(reader, "")
    expect(card.locator(".comments")).to_have_text("1")

    reader.get_by_label("Your page").click()
    reader.get_by_label("Name").fill("Renamed Reader")
    reader.get_by_role("button", name="Save").click()
    expect(author.locator(".comment .byline a")).to_have_text("Renamed Reader")

    blogs.go(reader, "user/author")
    expect(reader.locator(".totals")).to_contain_text("4 posts · 5 likes received")
    author.once("dialog", lambda dialog: dialog.accept())
    author.get_by_role("button", name="Delete post").click()
    expect(reader.locator(".totals")).to_contain_text("3 posts · 4 likes received")


def test_a_private_profile_is_refused_to_others(visit):
    owner, other = visit("editor", "user/editor"), visit("author", "user/editor")
    expect(owner.get_by_label("Private notes of editor@example.com")).to_have_value(re.compile("Only this account"))
    expect(other.locator(".refused")).to_contain_text("permission-denied")
    assert "editor@example.com" not in other.content()


def test_joining_a_group_shows_in_the_junction_and_both_arrays(visit):
    editor, author = visit("editor", "group/performance"), visit("author", "user/editor")
    expect(author.locator(".totals")).to_contain_text("2 groups")
    editor.get_by_role("button", name="Join").click()
    expect(editor.locator(".member a")).to_have_text(["Sample Author", "Sample Editor"])
    expect(author.locator(".totals")).to_contain_text("3 groups")
    expect(author.locator(".person .tags")).to_contain_text("Performance")
    editor.get_by_role("button", name="Leave").click()
    expect(author.locator(".totals")).to_contain_text("2 groups")


def test_the_report(visit):
    rows = visit("reader", "report").locator("tbody tr")
    expect(rows.filter(has_text="modelling").locator("td")).to_have_text(["3", "4", "4", ""])
    expect(rows.filter(has_text="Sample Editor").locator("td")).to_have_text(["1", "1", "3", ""])
