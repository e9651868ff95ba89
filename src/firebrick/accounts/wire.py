"""Requests and accounts as the Identity Toolkit API has them."""

import base64
import secrets
import string
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from firebrick.accounts import passwords, records
from firebrick.accounts.passwords import Scrypt
from firebrick.accounts.records import Account, Identity, Refused
from firebrick.model import clock

Answer: TypeAlias = dict[str, Any]
Time: TypeAlias = Annotated[int, Meta(ge=0, lt=2**48)]
Name: TypeAlias = Annotated[str, Meta(max_length=1024)]  # anything longer is no account's, and makes too long a key

REDACTED = base64.b64encode(b"REDACTED").decode()

_UID_LETTERS, _UID_LENGTH = string.ascii_letters + string.digits, 28


class User(Struct, rename="camel"):
    """An account to import."""

    local_id: str = ""
    email: str = ""
    email_verified: bool = False
    display_name: str = ""
    photo_url: str = ""
    phone_number: str = ""
    password_hash: str = ""
    salt: str = ""
    raw_password: str = ""
    password_updated_at: Time = 0
    created_at: Time = 0
    last_login_at: Time = 0
    valid_since: Time = 0
    disabled: bool = False
    custom_attributes: str = ""
    custom_auth: bool = False
    email_link_signin: bool = False
    provider_user_info: list[Identity] = []
    tenant_id: str = ""


class Lookup(Struct, rename="camel"):
    class Federated(Struct, rename="camel"):
        provider_id: Name
        raw_id: Name

    local_id: list[Name] = []
    email: list[Name] = []
    phone_number: list[Name] = []
    federated_user_id: list[Federated] = []


class Request(Struct, rename="camel"):
    """The fields of all the other methods."""

    id_token: str = ""
    email: str = ""
    password: str = ""
    display_name: str | UnsetType = UNSET
    photo_url: str | UnsetType = UNSET
    delete_attribute: list[str] = []
    delete_provider: list[str] = []
    token: str = ""
    post_body: str = ""
    identifier: str = ""
    return_idp_credential: bool = False
    auto_create: bool = True
    # One-time codes
    request_type: str = ""
    oob_code: str = ""
    continue_url: str = ""
    new_email: str = ""
    new_password: str = ""
    # Only for backends
    local_id: Name = ""
    email_verified: bool | None = None
    phone_number: str = ""
    disabled: bool | None = None
    disable_user: bool | None = None
    custom_attributes: str | None = None
    valid_since: Time | None = None
    link_provider_user_info: Identity | None = None
    return_oob_link: bool = False
    local_ids: list[Name] = []
    force: bool = False
    max_results: int = 20
    next_page_token: Name = ""
    valid_duration: int = 14 * 86400
    users: list[dict[str, Any]] = []
    allow_overwrite: bool = True
    hash_algorithm: str = ""
    signer_key: str = ""
    salt_separator: str = ""
    rounds: int = 0
    memory_cost: int = 0

    def check_is_users(self) -> None:
        privileged = (self.email_verified, self.disabled, self.disable_user, self.link_provider_user_info)
        if any((*privileged, self.phone_number, self.return_oob_link, self.valid_since, self.custom_attributes)):
            raise Refused("INSUFFICIENT_PERMISSION : Only a backend may set that.")


Shape = TypeVar("Shape")


def parse(body: dict[str, Any], shape: type[Shape]) -> Shape:
    """A null is as good as nothing, except that it removes a name or a photo."""
    given = {name: "" if value is None else value for name, value in body.items() if _counts(name, value)}
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refused(f"INVALID_ARGUMENT : {error}") from None


def _counts(name: str, value: Any) -> bool:
    return value is not None or name in ("displayName", "photoUrl")


def new_account(uid: str = "") -> Account:
    now = records.now()
    uid = uid or "".join(secrets.choice(_UID_LETTERS) for _ in range(_UID_LENGTH))
    return Account(records.check_uid(uid), created_at=now, valid_since=now)


def edit_profile(account: Account, request: Request) -> None:
    if isinstance(request.display_name, str):
        account.display_name = request.display_name
    if isinstance(request.photo_url, str):
        account.photo_url = request.photo_url
    if "DISPLAY_NAME" in request.delete_attribute:
        account.display_name = ""
    if "PHOTO_URL" in request.delete_attribute:
        account.photo_url = ""
    records.check_profile(account.display_name, account.photo_url)


def present(answer: Answer) -> Answer:
    return {name: value for name, value in answer.items() if value not in ("", None, [])}


def describe(account: Account, with_hash: bool = False) -> Answer:
    profile = {"displayName": account.display_name, "photoUrl": account.photo_url}
    providers = [{**msgspec.to_builtins(each), "federatedId": each.raw_id} for each in account.identities]
    if number := account.phone_number:
        providers.append({"providerId": "phone", "rawId": number, "phoneNumber": number})
    if (email := account.email) and (account.password or account.uses_link):
        providers.append(
            present({"providerId": "password", "federatedId": email, "email": email, "rawId": email, **profile})
        )
    hashed, salt = _exported(account.password) if with_hash else (account.password and REDACTED, "")
    return present({
        "localId": account.uid,
        "email": account.email,
        "emailVerified": account.email_verified if account.email else None,
        **profile,
        "phoneNumber": account.phone_number,
        "passwordHash": hashed,
        "salt": salt,
        "version": 0 if with_hash and hashed else None,
        "passwordUpdatedAt": account.password_at if hashed and account.password_at else None,
        "providerUserInfo": providers,
        "customAttributes": account.claims,
        "disabled": account.disabled,
        "customAuth": account.uses_custom_token or None,
        "emailLinkSignin": account.uses_link or None,
        "validSince": str(account.valid_since // 1000),
        "createdAt": str(account.created_at),
        "lastLoginAt": str(account.signed_in_at or ""),
        "lastRefreshAt": clock.rfc3339(account.used_at * 1000) if account.used_at else None,
    })  # fmt: skip


def _exported(stored: str) -> tuple[str, str]:
    """An imported hash and salt leave as they came. Ours is a PHC string, which has its salt in it."""
    if stored.startswith(passwords.EMULATOR):
        return stored, stored.partition("salt=")[2].partition(":password=")[0]
    _, hashed, salt = Scrypt.parse(stored) or (None, stored.encode(), b"")
    return base64.urlsafe_b64encode(hashed).decode(), base64.urlsafe_b64encode(salt).decode()


def from_base64(text: str, error: str) -> bytes:
    """In either alphabet, with or without padding."""
    try:
        text = text.rstrip("=")
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise Refused(f"{error} : It is not base64.") from None


def scrypt_of(request: Request) -> Scrypt | None:
    if request.hash_algorithm != "SCRYPT":
        return None
    key = from_base64(request.signer_key, "INVALID_HASH_KEY")
    separator = from_base64(request.salt_separator, "INVALID_HASH_SALT_SEPARATOR")
    (scrypt := Scrypt(key, separator, request.rounds, request.memory_cost)).check()
    return scrypt


def imported(user: User, scrypt: Scrypt | None) -> Account:
    if user.tenant_id:
        raise Refused("OPERATION_NOT_ALLOWED : There are no tenants.")
    records.check_profile(user.display_name, user.photo_url)
    others = (each for each in user.provider_user_info if each.provider_id not in ("password", "phone"))
    return Account(
        records.check_uid(user.local_id),
        created_at=user.created_at or records.now(),
        signed_in_at=user.last_login_at,
        email=user.email and records.check_email(user.email),
        email_verified=user.email_verified,
        display_name=user.display_name,
        photo_url=user.photo_url,
        phone_number=records.check_phone(user.phone_number),
        password=user.password_hash and _imported_hash(user, scrypt),
        password_at=user.password_updated_at,
        uses_link=user.email_link_signin,
        uses_custom_token=user.custom_auth,
        identities=list(map(records.check_identity, others)),
        claims=records.check_claims(user.custom_attributes),
        disabled=user.disabled,
        valid_since=user.valid_since * 1000,
    )


def _imported_hash(user: User, scrypt: Scrypt | None) -> str:
    if max(len(user.password_hash), len(user.salt)) > passwords.LENGTH_MAX + 256:
        raise Refused("INVALID_PASSWORD_HASH : It is too long.")
    if passwords.emulators(user.password_hash):
        return user.password_hash
    hashed = from_base64(user.password_hash, "INVALID_PASSWORD_HASH")
    if hashed.startswith(passwords.ARGON2.encode()) and hashed.isascii():
        return passwords.check_argon2(hashed.decode())
    if hashed == b"REDACTED":
        raise Refused("INVALID_PASSWORD_HASH : It was exported by someone who may not read hashes.")
    if scrypt is None:
        raise Refused("INVALID_HASH_ALGORITHM : Give the parameters of Firebase's SCRYPT, or an argon2 PHC string.")
    if len(hashed) != len(scrypt.signer_key):
        raise Refused("INVALID_PASSWORD_HASH : It was not made with this signer key.")
    return scrypt.stored(hashed, from_base64(user.salt, "INVALID_SALT"))
