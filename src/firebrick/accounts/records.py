"""An account as it is stored, and the checks on what goes into one. Times are in milliseconds since 1970."""

import re
import time
import unicodedata
from typing import Any

import msgspec
from msgspec import Struct

from firebrick.model.errors import InvalidArgument

# Firebase Auth's limits
_UID_MAX = 256  # the Admin SDKs stop at 128
_EMAIL_MAX = 256
_NAME_MAX = 256
_URL_MAX = 2048
_CLAIMS_BYTES_MAX = 1000

# Nothing that a mail header or an SMTP command gives a meaning to, so that an address is always one mailbox.
_EMAIL = re.compile(r'(?!.*=\?)[^\s"(),:;<>@\[\\\]]+@[\w-]+(\.[\w-]+)*')
_PHONE = re.compile(r"\+[1-9][0-9]{0,14}")
_RESERVED_CLAIMS = frozenset({
    "acr", "amr", "at_hash", "aud", "auth_time", "azp", "c_hash", "cnf", "exp", "firebase", "iat", "iss", "jti", "nbf",
    "nonce", "sub",
})  # fmt: skip

VERIFY_FIRST = "OPERATION_NOT_ALLOWED : Please verify the new email before changing email."


class Refused(InvalidArgument):
    """Its text is a code that the SDKs know, such as `INVALID_EMAIL`, and perhaps ` : ` and a sentence."""

    reason = "sign-in"


def now() -> int:
    return time.time_ns() // 1_000_000


class Identity(Struct, rename="camel", omit_defaults=True):
    """A user as another provider knows them."""

    provider_id: str
    raw_id: str = ""
    email: str = ""
    display_name: str = ""
    photo_url: str = ""


class Session(Struct, array_like=True, gc=False):
    provider: str
    signed_in_at: int
    used_at: int
    claims: str = ""  # a custom token's, as JSON


class Account(Struct, omit_defaults=True):
    uid: str
    created_at: int = 0
    signed_in_at: int = 0
    used_at: int = 0  # the latest of any session's, ended or not
    email: str = ""  # in lower case
    email_verified: bool = False
    display_name: str = ""
    photo_url: str = ""
    phone_number: str = ""  # kept for backends; nobody signs in by it
    password: str = ""  # a hash that names its own scheme
    password_at: int = 0
    uses_link: bool = False
    uses_custom_token: bool = False
    identities: list[Identity] = []
    claims: str = ""  # as JSON
    disabled: bool = False
    valid_since: int = 0
    sessions: dict[str, Session] = {}  # by a hash of their refresh tokens
    codes: dict[str, bytes] = {}  # of each kind, the hash of the only one-time code that works

    @property
    def is_anonymous(self) -> bool:
        return not (self.email or self.identities or self.uses_custom_token)

    def without_secrets(self) -> "Account":
        """For a backup, which must not bring back a session that has since been ended."""
        return msgspec.structs.replace(self, sessions={}, codes={})

    def end_sessions(self) -> None:
        """And the codes in the mail, which whoever had a session may have asked for."""
        self.sessions, self.valid_since = {}, now()
        self.codes = {kind: code for kind, code in self.codes.items() if kind == "RECOVER_EMAIL"}

    def set_password(self, hashed: str) -> None:
        self.password, self.password_at = hashed, now()
        self.end_sessions()

    def set_email(self, email: str, verified: bool) -> None:
        self.email, self.email_verified = email, verified
        self.end_sessions()

    def check_keeps_email(self, email: str) -> None:
        if self.email not in ("", email):
            raise Refused(VERIFY_FIRST)

    def prove_email(self) -> None:
        """Someone has shown that the address is theirs. Whoever put it here without showing that loses every way in."""
        if not self.email_verified:
            self.password, self.identities, self.email_verified = "", [], True
            self.end_sessions()
            self.codes = {}

    def link(self, identity: Identity) -> None:
        self.identities = [*(each for each in self.identities if each.provider_id != identity.provider_id), identity]

    def unlink(self, provider_id: str) -> None:
        self.identities = [each for each in self.identities if each.provider_id != provider_id]
        if provider_id == "password":
            self.password, self.uses_link = "", False
        elif provider_id == "phone":
            self.phone_number = ""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Account).decode


def check_uid(uid: str) -> str:
    if not uid:
        raise Refused("MISSING_LOCAL_ID")
    if len(uid) > _UID_MAX:
        raise Refused(f"INVALID_LOCAL_ID : A uid has at most {_UID_MAX} characters.")
    return uid


def check_email(text: str, error: str = "INVALID_EMAIL") -> str:
    """The address in the one form in which it is stored, compared and mailed to."""
    email = unicodedata.normalize("NFC", text[: _EMAIL_MAX + 1].lower())
    if len(text) > _EMAIL_MAX or not email.isprintable() or not _EMAIL.fullmatch(email):
        raise Refused(error)
    return email


def check_phone(number: str) -> str:
    if number and not _PHONE.fullmatch(number):
        raise Refused("INVALID_PHONE_NUMBER : Write it as +15555550100.")
    return number


def check_profile(display_name: str, photo_url: str) -> None:
    if len(display_name) > _NAME_MAX:
        raise Refused("INVALID_PROFILE_ATTRIBUTE : Display name too long.")
    if len(photo_url) > _URL_MAX:
        raise Refused("INVALID_PROFILE_ATTRIBUTE : Photo URL too long.")


def check_identity(identity: Identity) -> Identity:
    if not (0 < len(identity.provider_id) <= _NAME_MAX and 0 < len(identity.raw_id) <= _NAME_MAX):
        raise Refused("INVALID_PROVIDER_ID : A provider needs a providerId and a rawId.")
    check_profile(max(identity.display_name, identity.email, key=len), identity.photo_url)
    return identity


def check_claims(text: str, bytes_max: int = _CLAIMS_BYTES_MAX) -> str:
    if len(text.encode()) > bytes_max:
        raise Refused(f"CLAIMS_TOO_LARGE : Custom claims take at most {bytes_max} bytes.")
    try:
        claims = parse_claims(text)
    except (msgspec.DecodeError, RecursionError):
        raise Refused("INVALID_CLAIMS : Custom claims are a JSON object.") from None
    if reserved := _RESERVED_CLAIMS & claims.keys():
        raise Refused(f"FORBIDDEN_CLAIM : {min(reserved)}")
    return text if claims else ""


def parse_claims(text: str) -> dict[str, Any]:
    return (msgspec.json.decode(text, type=dict[str, Any] | None) or {}) if text else {}
