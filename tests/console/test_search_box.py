"""Searching a collection's text, in a real browser."""

from playwright.sync_api import expect

from tests.console.pages import details, documents

MARKUP = '<img src=x onerror="window.hacked=1">'


def test_it_lists_the_best_matches_and_opens_one(visit, db):
    texts = {"once": f"{MARKUP} and shoes for a long run", "twice": "Running, running", "never": "Brake shoes"}
    for key, text in texts.items():
        db.document(f"shops/a b/products/{key}").set({"about": {"text": text}})
    page = visit("data", path="shops/a b/products")
    box, results = page.get_by_label("Search text"), page.get_by_role("region", name="Search results")

    def search(text):
        box.clear()
        box.press_sequentially(text)
        box.press("Enter")

    search("runs")
    expect(results.get_by_role("link")).to_contain_text(["twice", "once"])
    search("hacked")
    expect(results.get_by_role("link")).to_contain_text([MARKUP])
    results.get_by_role("link").click()
    expect(details(page)).to_contain_text("a long run")
    search("tiles")
    expect(results).to_contain_text("Nothing matches")
    search("a " * 101)
    expect(results.get_by_role("alert")).to_contain_text("more than 100 terms")
    box.clear()
    expect(results).to_be_hidden()
    expect(documents(page).get_by_role("option")).to_have_count(3)
