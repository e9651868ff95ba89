"""Sessions, ID tokens and their keys."""

import base64
import random
import time

import jwt
import msgspec
import pytest

from firebrick.accounts import records, wire
from firebrick.model.errors import Unavailable
from tests.support.production import PROJECT, Listener, serving
from tests.support.servers import wait_until
from tests.support.signin import PASSWORD, new_email

DAY = 86_400_000


@pytest.fixture
def later(monkeypatch):
    """Moves the clock of sign-in on by so many milliseconds."""
    now = records.now
    return lambda ahead: monkeypatch.setattr(records, "now", lambda: now() + ahead)


@pytest.mark.slow
def test_what_ends_a_session_ends_its_tokens_and_its_streams(shop, app):
    def admin(method, **body):
        return lambda user: shop.backend.admin(method, localId=user["localId"], **body)

    endings = [
        ("USER_DISABLED", admin("update", disableUser=True)),
        ("TOKEN_EXPIRED", admin("update", validSince=int(time.time()))),
        ("TOKEN_EXPIRED", admin("update", password="another rare phrase")),
        ("USER_NOT_FOUND", lambda user: app("delete", idToken=user["idToken"])),
        ("TOKEN_EXPIRED", lambda user: app("update", idToken=user["idToken"], password="another rare phrase")),
        ("TOKEN_EXPIRED", lambda user: app.post("/auth/sign-out", json={"refreshToken": user["refreshToken"]})),
    ]
    users, bystander = [app.sign_up() for _ in endings], app.sign_up()
    assert {app.read(user) for user in users} == {404}
    with shop.grpc(users[0]["idToken"]) as stub:
        listener = Listener(stub)
        assert listener.add(f"users/{users[0]['localId']}") == "OK"
        for user, (error, end) in zip(users, endings, strict=True):
            assert end(user).error is None
            assert app.refresh(user).error == app("lookup", idToken=user["idToken"]).error == error
        assert listener.end() == "UNAUTHENTICATED"
    wait_until(lambda: {app.read(user) for user in users} == {401})
    assert app.read(bystander) == 404


def test_signing_out_of_one_device_or_all(app):
    email = app.sign_up()["email"]
    one, two, three = (app.sign_in(email) for _ in range(3))
    app.post("/auth/sign-out", json={"refreshToken": one["refreshToken"]})
    app.post("/auth/sign-out", json={"refreshToken": one["refreshToken"], "everywhere": True})
    assert [bool(app.refresh(each).error) for each in (one, two, three)] == [True, False, False]
    app.post("/auth/sign-out", json={"refreshToken": two["refreshToken"], "everywhere": True})
    assert app.refresh(three).error


def test_a_made_up_refresh_token_tells_nothing(shop, app):
    uid = app.sign_up()["localId"]
    shop.backend.admin("update", localId=uid, disableUser=True)
    made_up = [base64.urlsafe_b64encode(bytes(32) + each.encode()).decode() for each in (uid, "nobody")]
    assert {app.refresh({"refreshToken": token}).error for token in made_up} == {"TOKEN_EXPIRED"}
    assert {app.refresh({"refreshToken": token}).error for token in ("x", "é", "A" * 900)} == {"INVALID_REFRESH_TOKEN"}


def test_a_user_cannot_do_a_backends_work(shop, app, apps):
    user, other = app.sign_up(), app.sign_up()
    for field in ({"customAttributes": '{"admin": true}'}, {"emailVerified": True}, {"phoneNumber": "+15555550100"}):
        assert app("update", idToken=user["idToken"], **field).error == "INSUFFICIENT_PERMISSION"
        assert app("signUp", **field).error == "INSUFFICIENT_PERMISSION"
    assert app("signUp", localId="chosen").error == "UNEXPECTED_PARAMETER"
    assert app("update", idToken=user["idToken"], email=new_email()).error == "OPERATION_NOT_ALLOWED"
    assert app("sendOobCode", requestType="PASSWORD_RESET", email=other["email"], returnOobLink=True).error
    assert (
        app("update", idToken=user["idToken"], localId=other["localId"], displayName="X")["localId"] != other["localId"]
    )
    for caller in (app, apps(shop, PROJECT, user["idToken"]), apps(shop, PROJECT, shop.key("--read-only").token)):
        assert caller.admin("update", localId=user["localId"], customAttributes="{}").error == "INSUFFICIENT_PERMISSION"
    for caller in (app, apps(shop, PROJECT, shop.key(project="other").token)):
        assert caller.admin("batchGet").error and caller("batchGet", targetProjectId=PROJECT).error
    assert "admin" not in app.refresh(user).claims


def test_custom_claims(shop, app):
    user = app.sign_up()

    def set_claims(text):
        return shop.backend.admin("update", localId=user["localId"], customAttributes=text).error

    refusals = [set_claims(text) for text in ('{"sub": "x"}', "[1]", f'{{"a": "{"x" * 1000}"}}')]
    assert refusals == ["FORBIDDEN_CLAIM", "INVALID_CLAIMS", "CLAIMS_TOO_LARGE"]
    assert set_claims('{"role": "editor", "email_verified": true}') is None
    claims = app.refresh(user).claims
    assert (claims["role"], claims["email_verified"]) == ("editor", False)


def test_only_our_signature_is_trusted(shop, app, providers):
    user = app.sign_up()
    header, other_key = jwt.get_unverified_header(user["idToken"]), *providers["oidc.corp"].keys.values()
    forged = [
        jwt.encode(user.claims, None, "none", {"kid": header["kid"]}),
        jwt.encode(user.claims, "x" * 32, "HS256", {"kid": header["kid"]}),
        jwt.encode(user.claims, other_key, "RS256", {"kid": header["kid"]}),
        providers["oidc.corp"].token(user["localId"]),  # good for signInWithCredential, and nothing else
    ]
    for token in forged:
        assert app("lookup", idToken=token).error == "INVALID_ID_TOKEN"
        assert app.read({"idToken": token}, f"users/{user['localId']}") == 401


@pytest.mark.slow
def test_time_limits_sessions_and_what_they_may_do(tmp_path, apps, later):
    with serving(tmp_path, sign_in=("password", "anonymous"), session_days=50) as server:
        app = apps(server)
        busy, idle, visitor = app.sign_up(), app.sign_up(), app("signUp")
        later(301_000)
        for method, change in (
            ("delete", {}),
            ("update", {"password": PASSWORD}),
            ("update", {"deleteProvider": ["x"]}),
        ):
            assert app(method, idToken=busy["idToken"], **change).error == "CREDENTIAL_TOO_OLD_LOGIN_AGAIN"
        assert app("update", idToken=busy["idToken"], displayName="Ann").error is None
        linked = app("signUp", idToken=visitor["idToken"], email=new_email(), password=PASSWORD)
        assert linked["localId"] == visitor["localId"] and app.refresh(visitor).error
        later(3_601_000)
        assert app("lookup", idToken=busy["idToken"]).error == "TOKEN_EXPIRED"
        later(29 * DAY)
        assert app.refresh(busy).error is None
        later(49 * DAY)
        assert (app.refresh(busy).error, app.refresh(idle).error) == (None, "TOKEN_EXPIRED")
        later(51 * DAY)
        assert app.refresh(busy).error == "TOKEN_EXPIRED"


@pytest.mark.slow
def test_keys_are_published_before_they_sign_and_after(tmp_path, apps, later, monkeypatch):
    monkeypatch.setattr("firebrick.server.signin.trust._FOLLOW_SECONDS", 0.02)
    monkeypatch.setattr("firebrick.server.signin.trust._FOLLOWS_PER_TIDYING", 1)
    with serving(tmp_path, sign_in=("anonymous",), session_idle_days=99) as server:
        app = apps(server)
        user = app("signUp")
        discovery = app.http.get(f"{user.claims['iss']}/.well-known/openid-configuration").json()
        assert discovery["issuer"] == user.claims["iss"]

        def published():
            return [key["kid"] for key in app.http.get(discovery["jwks_uri"]).json()["keys"]]

        def signer():
            return jwt.get_unverified_header(app.refresh(user)["id_token"])["kid"]

        assert published() == [signer()] and app.read(user) == 404
        apps(server, PROJECT, server.key().token).post("/firebrick/v1/projects/shop/users/rotate-keys")
        assert (app.read(user), app.read(app.refresh(user))) == (401, 404)
        first = signer()
        later(29 * DAY + 1000)
        _, second = wait_until(lambda: len(found := published()) == 2 and found)
        assert signer() == first
        later(30 * DAY + 60_000)
        assert (signer(), published()) == (second, [first, second])
        later(31 * DAY + 60_000)
        wait_until(lambda: published() == [second])


@pytest.mark.slow
def test_projects_keep_their_users_apart(tmp_path, apps):
    with serving(tmp_path, sign_in=("anonymous",), projects=("shop", "other")) as server:
        shop, other = apps(server), apps(server, "other")
        user = shop("signUp")
        assert (shop.read(user), other.read(user)) == (404, 403)
        assert other.refresh(user).error and other("lookup", idToken=user["idToken"]).error == "INVALID_ID_TOKEN"
        assert apps(server, "unknown")("signUp").error == "INVALID_API_KEY"


def test_an_outage_is_not_an_error_at_which_the_web_sdk_signs_out(app, monkeypatch):
    """It takes an answer that is not JSON for a fault of the network, and keeps its user."""

    async def fail(directory):
        raise Unavailable("No server is sequencing this database just now.")

    user = app.sign_up()
    monkeypatch.setattr("firebrick.accounts.directory.Directory.database", fail)
    response = app.http.post("/identitytoolkit.googleapis.com/v1/accounts:lookup", json={"idToken": user["idToken"]})
    assert (response.status_code, response.text) == (503, "No server is sequencing this database just now.")


@pytest.mark.parametrize("method", ["signUp", "signInWithPassword", "signInWithIdp", "update", "sendOobCode", "lookup"])
def test_nonsense_is_refused(shop, app, method):
    odd = [None, True, -1, 1e300, "", "x" * 3000, "\0é", "{", "a.b.c", [], [[]], {"a": {}}]
    names = [field.encode_name for field in msgspec.structs.fields(wire.Request) if field.name != "password"]
    draw, user, path = random.Random(method), app("signUp"), f"/identitytoolkit.googleapis.com/v1/accounts:{method}"
    for caller in (app, shop.backend):
        for _ in range(25):
            body = {"idToken": user["idToken"], **{name: draw.choice(odd) for name in draw.sample(names, 2)}}
            assert caller.http.post(path, json=body).status_code in (200, 400), body
    for content in (b"[", b"[]", b"\xff", b'{"email": "\\ud800"}', b"[" * 30_000, b" " * 40_000):
        assert app.http.post(path, content=content).status_code == 400


def test_one_session_too_many_ends_the_oldest(app, monkeypatch):
    monkeypatch.setattr("firebrick.accounts.realm._SESSIONS_MAX", 2)
    first = app.sign_up()
    sessions = [first, app.sign_in(first["email"]), app.sign_in(first["email"])]
    assert [app.refresh(each).error for each in sessions] == ["TOKEN_EXPIRED", None, None]
