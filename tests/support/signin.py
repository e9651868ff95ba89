"""What a test of signing in needs: a mail server, and the calls that the Auth SDKs make."""

import contextlib
import email
import email.policy
import itertools
import re
import uuid
from urllib.parse import parse_qsl, urlsplit

import httpx
import jwt
from aiosmtpd.controller import Controller

from tests.support.programs import free_port
from tests.support.servers import PATIENCE_SECONDS, wait_until

PASSWORD = "a long and rare phrase"
_NUMBERS = itertools.count(1)


class Mailbox:
    """An SMTP server on loopback that keeps what it is sent."""

    def __init__(self, host="127.0.0.1", **options):
        self.messages = []
        self._server = Controller(self, hostname=host, port=free_port(), ready_timeout=60, **options)
        self.port = self._server.port
        self.settings = {"smtp_url": f"smtp://{host}:{self.port}", "mail_from": "Shop <no-reply@example.com>"}

    async def handle_DATA(self, server, session, envelope):
        self.messages.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.SMTP)))
        return "250 OK"

    def take(self, to, subject=""):
        """Wait for a message to an address, and remove it."""
        found = wait_until(
            lambda: next((m for m in self.messages if m[0] == [to] and subject in m[1]["Subject"]), None), "a mail"
        )
        self.messages.remove(found)
        return found[1]

    def link(self, to, subject=""):
        return re.search(r"https?://\S+", self.take(to, subject).get_content())[0]

    def code(self, to, subject=""):
        return dict(parse_qsl(urlsplit(self.link(to, subject)).query))["oobCode"]

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop()


class Answer(dict):
    """A response's JSON. `error` is its code, or None."""

    def __init__(self, response):
        super().__init__(response.json())
        self.error = self["error"]["message"].partition(" : ")[0] if response.is_error else None

    @property
    def claims(self):
        return jwt.decode(self.get("idToken") or self["id_token"], options={"verify_signature": False})


class App(contextlib.AbstractContextManager):
    """One visitor, or with a token one backend. Behind `--trusted-proxy 127.0.0.1`, each has an address of its own."""

    def __init__(self, server, project, token=None, proxied=True):
        number = next(_NUMBERS)
        headers = {"x-forwarded-for": f"10.0.{number // 256}.{number % 256}"} if proxied else {}
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        self.project = project
        self.http = httpx.Client(
            base_url=server.url, headers=headers, timeout=PATIENCE_SECONDS, verify=False, trust_env=False
        )

    def post(self, path, **request):
        return Answer(self.http.post(path, params={"key": self.project}, **request))

    def __call__(self, method, **body):
        return self.post(f"/identitytoolkit.googleapis.com/v1/accounts:{method}", json=body)

    def admin(self, method="", **body):
        path = f"/identitytoolkit.googleapis.com/v1/projects/{self.project}/accounts{method and ':' + method}"
        return self.post(path, json=body)

    def sign_up(self, address=None):
        answer = self("signUp", email=address or new_email(), password=PASSWORD)
        assert answer.error is None, answer
        return answer

    def sign_in(self, address, password=PASSWORD):
        return self("signInWithPassword", email=address, password=password)

    def refresh(self, user):
        form = {"grant_type": "refresh_token", "refresh_token": user["refreshToken"]}
        return self.post("/securetoken.googleapis.com/v1/token", data=form)

    def read(self, user, path=None):
        """The status of reading a user's own document, which is 404 if the rules allow it."""
        path = f"/v1/projects/{self.project}/databases/(default)/documents/{path or 'users/' + user.claims['sub']}"
        token = user.get("idToken") or user["id_token"]
        return self.http.get(path, headers={"authorization": f"Bearer {token}"}).status_code

    def __exit__(self, *exception):
        self.http.close()


def new_email():
    return f"{uuid.uuid4().hex[:12]}@example.com"
