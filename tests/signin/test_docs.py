"""The backends in docs/sign-in.md, against `serve` with TLS."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jwt
import pytest

from tests.automation.test_firebase_cli import PACKAGES
from tests.support import programs
from tests.support.production import serving, write_certificate

PAGE = (Path(__file__).parents[2] / "docs" / "sign-in.md").read_text(encoding="utf-8")
PYTHON = """
import sys
import firebase_admin.auth
promote(sys.argv[1])
app = firebase_admin.initialize_app(firebase_admin.credentials.Certificate(key))
print(firebase_admin.auth.create_custom_token("own", app=app).decode())
try:
    promote(sys.argv[2])
except jwt.InvalidTokenError:
    print("refused")
"""
NODE = """
import { cert, initializeApp } from "firebase-admin/app";
import { getAuth } from "firebase-admin/auth";
await promote(process.argv[2]);
const app = initializeApp({ credential: cert(key) });
console.log(await getAuth(app).createCustomToken("own"));
await promote(process.argv[3]).catch((error) => console.log(error.code.startsWith("ERR_JOSE") ? "refused" : error));
"""


@pytest.mark.parametrize("language", [pytest.param("python", marks=pytest.mark.slow), "js"])
def test_a_backend_verifies_tokens_and_manages_users(language, tmp_path, apps):
    (code,) = (block for block in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if "promote" in block)
    _, certificate, _, key = write_certificate(tmp_path)
    with serving(tmp_path, sign_in=("anonymous", "custom"), tls_cert=certificate, tls_key=key) as server:
        app, code = apps(server), code.replace("https://db.example.com:8443", server.node.public_url)
        user = app("signUp")
        tokens = (
            user["idToken"],
            jwt.encode(user.claims, None, "none", jwt.get_unverified_header(user["idToken"]) | {"alg": "none"}),
        )
        code = code.replace("backend.json", str(server.key().path))
        env = {"SSL_CERT_FILE": str(certificate), "NODE_EXTRA_CA_CERTS": str(certificate), "no_proxy": "*"}
        if language == "python":
            output = subprocess.check_output(
                [sys.executable, "-c", code + PYTHON, *tokens], env=os.environ | env, text=True
            )
        else:
            output = programs.run_node(code + NODE, *tokens, env=env, packages=PACKAGES)
        custom, verdict = output.split()
        assert (app.refresh(user).claims["role"], verdict) == ("editor", "refused")
        assert app("signInWithCustomToken", token=custom).claims["sub"] == "own"
