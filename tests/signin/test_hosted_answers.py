"""Answers that hosted Firebase Auth gives, as github.com/t-k/fireemu recorded them in `auth-*-production.json`.

The recordings hold no requests, so these are written from their steps' names. They cover a part of each recording.
"""

from datetime import datetime

import pytest

from firebrick.accounts import records
from tests.support.signin import PASSWORD, new_email

TOKENS = {"kind", "localId", "idToken", "refreshToken", "expiresIn"}
SOMEONE = "someone@example.com"


@pytest.mark.parametrize(
    ("method", "body", "error"),
    [
        ("signUp", {"email": "nonsense", "password": PASSWORD}, "INVALID_EMAIL"),
        ("signUp", {"email": SOMEONE, "password": "12345"}, "WEAK_PASSWORD"),
        ("signUp", {"email": SOMEONE}, "MISSING_PASSWORD"),
        ("signUp", {"password": PASSWORD}, "MISSING_EMAIL"),
        ("signInWithPassword", {"email": SOMEONE, "password": PASSWORD}, "INVALID_LOGIN_CREDENTIALS"),
        ("lookup", {"idToken": "nonsense"}, "INVALID_ID_TOKEN"),
        ("signInWithCustomToken", {"token": "nonsense"}, "INVALID_CUSTOM_TOKEN"),
        ("resetPassword", {"oobCode": "nonsense", "newPassword": PASSWORD}, "INVALID_OOB_CODE"),
        ("update", {"oobCode": "nonsense"}, "INVALID_OOB_CODE"),
        ("sendOobCode", {"requestType": "PASSWORD_RESET", "email": SOMEONE}, None),
    ],
)
def test_a_users_mistakes(app, method, body, error):
    assert app(method, **body).error == error


@pytest.mark.parametrize(
    ("method", "body", "error"),
    [
        ("", {}, None),
        ("", {"localId": "z" * 256}, None),
        ("", {"localId": "a/b", "photoUrl": "not a url"}, None),
        ("", {"localId": "ユーザー", "email": "テスト@example.com"}, None),
        ("", {"email": f"{'e' * 243}@example.com"}, None),
        ("", {"email": f" {SOMEONE}"}, "INVALID_EMAIL"),
        ("", {"phoneNumber": "6505550101"}, "INVALID_PHONE_NUMBER"),
        ("", {"phoneNumber": "+06505550101"}, "INVALID_PHONE_NUMBER"),
        ("delete", {}, "MISSING_LOCAL_ID"),
        ("delete", {"localId": "nobody"}, "USER_NOT_FOUND"),
        ("batchDelete", {"localIds": []}, "LOCAL_ID_LIST_EXCEEDS_LIMIT"),
        ("batchDelete", {"localIds": ["a"] * 1001}, "LOCAL_ID_LIST_EXCEEDS_LIMIT"),
        ("batchDelete", {"localIds": ["a", "a"], "force": True}, None),
    ],
)
def test_a_backends_odd_values(shop, method, body, error):
    assert shop.backend.admin(method, **body).error == error


def test_an_accounts_life(shop, app, monkeypatch):
    email = new_email()
    user = app("signUp", email=email.upper(), password=PASSWORD)
    assert user.keys() == TOKENS | {"email"} and user["email"] == email and app("signUp").keys() == TOKENS
    assert app.sign_in(email).keys() == TOKENS | {"email", "displayName", "registered"}
    usual = {"iss", "aud", "auth_time", "user_id", "sub", "iat", "exp", "email", "email_verified", "firebase"}
    assert user.claims.keys() == usual and user.claims["firebase"]["identities"] == {"email": [email]}

    def update(**body):
        return app("update", idToken=user["idToken"], **body)

    assert [update(email=each).error for each in (new_email(), "nonsense")] == [
        "OPERATION_NOT_ALLOWED",
        "INVALID_EMAIL",
    ]
    profile = {"displayName": "a\0b", "photoUrl": "not a url"}
    provider = {"providerId": "password", "federatedId": email, "email": email, "rawId": email, **profile}
    assert update(**profile)["providerUserInfo"] == [provider]
    assert app.sign_in(email)["profilePicture"] == "not a url"

    # Jobs that delete unused accounts go by lastRefreshAt.
    monkeypatch.setattr(records, "now", lambda now=records.now: now() + 3 * 86_400_000)
    refreshed = app.refresh(user)
    (found,) = shop.backend.admin("lookup", email=[email])["users"]
    assert datetime.fromisoformat(found["lastRefreshAt"]).timestamp() == pytest.approx(refreshed.claims["iat"], abs=60)
    assert found["passwordHash"] == "UkVEQUNURUQ=" and found.keys() >= {"validSince", "lastLoginAt", "createdAt"}


def test_links_to_change_an_address(shop, app):
    user = app.sign_up()
    old, first, second = user["email"], new_email(), new_email()

    def code(email, new):
        wanted = {"requestType": "VERIFY_AND_CHANGE_EMAIL", "email": email, "newEmail": new, "returnOobLink": True}
        return shop.backend.admin("sendOobCode", **wanted)["oobCode"]

    older, newer = code(old, first), code(old, second)
    checked = app("resetPassword", oobCode=newer)
    assert (checked["email"], checked["newEmail"], checked["requestType"]) == (old, second, "VERIFY_AND_CHANGE_EMAIL")
    applied = app("update", oobCode=newer)
    assert (applied["email"], applied["newEmail"], applied["emailVerified"]) == (second, second, True)
    assert {app("update", oobCode=each).error for each in (older, newer)} == {"INVALID_OOB_CODE"}
    assert app.refresh(user).error == app("lookup", idToken=user["idToken"]).error == "TOKEN_EXPIRED"
    late = code(second, first)
    shop.backend.admin(email=first)
    assert app("update", oobCode=late).error == "EMAIL_EXISTS"
