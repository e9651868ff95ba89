"""A throw-away server in a process of its own, so that it shares nothing with the tests: no GIL, clock or mock.

The two speak in lines of JSON. The child gives its address, or says why it could not start. Then a line with a user's
token gets an address for that user, and a line with `null` has it empty its databases. The end of its input stops it,
however the parent went.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from typing import Any, TypeVar
from unittest import mock

import jwt
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore

from firebrick.model.errors import SetupError

AnyClient = TypeVar("AnyClient", firestore.Client, firestore.AsyncClient)

_NO_CREDENTIALS = AnonymousCredentials()  # type: ignore[no-untyped-call]
_STOP_SECONDS = 10
_LOCK = threading.Lock()  # a test's threads may make clients


class Server:
    def __init__(self, project: str = "demo-test", **settings: str) -> None:
        self.project = project
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "firebrick.testing.child", json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for pytest, whose teardown may still need us
        )
        try:
            self.address: str = self._answer()["address"]
        except BaseException:
            self.close()
            raise

    @property
    def environment(self) -> dict[str, str]:
        """The variables that lead any SDK here."""
        return {
            "FIRESTORE_EMULATOR_HOST": self.address,
            "FIREBASE_AUTH_EMULATOR_HOST": os.getenv("FIREBASE_AUTH_EMULATOR_HOST") or self.address,
            "GOOGLE_CLOUD_PROJECT": self.project,
            "GCLOUD_PROJECT": self.project,
            "no_grpc_proxy": ",".join(["127.0.0.1", *filter(None, map(os.getenv, ("no_grpc_proxy", "no_proxy")))]),
        }

    def reset(self) -> None:
        """Empty every database."""
        self._ask(None)

    def client(self, database: str | None = None) -> firestore.Client:
        return self._client(firestore.Client, self.address, database)

    def user_client(self, uid: str | None, claims: dict[str, Any], database: str | None = None) -> firestore.Client:
        """A client that acts as an end user, or as one who is signed out."""
        token = jwt.encode({"sub": uid, "user_id": uid, **claims}, "", "none") if uid else ""
        return self._client(firestore.Client, self._ask(token)["address"], database)

    def async_client(self, database: str | None = None) -> firestore.AsyncClient:
        return self._client(firestore.AsyncClient, self.address, database)

    def _client(self, kind: type[AnyClient], address: str, database: str | None) -> AnyClient:
        """The SDK takes an address only from the environment. Changing the real one can crash gRPC's threads."""
        with _LOCK, mock.patch.object(os, "environ", {**os.environ, "FIRESTORE_EMULATOR_HOST": address}):
            return kind(self.project, _NO_CREDENTIALS, database)

    def _ask(self, token: str | None) -> Any:
        assert self._process.stdin
        with _LOCK:
            with contextlib.suppress(OSError):  # the answer will say that it has gone
                os.write(self._process.stdin.fileno(), json.dumps(token).encode() + b"\n")
            return self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout
        answer = json.loads(self._process.stdout.readline() or '{"error": "the server has stopped"}')
        if "error" in answer:
            raise SetupError(answer["error"])
        return answer

    def close(self) -> None:
        try:
            self._process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:  # a process that a test forked still holds its input open
            self._process.kill()
            self._process.wait()
