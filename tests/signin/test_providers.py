"""Custom tokens, and other providers' ID tokens."""

import hashlib
import time
import uuid

import jwt
import pytest

from firebrick.model.errors import SetupError
from firebrick.settings import Issuer
from tests.support.production import serving
from tests.support.signin import PASSWORD, new_email

AUDIENCE = "https://identitytoolkit.googleapis.com/google.identity.identitytoolkit.v1.IdentityToolkit"


@pytest.fixture
def present(app, providers):
    def present(provider, subject=None, form="", request=(), **claims):
        token = providers[provider].token(subject or uuid.uuid4().hex, **claims)
        return app("signInWithIdp", postBody=f"providerId={provider}&id_token={token}{form}", **dict(request))

    return present


def custom(key, signer=None, **claims):
    now, account = int(time.time()), key.file.client_email
    claims = {"iss": account, "sub": account, "aud": AUDIENCE, "iat": now, "exp": now + 3600, "uid": "own-1", **claims}
    return jwt.encode(claims, (signer or key).file.private_key, "RS256")


@pytest.mark.slow
def test_custom_tokens(shop, app):
    def present(token):
        return app("signInWithCustomToken", token=token)

    key, reader, revoked = shop.backend_key, shop.key("--read-only"), shop.key()
    revoked.revoke()
    user = present(custom(key, claims={"role": "editor"}))
    assert user["isNewUser"] and app.read(user, "users/own-1") == 404 and app.refresh(user).claims["role"] == "editor"
    assert "role" not in present(custom(key)).claims
    invalid = [
        custom(revoked),
        custom(key, reader),
        custom(key, exp=1),
        custom(key, exp=2**40),
        custom(key, sub="another"),
        key.token,
        '{"uid":"a"}',
    ]
    assert {present(token).error for token in invalid} == {"INVALID_CUSTOM_TOKEN"}
    assert {present(custom(each)).error for each in (reader, shop.key(project="other"))} == {"CREDENTIAL_MISMATCH"}
    odd = [{"uid": None}, {"uid": ""}, {"uid": 12345}, {"claims": [1]}, {"claims": {"k": "x" * 1000}}]
    hosted = ["MISSING_IDENTIFIER", "INVALID_IDENTIFIER", None, "INVALID_CLAIMS", None]
    assert [present(custom(key, **each)).error for each in odd] == hosted
    assert present(custom(key, claims={"k": "x" * 4000})).error == "CLAIMS_TOO_LARGE"
    assert present(custom(key, claims={"sub": "other"})).error == "FORBIDDEN_CLAIM"
    assert app.read({"idToken": custom(key)}, "users/own-1") == 401  # its holder does not become the backend


def test_a_custom_tokens_user_cannot_lie_in_wait_at_anothers_address(shop, app, mailbox):
    """Its owner would enter their account, and nothing could stop the backend from letting them in too."""
    user, email = app("signInWithCustomToken", token=custom(shop.backend_key, uid=uuid.uuid4().hex)), new_email()
    for method in ("signUp", "update"):
        assert app(method, idToken=user["idToken"], email=email, password=PASSWORD).error == "OPERATION_NOT_ALLOWED"
    app("sendOobCode", requestType="VERIFY_AND_CHANGE_EMAIL", idToken=user["idToken"], newEmail=email)
    assert app("update", oobCode=mailbox.code(email))["localId"] == user["localId"]


def test_a_providers_user_has_one_account(app, present, providers):
    subject, email = uuid.uuid4().hex, new_email()
    first = present("oidc.corp", subject, email=email, email_verified=True, name="Ann")
    assert first["isNewUser"] and app.read(first) == 404
    assert first.claims["firebase"]["identities"] == {"oidc.corp": [subject], "email": [email]}
    assert present("oidc.corp", subject)["localId"] == first["localId"] != present("google.com", subject)["localId"]
    wrong = [
        present("oidc.corp", aud="another-app"),
        present("oidc.corp", exp=int(time.time()) - 5),
        app("signInWithIdp", postBody=f"providerId=google.com&id_token={providers['oidc.corp'].token(subject)}"),
        app("signInWithIdp", postBody='providerId=google.com&id_token={"sub":"a"}'),
    ]
    assert {answer.error for answer in wrong} == {"INVALID_IDP_RESPONSE"}
    hashed = hashlib.sha256(b"raw").hexdigest()
    errors = [present("oidc.corp", form=form, nonce=hashed).error for form in ("&nonce=raw", f"&nonce={hashed}", "")]
    assert errors == [None, "MISSING_OR_INVALID_NONCE", "MISSING_OR_INVALID_NONCE"]


def test_an_unverified_address_never_takes_over_or_merges(shop, app, present):
    email = f"{uuid.uuid4().hex}k@gmail.com"
    owner = app.sign_up(email)
    shop.backend.admin("update", localId=owner["localId"], emailVerified=True)
    kelvin = {"email": email.replace("k@", "\u212a@"), "email_verified": True}
    for claims in ({"email": email}, {"email": email, "email_verified": "false"}, kelvin):
        stranger = present("google.com", **claims)
        assert stranger["localId"] != owner["localId"] and "email" not in stranger.claims
    doubted = present("oidc.corp", email=email, email_verified=True)
    assert doubted["needConfirmation"] and "idToken" not in doubted
    assert present("google.com", email=email, email_verified=True)["localId"] == owner["localId"]
    assert app.sign_in(email).error is None

    squatter = app.sign_up(f"{uuid.uuid4().hex}@gmail.com")
    assert present("google.com", email=squatter["email"], email_verified=True).claims["email_verified"]
    assert app.sign_in(squatter["email"]).error and app.refresh(squatter).error


def test_linking_and_unlinking(app, present):
    subject, user, other = uuid.uuid4().hex, app.sign_up(), app("signUp")
    linked = present("oidc.corp", subject, request={"idToken": user["idToken"]})
    assert linked["localId"] == user["localId"] == present("oidc.corp", subject)["localId"]
    assert (
        present("oidc.corp", subject, request={"idToken": other["idToken"]}).error == "FEDERATED_USER_ID_ALREADY_LINKED"
    )
    left = app("update", idToken=app.sign_in(user["email"])["idToken"], deleteProvider=["oidc.corp"])
    assert [each["providerId"] for each in left["providerUserInfo"]] == ["password"] and app.refresh(linked).error
    assert present("oidc.corp", subject)["isNewUser"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"sign_in": ("pasword",)}, "'pasword' is not one of password"),
        ({"sign_in": ("password",), "issuers": (Issuer("https://id.example", "a"),)}, "add oidc.id.example to sign-in"),
        ({"sign_in": ("password",), "smtp_url": "http://me:secret@mail"}, "takes smtp://USER"),
        ({"sign_in": ("password",), "smtp_url": "smtp://localhost"}, "needs a sender"),
    ],
)
def test_mistakes_in_settings(tmp_path, settings, complaint):
    with pytest.raises(SetupError, match=complaint), serving(tmp_path, **settings):
        pass
