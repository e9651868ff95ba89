"""`firebrick users`, and where accounts do and do not go."""

import base64
import csv
import json

import pytest
from click.testing import CliRunner

from firebrick import cli
from tests.support.production import DATABASE, PROJECT, serving
from tests.support.servers import embedded
from tests.support.signin import PASSWORD

# The sample in the README of github.com/firebase/scrypt, whose password is user1password
KEY = "jxspr8Ki0RYycVU8zykbdLGjFQ3McFUH0uiiTvC8pVMXAn210wjLNmdZJzxUECKbm0QsEmYUSDzZvpjeJ9WmXA=="
HASH = "lSrfV15cpx95/sZS2W9c9Kp6i/LVgQNDNC/qzrCnh1SAyZvqmZqAjTdn3aoItz+VHjoZilo78198JAdRuid5lQ=="
GOOGLE = {"providerId": "google.com", "rawId": "123", "email": "two@example.com", "displayName": 'Twö, "2"'}
USERS = [
    {
        "localId": "one",
        "email": "one@example.com",
        "emailVerified": True,
        "passwordHash": HASH,
        "salt": "42xEC+ixf3L2lw==",
        "createdAt": "1600000000000",
        "lastSignedInAt": "1700000000000",
        "phoneNumber": "+15555550101",
        "disabled": False,
        "customAttributes": '{"role":"editor","n":[1,2]}',
        "providerUserInfo": [],
    },
    {"localId": "two", "displayName": "Two\nlines", "createdAt": "1", "disabled": True, "providerUserInfo": [GOOGLE]},
]


def run(server, *arguments, fails=False, input=None):
    target = ["--key", server.backend_key.path] if hasattr(server, "backend_key") else ["--project", PROJECT]
    result = CliRunner().invoke(
        cli.main, list(map(str, [*arguments, "--server", server.url, *target])), input, catch_exceptions=False
    )
    assert bool(result.exit_code) == fails, result.output
    return result.output


@pytest.fixture
def fresh(tmp_path):
    with serving(tmp_path, sign_in=("password",)) as server:
        server.backend_key = server.key()
        yield server


@pytest.mark.slow
def test_nobody_resets_a_password_on_the_way_in_or_out(fresh, tmp_path, apps):
    (given := tmp_path / "given.json").write_text(json.dumps({"users": USERS}), encoding="utf-8-sig")
    assert "user 1: it has a password, so give --hash-key" in run(fresh, "users", "import", given, fails=True)
    assert "Imported 2 users" in run(fresh, "users", "import", given, "--hash-key", KEY)
    assert "Skipped 2 users" in run(fresh, "users", "import", given, "--hash-key", KEY)
    run(fresh, "users", "export", before := tmp_path / "before.csv")
    assert next(csv.reader(before.open()))[:5] == ["one", "one@example.com", "true", HASH, USERS[0]["salt"]]

    app = apps(fresh)
    assert app.sign_in("one@example.com", "user2password").error
    assert app.sign_in("one@example.com", "user1password").claims["role"] == "editor"
    run(fresh, "users", "export", after := tmp_path / "after.json")
    assert HASH not in after.read_text() and after.stat().st_mode & 0o077 == 0
    with embedded() as other:
        run(other, "users", "import", before, "--hash-key", KEY)
        run(other, "users", "export", again := tmp_path / "again.json")
        assert json.loads(again.read_text()) == {"users": USERS}
        run(other, "users", "import", after, "--replace")  # which by now holds an argon2id hash
        assert apps(other, proxied=False).sign_in("one@example.com", "user1password").error is None


def test_a_bad_file_imports_nobody_and_a_clash_is_named(tmp_path):
    with embedded() as server:
        (file := tmp_path / "users.json").write_text(json.dumps({"users": [USERS[1], {"localId": "b", "email": "b"}]}))
        assert "user 2: INVALID_EMAIL" in run(server, "users", "import", file, fails=True)
        assert "no users" in run(server, "users", "export", file, fails=True)
        file.write_text(json.dumps({"users": [{"localId": uid, "email": f"{uid}@example.com"} for uid in "aA"]}))
        assert "user 2: EMAIL_EXISTS" in run(server, "users", "import", file, fails=True)


@pytest.mark.slow
def test_managing_users_from_a_terminal(fresh, apps):
    app, email = apps(fresh), "one@example.com"
    uid = run(fresh, "users", "create", email, "--password", "--verified", input=PASSWORD + "\n").strip()
    user = app.sign_in(email)
    assert run(fresh, "users", "claims", email, '{"a": 1}') == run(fresh, "users", "claims", uid) == '{"a": 1}\n'
    assert app.refresh(user).claims["a"] == 1
    run(fresh, "users", "revoke", uid)
    assert app.refresh(user).error
    run(fresh, "users", "disable", uid)
    assert app.sign_in(email).error == "USER_DISABLED"
    assert run(fresh, "users", "list").splitlines()[1].split()[:4] == [uid, email, "password", "disabled"]
    assert "passwordHash" not in json.loads(run(fresh, "users", "list", "--json"))
    run(fresh, "users", "enable", uid)
    assert app.sign_in(email).error is None
    user = app.sign_in(email)
    run(fresh, "users", "revoke", "--all")
    assert app.refresh(user).error
    run(fresh, "users", "delete", email)
    assert "has no user" in run(fresh, "users", "delete", email, fails=True)


@pytest.mark.slow
def test_secrets_are_stored_hashed_and_firestore_reaches_no_account(tmp_path, apps, mailbox):
    with serving(tmp_path, sign_in=("password",), **mailbox.settings) as server:
        server.backend_key, app = server.key(), apps(server)
        user = app.sign_up()
        app("sendOobCode", requestType="PASSWORD_RESET", email=user["email"])
        code = mailbox.code(user["email"])
        with server.rest(server.backend_key.token) as backend:
            assert backend.post(f"/v1/{DATABASE}/documents:listCollectionIds", json={}).json() == {}
            assert backend.get("/firebrick/v1/databases").json() == {"databases": [DATABASE]}
            assert "0 documents" in run(server, "export", tmp_path / "out.jsonl")
            backend.delete(f"/v1/{DATABASE}").raise_for_status()
        assert app.refresh(user).error is None
        stored = b"".join(file.read_bytes() for file in (tmp_path / "data").rglob("*") if file.is_file())
    assert user["email"].encode() in stored and b"$argon2id$v=19$m=19456,t=2,p=1$" in stored
    secrets = [base64.urlsafe_b64decode(text + "==")[6:30] for text in (user["refreshToken"], code)]
    assert not any(
        each in stored for each in (*secrets, user["refreshToken"].encode(), code.encode(), PASSWORD.encode())
    )
    with serving(tmp_path, sign_in=("password",)) as server:
        assert apps(server).refresh(user).error is None


@pytest.mark.slow
def test_import_and_export_on_exit(tmp_path, apps):
    seed = {"import_from": tmp_path / "seed", "export_on_exit": tmp_path / "seed"}
    with embedded(**seed) as server:
        users = {project: apps(server, project, proxied=False).sign_up() for project in ("one", "two")}
    with embedded(**seed) as server:
        for project, user in users.items():
            assert apps(server, project, proxied=False).sign_in(user["email"])["localId"] == user["localId"]
        accounts = tmp_path / "seed" / "auth_export" / "accounts.json"
        accounts.write_text(pulled := json.dumps({"users": [{"localId": "pulled"}]}))
    assert accounts.read_text() == pulled and list((tmp_path / "seed").glob("auth_export-*/accounts.json"))


@pytest.mark.slow
def test_a_backup_holds_accounts_but_no_session(fresh, tmp_path, apps):
    user = apps(fresh).sign_up()
    run(fresh, "users", "claims", user["email"], '{"a": 1}')
    run(fresh, "backup", backup := tmp_path / "backup")
    apps(fresh)("update", idToken=user["idToken"], password="another rare phrase")
    later = apps(fresh).sign_up()
    assert "Left out the backup's 1 user" in run(fresh, "restore", backup, "--replace", "--data", tmp_path / "data")
    assert apps(fresh).sign_in(user["email"]).error
    run(fresh, "restore", backup, "--replace", "--replace-users", "--data", tmp_path / "data")
    assert apps(fresh).sign_in(user["email"]).claims["a"] == 1 and apps(fresh).sign_in(later["email"]).error
    assert apps(fresh).refresh(user).error
    with embedded() as other:
        assert "Restored 1 user into shop" in run(other, "restore", backup)
        assert apps(other, proxied=False).sign_in(user["email"])["localId"] == user["localId"]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("Total" + "," * 23 + "3200000000002,,", "not a user"),
        ("a;a@example.com;true" + ";" * 25, "commas between columns"),
        ("a,,false,,,,,1.08E+20" + "," * 20, "has rounded"),
    ],
)
def test_what_a_spreadsheet_adds_or_spoils_is_refused(server, tmp_path, row, complaint):
    (file := tmp_path / "users.csv").write_text(f"good,,false{',' * 25}\r\n\r\n{row}\r\n", encoding="utf-8-sig")
    output = run(server, "users", "import", file, fails=True)
    assert "users.csv:3: " in output and complaint in output
