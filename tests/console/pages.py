"""Finding and pressing things in the console, as a user would."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, menu, item):
    press(page, menu)
    page.get_by_role("menuitem", name=item).click()


def confirm(page, action="Save"):
    press(page.get_by_role("dialog"), action)
    expect(page.get_by_role("dialog")).to_have_count(0)


def documents(page):
    return page.get_by_role("listbox", name="Documents")


def details(page):
    return page.get_by_role("region", name="Document", exact=True)


def sticking_out(page):
    """What does not fit the window's width."""
    return page.evaluate("""() => [...document.querySelectorAll("main *")].filter((each) => {
        if (each.matches(".grid, .grid *, pre *, .listing *")) return false;  // these scroll
        const {left, right, width} = each.getBoundingClientRect();
        return width && (left < 0 || right > innerWidth - 8);
    }).map((each) => each.outerHTML.slice(0, 80))""")
