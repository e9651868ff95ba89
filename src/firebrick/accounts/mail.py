"""The mail that users get, and sending it. Nothing that a user wrote goes into one but an e-mail address."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiosmtplib

from firebrick.accounts.records import Refused
from firebrick.database.jobs import cancel_all
from firebrick.model.errors import FirestoreError, SetupError
from firebrick.settings import Settings

_IGNORE = "If you did not ask for this, ignore this message."
_TEXTS = {
    "VERIFY_EMAIL": ("Verify your address for {app}", "Follow this link to verify your address.", _IGNORE),
    "PASSWORD_RESET": ("Reset your password for {app}", "Follow this link to choose a new password.", _IGNORE),
    "EMAIL_SIGNIN": ("Sign in to {app}", "Follow this link to sign in.", _IGNORE),
    "VERIFY_AND_CHANGE_EMAIL": (
        "Verify your new address for {app}",
        "Follow this link to make this the address of your account.",
        _IGNORE,
    ),
    "RECOVER_EMAIL": (
        "Your address for {app} was changed",
        "The address of your account was changed. If that was not you, follow this link to change it back.",
        "",
    ),
    "EMAIL_CHANGED": ("Your address for {app} was changed", "This is no longer the address of your account.", ""),
    "PASSWORD_CHANGED": (
        "Your password for {app} was changed",
        "The password of your account was changed. If that was not you, reset it now.",
        "",
    ),
    "PROVIDER_CHANGED": (
        "How you sign in to {app} was changed",
        "A way to sign in to your account was added or removed. If that was not you, reset your password now.",
        "",
    ),
}

_CONNECTIONS = 4
_WAITING_MAX = 1000
_PAUSES_SECONDS = (0, 2, 10, 60)  # before each attempt
_SMTP_SECONDS = 30
_STOP_SECONDS = 5

logger = logging.getLogger(__name__)


class Letter(NamedTuple):
    kind: str
    to: str
    link: str = ""
    code: str = ""


class Mailer:
    def __init__(self, settings: Settings) -> None:
        self.is_set_up = bool(settings.smtp_url)
        self._settings = settings
        self._connections = asyncio.Semaphore(_CONNECTIONS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._trust: ssl.SSLContext | None = None
        try:
            self._url = url = urlsplit(settings.smtp_url or "smtp://localhost")
            self._port = url.port or (465 if url.scheme == "smtps" else 587)
            if url.scheme not in ("smtp", "smtps") or not url.hostname:
                raise ValueError
        except ValueError:  # whose text could show the password
            raise SetupError("--smtp-url takes smtp://USER:PASSWORD@HOST:PORT, or the same with smtps://") from None
        self._sender = parseaddr(settings.mail_from or "")[1]
        if self.is_set_up and "@" not in self._sender:
            raise SetupError('--smtp-url needs a sender, such as --mail-from "Shop <no-reply@example.com>"')

    def later(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do something after the caller is answered, so that the answer's time tells nothing of it."""

        async def run() -> None:
            try:
                await work()
            except (FirestoreError, aiosmtplib.SMTPException, OSError, ValueError) as error:
                logger.error("A mail was not sent: %s", error)

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)

    def check_room(self) -> None:
        if len(self._tasks) >= _WAITING_MAX:
            raise Refused("TOO_MANY_ATTEMPTS_TRY_LATER : Too much mail is waiting to be sent.")

    def post(self, project: str, letter: Letter) -> None:
        if self.is_set_up and len(self._tasks) < 2 * _WAITING_MAX:
            self.later(lambda: self._send(project, letter))

    async def stop(self) -> None:
        deadline = asyncio.get_running_loop().time() + _STOP_SECONDS
        while self._tasks and (left := deadline - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._tasks, timeout=left)
        await cancel_all(list(self._tasks))

    def _compose(self, project: str, letter: Letter) -> EmailMessage:
        subject, opening, closing = _TEXTS[letter.kind]
        message = EmailMessage()
        message["Subject"] = subject.format(app=self._settings.app_name or project)
        message["From"], message["To"] = self._settings.mail_from, letter.to
        message["Date"], message["Auto-Submitted"] = formatdate(), "auto-generated"
        message["Message-ID"] = make_msgid(domain=self._sender.rpartition("@")[2])
        message.set_content("\n\n".join(filter(None, (opening, letter.link, closing))))
        return message

    async def _send(self, project: str, letter: Letter) -> None:
        """A link is as good as a password, so it leaves this machine only over TLS."""
        url, message = self._url, self._compose(project, letter)
        self._trust = self._trust or await asyncio.to_thread(ssl.create_default_context)
        for pause in _PAUSES_SECONDS:
            await asyncio.sleep(pause)
            try:
                async with self._connections:
                    await aiosmtplib.send(
                        message,
                        sender=self._sender,
                        recipients=[letter.to],
                        hostname=url.hostname,
                        port=self._port,
                        username=url.username and unquote(url.username),
                        password=url.password and unquote(url.password),
                        use_tls=url.scheme == "smtps",
                        start_tls=url.scheme == "smtp" and url.hostname not in ("localhost", "127.0.0.1", "::1"),
                        tls_context=self._trust,
                        timeout=_SMTP_SECONDS,
                    )
                return
            except (aiosmtplib.SMTPException, OSError) as error:
                refusal = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
                if getattr(refusal, "code", 0) >= 500 or pause == _PAUSES_SECONDS[-1]:
                    raise
