"""Signing in by password, and what a stranger can learn or try."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from firebrick.accounts import attempts, codes, passwords
from firebrick.accounts.attempts import Counts, Limit
from tests.support.production import serving
from tests.support.servers import wait_until
from tests.support.signin import PASSWORD, new_email

TOO_MANY = "TOO_MANY_ATTEMPTS_TRY_LATER"


def test_rules_trust_a_new_user_and_no_other(app):
    ann, bob = app.sign_up(), app.sign_up()
    assert (app.read(ann), app.read(bob, f"users/{ann['localId']}")) == (404, 403)
    again = app.sign_in(ann["email"].upper())
    assert again["localId"] == ann["localId"] and again["refreshToken"] != ann["refreshToken"]
    claims = app.refresh(again).claims
    assert (claims["email"], claims["email_verified"], claims["aud"]) == (ann["email"], False, "shop")
    assert claims["firebase"]["sign_in_provider"] == "password" and claims["exp"] - claims["iat"] == 3600


def test_an_address_has_one_account_whatever_its_case_and_however_many_race(shop, apps, together):
    together(4)
    email = new_email()
    spellings = [email, email.upper(), email.title(), email.capitalize()]
    with ThreadPoolExecutor(4) as threads:
        answers = threads.map(
            lambda app, each: app("signUp", email=each, password=PASSWORD), [apps(shop)] * 4, spellings
        )
    assert sorted(answer.error or "" for answer in answers) == ["", *["EMAIL_EXISTS"] * 3]


@pytest.mark.parametrize(
    "email", ["plain", "a@b@c", "a b@c.d", "a@c.d\nBcc: e@f.g", "a,b@c.d", "=?x?q?y?=@c.d", "\0@c"]
)
def test_an_address_is_one_mailbox(app, email):
    assert app("signUp", email=email, password=PASSWORD).error == "INVALID_EMAIL"


def test_weak_passwords_are_refused_and_others_taken_as_they_are(app):
    email = new_email()
    for weak in (
        "short",
        "Password1",
        "qwertyuiop",
        "z" * 20,
        email,
        email.partition("@")[0],
        "Shop-2025!",
        "firebrick1",
    ):
        assert app("signUp", email=email, password=weak).error == "WEAK_PASSWORD", weak
    assert app("signUp", email=email, password="ab" * 2049).error == "PASSWORD_DOES_NOT_MEET_REQUIREMENTS"
    odd = " Ünï 🧱\0" + "x" * 100
    assert app("signUp", email=email, password=odd).error is None
    assert [bool(app.sign_in(email, each).error) for each in (odd, odd[:-1], odd.strip())] == [False, True, True]


def test_no_answer_tells_who_has_an_account(shop, app):
    known, disabled, bare = app.sign_up()["email"], app.sign_up(), new_email()
    shop.backend.admin("update", localId=disabled["localId"], disableUser=True)
    shop.backend.admin(email=bare)
    emails = [new_email(), known, disabled["email"], bare]
    wrong = [app.sign_in(email, "not the password") for email in emails]
    assert wrong == [wrong[0]] * 4 and wrong[0].error == "INVALID_LOGIN_CREDENTIALS"
    for email in emails:
        assert app("sendOobCode", requestType="PASSWORD_RESET", email=email).keys() == {"kind", "email"}
        assert app("createAuthUri", identifier=email, continueUri="http://localhost").keys() == {"kind", "sessionId"}
    assert app.sign_in(disabled["email"]).error == "USER_DISABLED"


def test_a_refusal_takes_a_fixed_time_even_with_no_account(app, monkeypatch):
    monkeypatch.setattr(passwords, "_FAILURE_SECONDS", 0.2)
    began = time.monotonic()
    assert app.sign_in(new_email()).error and time.monotonic() - began > 0.19


def test_a_reset_is_answered_before_its_account_is_looked_for(app, mailbox, monkeypatch):
    email, release, make = app.sign_up()["email"], threading.Event(), codes.make

    async def held(*arguments):
        await asyncio.to_thread(release.wait)
        return await make(*arguments)

    monkeypatch.setattr(codes, "make", held)
    try:
        assert app("sendOobCode", requestType="PASSWORD_RESET", email=email).error is None
    finally:
        release.set()
    assert mailbox.code(email)


@pytest.mark.parametrize("has_account", [True, False])
def test_guesses_are_limited_by_account(shop, apps, mailbox, monkeypatch, has_account):
    monkeypatch.setattr(attempts, "_GUESSES_PER_PAIR", 2)
    monkeypatch.setattr(attempts, "_GUESSES_PER_ACCOUNT", 3)
    owner, first, second = apps(shop), apps(shop), apps(shop)
    email = owner.sign_up()["email"] if has_account else new_email()
    assert [first.sign_in(email, "guess").error == TOO_MANY for _ in range(3)] == [False, False, True]
    if has_account:  # one stranger cannot lock the owner out, and success costs nothing
        assert [owner.sign_in(email).error for _ in range(2)] == [None, None]
    assert [second.sign_in(email.upper(), "guess").error == TOO_MANY for _ in range(2)] == [False, True]
    assert owner.sign_in(email).error == TOO_MANY
    if has_account:
        owner("sendOobCode", requestType="PASSWORD_RESET", email=email)
        owner("resetPassword", oobCode=mailbox.code(email), newPassword="another rare phrase")
        assert owner.sign_in(email, "another rare phrase").error is None


@pytest.mark.slow
def test_guesses_and_sign_ups_are_limited_by_address(tmp_path, apps):
    settings = {"sign_in": ("password", "anonymous"), "trusted_proxy": ("127.0.0.1",), "sign_in_attempts": 2}
    with serving(tmp_path, **settings) as server:
        one, other = apps(server), apps(server)
        with ThreadPoolExecutor(5) as threads:
            errors = [answer.error for answer in threads.map(one.sign_in, [new_email() for _ in range(5)])]
        assert errors.count(TOO_MANY) == 3 and other.sign_in(new_email()).error != TOO_MANY
        assert [one("signUp").error for _ in range(3)] == [None, None, TOO_MANY]


@pytest.mark.slow
def test_counts_outlast_their_server(tmp_path, apps, monkeypatch):
    monkeypatch.setattr("firebrick.server.signin.trust._FOLLOW_SECONDS", 0.01)
    settings, stored, store = {"sign_in": ("password",), "sign_in_attempts": 2}, [], attempts.Attempts.store

    async def note(self):
        await store(self)
        stored.append(True)

    monkeypatch.setattr(attempts.Attempts, "store", note)
    with serving(tmp_path, **settings) as server:
        assert TOO_MANY not in [apps(server).sign_in(new_email()).error for _ in range(2)]
        stored.clear()
        wait_until(lambda: len(stored) > 1)
    with serving(tmp_path, **settings) as server:
        assert apps(server).sign_in(new_email()).error == TOO_MANY


def test_counts_come_back_with_time_and_outlast_a_flood(monkeypatch):
    monkeypatch.setattr(attempts, "_COUNTS_MAX", 1000)
    counts, limit = Counts(), [Limit(b"owner", 10)]
    assert [counts.spend(limit, 1, 0) for _ in range(11)] == [True] * 10 + [False]
    for number in range(5000):
        counts.spend([Limit(b"%d" % number, 10)], 1, number / 100)
    assert [counts.spend(limit, 1, now) for now in (359, 361, 362)] == [False, True, False]


def test_hashing_is_bounded_and_holds_up_no_read(shop, apps, monkeypatch):
    user, flood, release, started = apps(shop).sign_up(), apps(shop), threading.Event(), threading.Event()
    monkeypatch.setattr(passwords, "_WAITING_PER_ADDRESS", 2)
    monkeypatch.setattr(passwords, "_matches", lambda *_: started.set() or not release.wait())
    with ThreadPoolExecutor(3) as threads:
        try:
            calls = [threads.submit(flood.sign_in, user["email"]) for _ in range(3)]
            shed = wait_until(lambda: started.is_set() and next((call for call in calls if call.done()), None))
            assert shed.result().error == TOO_MANY and apps(shop).read(user) == 404
        finally:
            release.set()


@pytest.mark.slow
def test_serve_offers_only_what_is_named(tmp_path, apps):
    with serving(tmp_path / "off") as server:
        app = apps(server)
        assert app("signUp").error == app.refresh({"refreshToken": "x"}).error == "OPERATION_NOT_ALLOWED"
        assert app.http.get("/auth/shop/jwks.json").status_code == 404
    with serving(tmp_path / "on", sign_in=("anonymous",)) as server:
        app = apps(server)
        assert app.read(app("signUp")) == 404
        assert app.sign_in(new_email()).error == "PASSWORD_LOGIN_DISABLED"
        refused = [
            app("signUp", email=new_email(), password=PASSWORD),
            app("signInWithCustomToken", token="x"),
            app("signInWithEmailLink", email=new_email(), oobCode="x"),
            app("signInWithIdp", postBody="providerId=google.com&id_token=x"),
            app("sendVerificationCode", phoneNumber="+15555550100"),
            app("signUp", tenantId="other"),
        ]
        assert {answer.error for answer in refused} == {"OPERATION_NOT_ALLOWED"}
        assert app.http.get("/emulator/v1/projects/shop/oobCodes").status_code == 404


@pytest.mark.slow
def test_closed_sign_up(tmp_path, apps, mailbox):
    settings = {"sign_in": ("password", "email-link"), "app_origin": ("https://shop.example",), **mailbox.settings}
    with serving(tmp_path, closed_sign_up=True, **settings) as server:
        app, email = apps(server), new_email()
        assert app("signUp", email=email, password=PASSWORD).error == "ADMIN_ONLY_OPERATION"
        apps(server, "shop", server.key().token).admin(email=email, password=PASSWORD)
        assert app.sign_in(email).error is None
        for each in (stranger := new_email(), email):
            app("sendOobCode", requestType="EMAIL_SIGNIN", email=each, continueUrl="https://shop.example")
    assert mailbox.take(email) and [stranger] not in [to for to, _ in mailbox.messages]
