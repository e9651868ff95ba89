"""One-time codes, which go out in links to prove that an address is someone's.

A code is its expiry and a secret, and is stored under that expiry and its hash. An account honours only its latest code
of each kind, and forgets them when its password or address changes.
"""

import base64
import hashlib
import re
import secrets
from fnmatch import fnmatchcase
from urllib.parse import urlencode

from msgspec import Struct, msgpack

from firebrick.accounts import directory, records, wire
from firebrick.accounts.directory import Change, by_email, by_uid
from firebrick.accounts.mail import Letter
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Account, Refused
from firebrick.accounts.wire import Answer, Request

ACTION_PATH = "/auth/action"
RESET, VERIFY, SIGN_IN = "PASSWORD_RESET", "VERIFY_EMAIL", "EMAIL_SIGNIN"
CHANGE, RECOVER = "VERIFY_AND_CHANGE_EMAIL", "RECOVER_EMAIL"
MODES = {
    RESET: "resetPassword",
    VERIFY: "verifyEmail",
    SIGN_IN: "signIn",
    CHANGE: "verifyAndChangeEmail",
    RECOVER: "recoverEmail",
}

_MINUTES = {VERIFY: 24 * 60, CHANGE: 60, RECOVER: 7 * 24 * 60}  # the others let someone in, and have a setting
_SECRET_BYTES = 24
_CODE = re.compile(r"[\w-]{40}", re.ASCII)
# Only what every browser reads alike: no user name, no backslash and nothing invisible before the path.
_URL = re.compile(r"(https?://(?:[a-z0-9.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)(?:[/?#].*)?", re.IGNORECASE | re.ASCII)
_LOCAL = re.compile(r"https?://(([a-z0-9.-]+\.)?localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")
_URL_MAX = 2048


class Code(Struct, array_like=True):
    kind: str
    email: str  # the account's, when the code was made; or the one to go back to
    uid: str = ""
    new_email: str = ""
    continue_url: str = ""


def check_continue_url(realm: Realm, url: str) -> None:
    if not (len(url) <= _URL_MAX and url.isprintable() and (match := _URL.fullmatch(url))):
        raise Refused("INVALID_CONTINUE_URI : It must be an http:// or https:// URL.")
    origin, listed = match[1].lower(), [pattern.lower().rstrip("/") for pattern in realm.settings.app_origin]
    is_local = not realm.settings.production and _LOCAL.fullmatch(origin)
    if not (is_local or origin in listed or any(fnmatchcase(origin, pattern) for pattern in listed)):
        raise Refused("UNAUTHORIZED_DOMAIN : The continue URL's origin is not in the server's app-origin setting.")


def _name(raw: bytes) -> bytes:
    return directory.CODES + raw[:-_SECRET_BYTES] + hashlib.sha256(raw).digest()


def issue(realm: Realm, change: Change, code: Code, account: Account | None = None) -> Letter:
    """The account has yet to be saved."""
    minutes = _MINUTES.get(code.kind, realm.settings.mail_link_minutes)
    raw = directory.stamp(records.now() + int(minutes * 60_000)) + secrets.token_bytes(_SECRET_BYTES)
    if account:
        code.uid, account.codes[code.kind] = account.uid, _name(raw)
    change.rows[_name(raw)] = msgpack.encode(code)
    text = base64.urlsafe_b64encode(raw).decode()
    query = {"mode": MODES[code.kind], "oobCode": text, "apiKey": realm.project, "continueUrl": code.continue_url}
    link = f"{realm.url}{ACTION_PATH}?{urlencode(wire.present(query))}&lang=en"
    return Letter(code.kind, code.new_email if code.kind == CHANGE else code.email, link, text)


async def redeem(change: Change, text: str, *kinds: str) -> tuple[Code, Account | None]:
    """A code and its account. If kinds are given it must be of one, and is used up once the account is saved."""
    if not _CODE.fullmatch(text):
        raise Refused("INVALID_OOB_CODE" if text else "MISSING_OOB_CODE")
    raw = base64.urlsafe_b64decode(text)
    if raw[:-_SECRET_BYTES] <= directory.stamp(records.now()):
        raise Refused("EXPIRED_OOB_CODE")
    row = await change.get(name := _name(raw))
    code = msgpack.decode(row, type=Code) if row else None
    account = await change.find(by_uid(code.uid)) if code and code.uid else None
    if not code or (kinds and code.kind not in kinds):
        raise Refused("INVALID_OOB_CODE")
    if code.uid and not (account and account.codes.pop(code.kind, None) == name):
        raise Refused("INVALID_OOB_CODE")
    if account and account.disabled:
        raise Refused("USER_DISABLED")
    if kinds:
        change.rows[name] = None
    return code, account


async def peek(realm: Realm, text: str) -> Code:
    code, _ = await redeem(await realm.directory.view(), text)
    return code


async def make(realm: Realm, code: Code) -> Letter:
    """Raises Refused if the address has no account, or the new one has."""

    async def work(change: Change) -> Letter:
        if code.kind == SIGN_IN:
            if realm.settings.closed_sign_up and not await change.get(by_email(code.email)):
                raise Refused("EMAIL_NOT_FOUND")  # its link would be of no use
            return issue(realm, change, code)
        account = await change.find(by_email(code.email) if code.email else by_uid(code.uid))
        if not account or code.uid not in ("", account.uid):
            raise Refused("EMAIL_NOT_FOUND")
        if code.new_email and await change.get(by_email(code.new_email)):
            raise Refused("EMAIL_EXISTS")
        letter = issue(realm, change, code, account)
        await change.save(account)
        return letter

    return await realm.directory.change(work)


def wanted(realm: Realm, request: Request, email: str) -> Code:
    kind = request.request_type
    if kind not in (RESET, VERIFY, SIGN_IN, CHANGE):
        raise Refused("INVALID_REQ_TYPE" if kind else "MISSING_REQ_TYPE")
    if kind in (RESET, SIGN_IN):
        realm.require("password" if kind == RESET else "email-link")
    if not email and (kind != CHANGE or not request.id_token):
        raise Refused("MISSING_EMAIL")
    if request.continue_url:
        check_continue_url(realm, request.continue_url)
    elif kind == SIGN_IN:
        raise Refused("MISSING_CONTINUE_URI")
    new_email = records.check_email(request.new_email, "INVALID_NEW_EMAIL") if kind == CHANGE else ""
    return Code(kind, email and records.check_email(email), "", new_email, request.continue_url)


def require_mail(realm: Realm) -> None:
    if realm.settings.production and not realm.mailer.is_set_up:
        raise Refused("OPERATION_NOT_ALLOWED : The server cannot send mail until it has the setting smtp-url.")
    realm.mailer.check_room()


async def send(realm: Realm, request: Request, address: str) -> Answer:
    """`serve` answers before it looks for the account."""
    database, account = await realm.directory.database(), None
    if request.request_type in (VERIFY, CHANGE):
        account, _, _ = await realm.user(Change(database), request.id_token, recent=request.request_type == CHANGE)
    code = wanted(realm, request, account.email if account else request.email)
    code.uid = account.uid if account else ""
    require_mail(realm)
    database.store.check_reserve()
    await realm.attempts.spend(realm.attempts.mail(code.kind, code.new_email or code.email, address))

    async def work() -> None:
        try:
            letter = await make(realm, code)
        except Refused:
            return
        realm.post(letter)

    if realm.settings.production:
        realm.mailer.later(work)
    else:
        await work()
    return {"email": code.email}


async def reset_password(realm: Realm, request: Request, address: str) -> Answer:
    """With no new password, this only says what a code is for."""
    code = await peek(realm, request.oob_code)
    if request.new_password:
        realm.require("password", "PASSWORD_LOGIN_DISABLED")
        if code.kind != RESET:
            raise Refused("INVALID_OOB_CODE")
        hashed = await realm.passwords.choose(request.new_password, address, code.email, realm.project)

        async def work(change: Change) -> Account:
            _, account = await redeem(change, request.oob_code, RESET)
            assert account
            account.prove_email()
            account.set_password(hashed)
            await change.save(account)
            return account

        realm.notify(await realm.directory.change(work), "PASSWORD_CHANGED")
        await realm.attempts.forgive(code.email, address)
    email = "" if code.kind == SIGN_IN else code.email  # whoever has such a link must also know whom it went to
    return wire.present({"email": email, "newEmail": code.new_email, "requestType": code.kind})


async def apply(realm: Realm, text: str) -> Answer:
    """Verify an address, change to a new one, or go back to the old."""

    async def work(change: Change) -> tuple[Answer, Letter | None]:
        code, account = await redeem(change, text, VERIFY, CHANGE, RECOVER)
        assert account
        letter, had_proof = None, account.email_verified
        if code.kind == VERIFY:
            account.email_verified = True
        elif code.kind == CHANGE:
            account.set_email(code.new_email, verified=True)
            # An unverified address gets no way into the account, and a second change does not undo the first's.
            if had_proof and account.codes.get(RECOVER, b"")[1:] < directory.stamp(records.now()):
                letter = issue(realm, change, Code(RECOVER, code.email, new_email=code.new_email), account)
            elif code.email:
                letter = Letter("EMAIL_CHANGED", code.email)
        else:  # someone else had the account, and may have left themselves a way in
            if (squatter := await change.find(by_email(code.email))) and not squatter.email_verified:
                squatter.set_email("", verified=False)
                await change.save(squatter)
            account.set_email(code.email, verified=False)
            account.prove_email()
        await change.save(account)
        return wire.present({**wire.describe(account), "newEmail": code.new_email}), letter

    answer, letter = await realm.directory.change(work)
    if letter:
        realm.post(letter)
    return answer
