"""The console's Users page."""

import time

from playwright.sync_api import expect

from tests.console.conftest import visit  # noqa: F401
from tests.console.pages import confirm
from tests.support.signin import PASSWORD


def test_managing_users_and_following_mail(visit, server, project, apps):  # noqa: F811
    app, email = apps(server, project, proxied=False), "one@example.com"
    other = app("signUp", displayName="<b>Bold</b>")
    page = visit("users")
    expect(page.locator("tbody tr")).to_contain_text("<b>Bold</b>")

    page.get_by_role("button", name="Add user").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Address", exact=True).fill(email)
    form.get_by_label("New password").fill(PASSWORD)
    form.get_by_label("Custom claims").fill("[]")
    form.get_by_role("button", name="Save").click()
    expect(form.get_by_role("alert")).to_contain_text("a JSON object")
    form.get_by_label("Custom claims").fill('{"role": "editor"}')
    form.get_by_role("button", name="Save").click()
    row = page.get_by_role("row").filter(has_text="password")
    expect(row).to_contain_text("Unverified")
    user = app.sign_in(email)
    assert user.claims["role"] == "editor"

    app("sendOobCode", requestType="VERIFY_EMAIL", idToken=user["idToken"])
    page.get_by_role("searchbox").fill("ONE@")
    expect(page.get_by_text(other["localId"])).to_have_count(0)
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Verify the address").click()
    opened.value.get_by_role("button", name="Verify").click()
    expect(opened.value.get_by_text("Your address is verified")).to_be_visible()

    page.get_by_role("button", name=f"Edit {email}").click()
    form.get_by_label("Disabled").check()
    form.get_by_role("button", name="Save").click()
    expect(row).to_contain_text("Disabled")
    assert app.refresh(user).error == "USER_DISABLED"
    assert apps(server, project, "owner", proxied=False).admin("lookup", email=[email])["users"][0]["emailVerified"]
    page.get_by_role("button", name=f"Delete {email}").click()
    form.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Nobody matches")).to_be_visible()


def test_signing_a_user_out_revokes_tokens_up_to_that_moment(visit, server, project, apps):  # noqa: F811
    user = apps(server, project, proxied=False)("signUp")
    page = visit("users")
    page.clock.set_fixed_time("2020-01-01")  # as if the list had been drawn long ago
    page.reload()
    page.get_by_role("button", name=f"Sign out {user['localId']}").click()
    began = int(time.time())
    confirm(page, "Sign out")
    [found] = apps(server, project, "owner", proxied=False).admin("lookup", localId=[user["localId"]])["users"]
    assert int(found["validSince"]) >= began
