"""Accounts on several servers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import production, workers
from tests.support.cluster import servers_on
from tests.support.engines import SHARED_ENGINES, storage_url
from tests.support.servers import firebrick, wait_until
from tests.support.signin import PASSWORD, new_email


@pytest.mark.parametrize("engine", [SHARED_ENGINES[0], pytest.param(SHARED_ENGINES[1], marks=pytest.mark.long)])
def test_a_copy_on_a_cluster_has_one_set_of_accounts_sessions_and_limits(engine, tmp_path, apps):
    url = storage_url(engine)
    with production.serving(tmp_path, sign_in=("password",)) as alone:
        user = apps(alone).sign_up()
    assert (copied := firebrick("copy", "--from", tmp_path / "data", "--to", url)).returncode == 0, copied.stderr
    flags = ["--storage", url, "--project", "shop", "--rules", tmp_path / "firestore.rules", "--sign-in", "password"]
    with servers_on(*[([*flags, "--trusted-proxy", "127.0.0.1"], {"command": "serve"})] * 2) as servers:
        one, two = both = [apps(server) for server in servers]
        two.http.headers["x-forwarded-for"] = one.http.headers["x-forwarded-for"]
        assert one.read(user) == two.read(user) == two.read(one.refresh(user)) == 404

        email = new_email()
        with ThreadPoolExecutor(12) as threads:
            made = threads.map(lambda app: app("signUp", email=email, password=PASSWORD).error, both * 2)
            assert list(made).count(None) == 1
            guesses = threads.map(lambda app: app.sign_in(email, "guess").error, both * 6)
            assert list(guesses).count("INVALID_LOGIN_CREDENTIALS") == 10

        for here, there in (both, both[::-1]):
            session = here.sign_in(user["email"])
            assert there.read(session) == 404
            here.post("/auth/sign-out", json={"refreshToken": session["refreshToken"]})
            assert there.refresh(session).error == "TOKEN_EXPIRED"
            wait_until(lambda there=there, session=session: there.read(session) == 401)
        servers[0].restart()
        assert (one.read(session), one.read(user)) == (401, 404)


@pytest.mark.long
def test_workers_write_for_users_side_by_side_until_their_sessions_end(tmp_path, apps):
    with workers.machine(tmp_path, "--sign-in", "anonymous") as server, ThreadPoolExecutor(6) as threads:
        visitors = [apps(server) for _ in range(6)]  # each has a connection, so every worker has some
        users = list(threads.map(lambda app: app("signUp"), visitors))

        def write(app, user):
            path = f"/v1/{production.DATABASE}/documents/users/{user['localId']}/notes"
            headers = {"authorization": f"Bearer {user['idToken']}"}
            statuses = {app.http.post(path, json={}, headers=headers).status_code for _ in range(10)}
            return statuses, app("update", idToken=user["idToken"], displayName=new_email()).error

        assert list(threads.map(write, visitors, users[::-1])) == [({200}, None)] * 6
        apps(server, "shop", server.key.token).post("/firebrick/v1/projects/shop/users/revoke")
        wait_until(lambda: all(outcome[0] == {401} for outcome in list(threads.map(write, visitors, users[::-1]))))
