"""What each kind of key may do with accounts, and what the audit log says of it."""

import base64
import logging

import msgspec
import pytest

from firebrick.accounts import directory, records
from firebrick.accounts.records import Account
from firebrick.model import audit
from firebrick.settings import BackupSettings
from firebrick.transfer import archive
from tests.support.production import PROJECT, serving
from tests.support.signin import PASSWORD, new_email
from tests.support.transfer import command

USERS = f"/firebrick/v1/projects/{PROJECT}/users"


@pytest.mark.slow
def test_a_read_only_key_reads_no_hash_and_no_key_reads_a_signing_key(tmp_path, apps):
    with serving(tmp_path, sign_in=("password",), backup=BackupSettings(str(tmp_path / "backups"))) as server:
        writer, reader, file = server.key(), server.key("--read-only"), tmp_path / "out.json"

        def run(key, *arguments, **options):
            return command(server, *arguments, "--key", key.path, **options)

        with server.rest(writer.token) as backend:
            backend.post(f"/v1/projects/{PROJECT}/databases/(default)/documents/public", json={}).raise_for_status()
        run(reader, "backup", tmp_path / "before")
        user = apps(server).sign_up()
        run(writer, "backups", "create")

        reading = apps(server, PROJECT, reader.token)
        answers = [reading.admin("batchGet"), reading.admin("lookup", email=[user["email"]])]
        shown = [each["users"][0] for each in (*answers, reading.http.get(USERS).json())]
        assert {base64.b64decode(each["passwordHash"]) for each in shown} == {b"REDACTED"}
        assert user["email"] in run(reader, "users", "list")
        for arguments in (("users", "export"), ("backup",), ("backups", "download", "latest")):
            assert "read-write" in run(reader, *arguments, file, fails=True) and not file.exists()
        link = reading.admin("sendOobCode", requestType="PASSWORD_RESET", email=user["email"], returnOobLink=True)
        assert link.error == "INSUFFICIENT_PERMISSION"
        assert {reading.http.post(f"{USERS}/{act}").status_code for act in ("restore", "revoke", "rotate-keys")} == {
            403
        }

        run(writer, "backup", file)
        saved = b"".join(map(msgspec.msgpack.encode, archive.read(file)))
        rsa_key = bytes.fromhex("06092a864886f70d0101010500")  # how PKCS #8 names one
        stored = b"".join(each.read_bytes() for each in (tmp_path / "data").rglob("*") if each.is_file())
        assert b"$argon2id$" in saved and rsa_key not in saved
        assert rsa_key in stored and directory.TABLE.prefix + directory.KEYS in stored


def test_the_audit_log_says_whose_account_and_what_of_it(shop, caplog):
    caplog.set_level(logging.INFO, audit.logger.name)
    uid = shop.backend.admin(email=(email := new_email()))["localId"]
    shop.backend.admin("update", localId=uid, password=PASSWORD, customAttributes='{"role": "editor"}')
    link = shop.backend.admin("sendOobCode", requestType="PASSWORD_RESET", email=email, returnOobLink=True)
    shop.backend.post(f"{USERS}/restore", content=msgspec.msgpack.encode([records.encode(Account(uid))]))
    found = [record.fields for record in caplog.records if record.name == audit.logger.name]
    assert [(each["act"], each["details"]) for each in found if each["who"] != "operator"] == [
        ("CreateUser", {"uid": uid, "sets": ["email"]}),
        ("UpdateUser", {"uid": uid, "sets": ["password", "customAttributes"]}),
        ("MakeUserLink", {"kind": "PASSWORD_RESET", "address": email, "returned": True}),
        ("RestoreUsers", {"users": 1}),
    ]
    assert PASSWORD not in caplog.text and link["oobCode"] not in caplog.text


def test_serve_hashes_a_restored_password_that_the_emulator_kept_as_it_was(shop, app):
    account = Account("0", email=new_email(), password=f"fakeHash:salt=x:password={PASSWORD}")
    shop.backend.post(f"{USERS}/restore", content=msgspec.msgpack.encode([records.encode(account)]))
    (user,) = shop.backend.admin("batchGet", maxResults=1)["users"]
    assert base64.urlsafe_b64decode(user["passwordHash"]).startswith(b"$argon2id$")
    assert app.sign_in(account.email)["localId"] == "0"
