"""`dev` in place of the Auth emulator, for the stock web SDK and the Admin SDKs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.automation.test_firebase_cli import PACKAGES
from tests.support import programs
from tests.support.servers import embedded, firebrick
from tests.support.signin import PASSWORD

SCRIPT = Path(__file__).with_name("sdks.mjs")
EMULATORS = Path(__file__).with_name("auth_emulator.json")  # what the script prints with the Firebase CLI's emulator
NOT_OFFERED = "auth/operation-not-allowed"
DIFFERENCES = {
    # As hosted Firebase Auth answers
    "wrong password": "auth/invalid-credential",
    "no account": "auth/invalid-credential",
    "methods": [],
    "revoke": "auth/user-token-expired",
    "policy": False,
    **dict.fromkeys(["second factor", "saml", "tenant"], NOT_OFFERED),
}


def seen(output):
    return json.loads(re.search(r"SEEN (.*)", output)[1])


def test_the_web_and_node_sdks_see_what_they_see_of_the_emulator(server, project):
    env = {"FIREBASE_AUTH_EMULATOR_HOST": server.address, "GCLOUD_PROJECT": project}
    assert (
        seen(programs.run_node(SCRIPT, env=env, packages=PACKAGES)) == json.loads(EMULATORS.read_text()) | DIFFERENCES
    )


@pytest.mark.long
def test_the_emulator_answers_as_recorded_and_trades_exports_with_us(tmp_path, apps):
    def emulate(*flags):
        command = ["node_modules/.bin/firebase", "emulators:exec", "--project=demo-auth", "--only=auth", *flags]
        home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "TMPDIR": str(tmp_path), "CI": "1"}
        result = subprocess.run(
            programs.loopback_only(command), cwd=tmp_path, env=os.environ | home, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    (tmp_path / "node_modules").symlink_to(programs.npm_install(PACKAGES))
    (tmp_path / "firebase.json").write_text('{"emulators": {"auth": {"host": "127.0.0.1", "port": 9099}}}')
    shutil.copy(SCRIPT, tmp_path)
    answers = seen(emulate("--export-on-exit=seed", "node sdks.mjs"))
    (tmp_path / "seen.json").write_text(json.dumps(answers, indent=1) + "\n")
    assert answers == json.loads(EMULATORS.read_text()), f"see {tmp_path / 'seen.json'}"

    with embedded(import_from=tmp_path / "seed", export_on_exit=tmp_path / "seed", projects=("demo-auth",)) as server:
        app = apps(server, "any-key", proxied=False)
        assert app.sign_in("seven@example.com", "secret-1").error is None
        app.sign_up("nine@example.com")
    (tmp_path / "check.mjs").write_text("""
        const call = (method, body, headers) => fetch(`http://127.0.0.1:9099/identitytoolkit.googleapis.com/v1/${method}`,
          { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json", ...headers } });
        const seven = { email: "seven@example.com", password: "secret-1" };
        const signedIn = await call("accounts:signInWithPassword?key=k", seven);
        const found = await call("accounts:lookup", { email: ["nine@example.com"] }, { authorization: "Bearer owner" });
        console.log("SEEN", JSON.stringify([signedIn.status, (await found.json()).users.length]));
    """)
    assert seen(emulate("--import=seed", "node check.mjs")) == [200, 1]


@pytest.mark.slow
def test_the_python_admin_sdk(server, project, apps, monkeypatch):
    import firebase_admin
    from firebase_admin import auth, credentials
    from google.auth.credentials import AnonymousCredentials

    class Nobody(credentials.Base):
        def get_credential(self):
            return AnonymousCredentials()

    monkeypatch.setenv("FIREBASE_AUTH_EMULATOR_HOST", server.address)
    admin = auth.Client(firebase_admin.initialize_app(Nobody(), {"projectId": project}, project))
    app = apps(server, project, proxied=False)
    uid = admin.create_user(email="One@example.com", password=PASSWORD).uid
    admin.set_custom_user_claims(uid, {"role": "editor"})
    user = app.sign_in("one@example.com")
    assert admin.verify_id_token(user["idToken"], check_revoked=True)["role"] == "editor"
    assert app("signInWithCustomToken", token=admin.create_custom_token(uid).decode()).claims["sub"] == uid
    with pytest.raises(auth.EmailAlreadyExistsError):
        admin.create_user(email="one@example.com")
    admin.revoke_refresh_tokens(uid)
    assert app.refresh(user).error == "TOKEN_EXPIRED"
    assert [each.email for each in admin.list_users().iterate_all()] == ["one@example.com"]
    app.http.delete(f"/emulator/v1/projects/{project}/accounts").raise_for_status()
    with pytest.raises(auth.UserNotFoundError):
        admin.get_user(uid)


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"FIREBASE_AUTH_EMULATOR_HOST": "127.0.0.1:9099"}])
def test_exec_and_the_plugin_lead_admin_sdks_here_unless_told_of_an_auth_emulator(given, tmp_path):
    expected = repr(*given.values()) if given else "os.environ['FIRESTORE_EMULATOR_HOST']"
    check = f"import os; assert os.environ['FIREBASE_AUTH_EMULATOR_HOST'] == {expected}"
    (tmp_path / "test_it.py").write_text(f"def test_it(firestore_server): {check}")
    assert (ran := firebrick("exec", "--", sys.executable, "-c", check, env=given)).returncode == 0, ran.stderr
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, env=os.environ | given, check=True)


def test_the_mobile_sdks_paths_and_a_reset(apps):
    with embedded(projects=("shop",)) as server:
        app, older = apps(server, "any-key", proxied=False), "/www.googleapis.com/identitytoolkit/v3/relyingparty"
        user = app.post(f"{older}/signupNewUser", json={"email": "one@example.com", "password": PASSWORD})
        body = {"grantType": "refresh_token", "refreshToken": user["refreshToken"]}
        assert app.post("/securetoken.googleapis.com/v1/token", json=body).claims["aud"] == "shop"
        assert app.post(f"{older}/getAccountInfo", json=user)["users"][0]["email"] == "one@example.com"
        app.http.post("/reset").raise_for_status()
        assert app.refresh(user).error == "USER_NOT_FOUND"
