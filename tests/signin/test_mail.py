"""Links in mail, and the pages that they open."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiosmtpd.smtp import AuthResult

from firebrick.accounts import records
from tests.support.production import serving, write_certificate
from tests.support.servers import wait_until
from tests.support.signin import Mailbox, new_email

NEW = "another rare phrase"
HOME = "https://shop.example/home?a=1#top"


def verified(app, mailbox):
    user = app.sign_up()
    app("sendOobCode", requestType="VERIFY_EMAIL", idToken=user["idToken"])
    assert app("update", oobCode=mailbox.code(user["email"]))["emailVerified"]
    return user


def test_resetting_a_password_on_its_page(app, mailbox):
    user = app.sign_up(f"o'{new_email()}")
    email = user["email"]
    app("sendOobCode", requestType="PASSWORD_RESET", email=email, continueUrl='https://shop.example/"><b>')
    link = mailbox.link(email, "Reset your password for shop")
    for _ in range(2):  # as a mail scanner does, and then its reader
        page = app.http.get(link)
        assert "New password" in page.text and "o&#x27;" in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert "at least 8 characters" in app.http.post(link, data={"password": "short"}).text
    done = app.http.post(f"{link}&continueUrl=https://elsewhere.example", data={"password": NEW}).text
    assert 'href="https://shop.example/&quot;&gt;&lt;b&gt;"' in done and "elsewhere" not in done
    assert "has been used" in app.http.post(link, data={"password": NEW + "!"}).text
    assert app.sign_in(email).error and app.refresh(user).error and app.sign_in(email, NEW).claims["email_verified"]
    assert mailbox.take(email, "was changed")


def test_a_code_works_once_for_its_purpose_and_in_time(shop, app, mailbox, monkeypatch, together):
    user = app.sign_up()
    email = user["email"]

    def code(kind="PASSWORD_RESET"):
        app("sendOobCode", requestType=kind, email=email, idToken=user["idToken"])
        return mailbox.code(email)

    older, newer, verifying = code(), code(), code("VERIFY_EMAIL")
    assert app("resetPassword", oobCode=newer)["requestType"] == "PASSWORD_RESET"
    misuses = [
        app("resetPassword", oobCode=older, newPassword=NEW),
        app("resetPassword", oobCode=verifying, newPassword=NEW),
        app("update", oobCode=newer),
        app("signInWithEmailLink", email=email, oobCode=newer),
        app("resetPassword", oobCode="z" * 40),
    ]
    assert {answer.error for answer in misuses} == {"INVALID_OOB_CODE"}
    with monkeypatch.context() as patch:
        patch.setattr(records, "now", lambda now=records.now: now() + 601_000)
        assert app("resetPassword", oobCode=newer, newPassword=NEW).error == "EXPIRED_OOB_CODE"
    newest = code()
    together(3)
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(lambda _: app("resetPassword", oobCode=newest, newPassword=NEW), range(3))
    assert sorted(answer.error or "" for answer in answers) == ["", "INVALID_OOB_CODE", "INVALID_OOB_CODE"]


def test_signing_in_by_link(app, mailbox):
    email = new_email()
    app("sendOobCode", requestType="EMAIL_SIGNIN", email=email, continueUrl=HOME)
    onward = app.http.get(mailbox.link(email)).next_request.url
    assert (onward.host, onward.params["a"], onward.params["mode"], onward.fragment) == (
        "shop.example",
        "1",
        "signIn",
        "top",
    )
    code = onward.params["oobCode"]
    assert app("signInWithEmailLink", email=new_email(), oobCode=code).error == "INVALID_EMAIL"
    user = app("signInWithEmailLink", email=email, oobCode=code)
    assert user["isNewUser"] and user.claims["email_verified"] and app.read(user) == 404
    assert app("signInWithEmailLink", email=email, oobCode=code).error == "INVALID_OOB_CODE"


@pytest.mark.parametrize(
    "url",
    [
        "https://elsewhere.example/",
        "https://shop.example.elsewhere.example/",
        "https://shop.example@elsewhere.example/",
        "https://elsewhere.example\\.shop.example/",
        "https://elsewhere.example/.shop.example",
        "https://elsewhere.example#.shop.example",
        "https://shop.example:8443/",
        "http://shop.example/",
        "http://localhost/",
        "javascript://shop.example/%0aalert(1)",
        "//shop.example/",
    ],
)
def test_a_continue_url_must_be_an_allowed_one(app, url):
    def error(url):
        return app("sendOobCode", requestType="PASSWORD_RESET", email=new_email(), continueUrl=url).error

    assert error(url) in ("UNAUTHORIZED_DOMAIN", "INVALID_CONTINUE_URI") and error("https://www.shop.example") is None


def test_changing_an_address_and_getting_it_back(app, mailbox):
    user, taken = verified(app, mailbox), app.sign_up()["email"]
    old, new, newer = user["email"], new_email(), new_email()

    def change(user, email):
        return app("sendOobCode", requestType="VERIFY_AND_CHANGE_EMAIL", idToken=user["idToken"], newEmail=email)

    assert change(user, taken) == change(user, new)
    assert app.sign_in(new).error
    assert "Your address has changed" in app.http.post(mailbox.link(new)).text
    assert app.sign_in(old).error and app.refresh(user).error
    change(app.sign_in(new), newer)
    app("update", oobCode=mailbox.code(newer))
    thief = app.sign_in(newer)
    app.sign_up(old)  # in the hope of keeping it from coming back
    assert "Your address is back" in app.http.post(mailbox.link(old)).text
    assert app.refresh(thief).error and app.sign_in(old).error
    assert not [to for to, _ in mailbox.messages if to == [taken]]


def test_whoever_claimed_an_address_first_keeps_no_way_in(app, mailbox, providers):
    """The owner then arrives by a link, or by resetting the password."""
    for kind in ("EMAIL_SIGNIN", "PASSWORD_RESET"):
        email, own = (squatter := app.sign_up())["email"], new_email()
        body = f"providerId=oidc.corp&id_token={providers['oidc.corp'].token(own)}"
        squatter = app("signInWithIdp", idToken=squatter["idToken"], postBody=body)
        app("sendOobCode", requestType="VERIFY_AND_CHANGE_EMAIL", idToken=squatter["idToken"], newEmail=own)
        pending = mailbox.code(own)
        app("sendOobCode", requestType=kind, email=email, continueUrl=HOME)
        method = "signInWithEmailLink" if kind == "EMAIL_SIGNIN" else "resetPassword"
        assert app(method, email=email, oobCode=mailbox.code(email), newPassword=NEW).error is None
        assert app.sign_in(email).error and app.refresh(squatter).error and app("update", oobCode=pending).error
        assert app("signInWithIdp", postBody=body)["localId"] != squatter["localId"]


def test_mail_to_one_address_is_limited_whether_or_not_it_has_an_account(app):
    for email in (app.sign_up()["email"], new_email()):
        errors = [app("sendOobCode", requestType="PASSWORD_RESET", email=email).error for _ in range(6)]
        assert errors == [None] * 5 + ["TOO_MANY_ATTEMPTS_TRY_LATER"]


@pytest.mark.parametrize("is_trusted", [True, False])
@pytest.mark.slow
def test_smtp_over_tls_with_a_password(tmp_path, apps, monkeypatch, caplog, is_trusted):
    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"me@shop", b"p/ss"))

    write_certificate(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / ("cert.pem" if is_trusted else "none.pem")))
    monkeypatch.setattr("firebrick.accounts.mail._PAUSES_SECONDS", (0,))
    with Mailbox(ssl_context=context, authenticator=check, auth_require_tls=False) as mailbox:
        settings = {**mailbox.settings, "smtp_url": f"smtps://me%40shop:p%2Fss@localhost:{mailbox.port}"}
        with serving(tmp_path, sign_in=("password",), app_name="The Shop", mail_link_minutes=0.5, **settings) as server:
            app = apps(server)
            app("sendOobCode", requestType="PASSWORD_RESET", email=(email := app.sign_up()["email"]))
            if is_trusted:
                assert mailbox.take(email, "The Shop")["From"] == "Shop <no-reply@example.com>"
            else:
                wait_until(lambda: "A mail was not sent" in caplog.text)
                assert not mailbox.messages


@pytest.mark.slow
def test_mail_to_any_other_host_needs_starttls(tmp_path, apps, monkeypatch, caplog):
    monkeypatch.setattr("firebrick.accounts.mail._PAUSES_SECONDS", (0,))
    with Mailbox("127.0.0.2") as mailbox, serving(tmp_path, sign_in=("password",), **mailbox.settings) as server:
        app = apps(server)
        app("sendOobCode", requestType="PASSWORD_RESET", email=app.sign_up()["email"])
        wait_until(lambda: "STARTTLS" in caplog.text or mailbox.messages)
        assert not mailbox.messages
