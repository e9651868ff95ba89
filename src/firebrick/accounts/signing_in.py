"""Each way to sign up, to sign in, or to add that way to the account of a user who has signed in."""

import contextlib
import secrets
from typing import Any, NamedTuple

import msgspec

from firebrick.accounts import codes, passwords, records, wire
from firebrick.accounts.directory import Change, by_email, by_identity, by_uid
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Account, Identity, Refused
from firebrick.accounts.wire import Answer, Request
from firebrick.model.errors import FirestoreError

_TOKEN_CLAIMS_BYTES_MAX = 4000  # ours; Firebase Auth does not hold a custom token's to the limit of an account's


class Vouched(NamedTuple):
    """What another provider's ID token says, once it has been verified."""

    provider_id: str
    claims: dict[str, Any]
    owns_email: bool  # the provider runs the mailbox, so its word is as good as a link sent there


async def sign_up(realm: Realm, request: Request, address: str) -> Answer:
    """With an ID token, this gives its user an address and a password."""
    if request.local_id:
        raise Refused("UNEXPECTED_PARAMETER : User ID")
    email = hashed = ""
    if request.email or request.password or request.id_token:
        realm.require("password")
        if not (request.email and request.password):
            raise Refused("MISSING_PASSWORD" if request.email else "MISSING_EMAIL")
        email = records.check_email(request.email)
    else:
        realm.require("anonymous", "ADMIN_ONLY_OPERATION")
    if request.id_token:
        await realm.user(await realm.directory.view(), request.id_token, recent=True)
        await realm.attempts.spend(realm.attempts.sign_up(address))
    else:
        await realm.admit_sign_up(address)
    if email:
        hashed = await realm.passwords.choose(request.password, address, email, realm.project)

    async def work(change: Change) -> tuple[Account, Answer]:
        account = (await realm.user(change, request.id_token))[0] if request.id_token else wire.new_account()
        account.check_keeps_email(email)
        if account.uses_custom_token and not account.email:  # the address's owner could never shut that way in
            raise Refused(records.VERIFY_FIRST)
        wire.edit_profile(account, request)
        if email:
            account.email, account.email_verified = email, account.email_verified and bool(account.email)
            account.set_password(hashed)
        tokens = await realm.begin(change, account, "password" if email else "anonymous")
        return account, wire.present({**tokens, "email": email, "displayName": account.display_name})

    account, answer = await realm.directory.change(work)
    realm.notify(account, "PASSWORD_CHANGED")
    return answer


async def with_password(realm: Realm, request: Request, address: str) -> Answer:
    """An attempt counts from before it is tried, or many at once would pass the limit. Success gives it back."""
    realm.require("password", "PASSWORD_LOGIN_DISABLED")
    email = records.check_email(request.email)
    if not request.password:
        raise Refused("MISSING_PASSWORD")
    verdicts: dict[str, str | None] = {}

    async def work(change: Change) -> Answer:
        account = await change.find(by_email(email))
        if not account:  # take as long as for one
            await change.get(by_uid(email))
        stored = account.password if account else ""
        if stored not in verdicts:
            verdicts[stored] = await realm.passwords.verify(stored, request.password, address)
        if not (account and (kept := verdicts[stored])):
            raise Refused("INVALID_LOGIN_CREDENTIALS")
        account.password = kept
        tokens = await realm.begin(change, account, "password")
        picture = wire.present({"profilePicture": account.photo_url})
        return {**tokens, "email": email, "displayName": account.display_name, "registered": True, **picture}

    guess = realm.attempts.guess(email, address)
    await realm.attempts.spend(guess)
    try:
        answer = await realm.directory.change(work)
    except passwords.Busy:
        await realm.attempts.spend(guess, -1)
        raise
    with contextlib.suppress(FirestoreError):  # the user has signed in all the same
        await realm.attempts.spend(guess, -1)
    return answer


async def with_link(realm: Realm, request: Request, address: str) -> Answer:
    realm.require("email-link")
    email = records.check_email(request.email, "INVALID_EMAIL" if request.email else "MISSING_EMAIL")

    async def work(change: Change) -> Answer:
        code, _ = await codes.redeem(change, request.oob_code, codes.SIGN_IN)
        if code.email != email:
            raise Refused("INVALID_EMAIL : The email provided does not match the sign-in email address.")
        account = holder = await change.find(by_email(email))
        if request.id_token:
            account, session_id, _ = await realm.user(change, request.id_token, recent=True)
            account.check_keeps_email(email)
            del account.sessions[session_id]
        elif account:
            account.prove_email()
        else:
            await realm.admit_sign_up(address)
            account = wire.new_account()
        account.email, account.email_verified, account.uses_link = email, True, True
        tokens = await realm.begin(change, account, "password")
        return {**tokens, "email": email, "isNewUser": not (holder or request.id_token)}

    return await realm.directory.change(work)


async def with_custom_token(realm: Realm, claims: dict[str, Any]) -> Answer:
    """`claims` are of a token that has been verified."""
    if (uid := claims.get("uid")) is None:
        raise Refused("MISSING_IDENTIFIER")
    if not isinstance(uid, str | int) or not 0 < len(str(uid)) <= 128:
        raise Refused("INVALID_IDENTIFIER : The token's uid must have 1 to 128 characters.")
    own = records.check_claims(msgspec.json.encode(claims.get("claims")).decode(), _TOKEN_CLAIMS_BYTES_MAX)
    await realm.attempts.spend(realm.attempts.trade("custom", str(uid)))

    async def work(change: Change) -> Answer:
        found = await change.find(by_uid(str(uid)))
        account = found or wire.new_account(str(uid))
        account.uses_custom_token = True
        return {**await realm.begin(change, account, "custom", own), "isNewUser": not found}

    return await realm.directory.change(work)


async def with_provider(realm: Realm, request: Request, address: str, vouched: Vouched) -> Answer:
    """An address that the provider has not verified finds no account, and becomes no account's."""
    identity = _identity(vouched)
    email = _verified_email(vouched)
    await realm.attempts.spend(realm.attempts.trade(identity.provider_id, identity.raw_id))
    about = wire.present({
        "providerId": identity.provider_id,
        "federatedId": identity.raw_id,
        "email": identity.email,
        "emailVerified": bool(email),
        "displayName": identity.display_name,
        "photoUrl": identity.photo_url,
        "rawUserInfo": msgspec.json.encode(vouched.claims).decode(),
    })  # fmt: skip

    async def work(change: Change) -> tuple[Account | None, Answer]:
        account = known = await change.find(by_identity(identity.provider_id, identity.raw_id))
        holder = await change.find(by_email(email)) if email else None
        if request.id_token:
            account, session_id, _ = await realm.user(change, request.id_token, recent=True)
            if known and known.uid != account.uid:
                return None, {"errorMessage": "FEDERATED_USER_ID_ALREADY_LINKED"}
            if holder and holder.uid != account.uid and not account.email:
                return None, {"errorMessage": "EMAIL_EXISTS"}
            del account.sessions[session_id]
        elif not (account or request.auto_create):
            raise Refused("USER_NOT_FOUND")
        elif not account and holder:
            if not vouched.owns_email:
                return None, {"needConfirmation": True}
            (account := holder).prove_email()
        elif not account:
            await realm.admit_sign_up(address)
            account = wire.new_account()
        if email and not known and account.email in ("", email):
            account.email, account.email_verified = email, True
        account.display_name = account.display_name or identity.display_name
        account.photo_url = account.photo_url or identity.photo_url
        account.link(identity)
        is_new = not (known or holder or request.id_token)
        tokens = await realm.begin(change, account, identity.provider_id)
        return None if known or is_new else account, {**tokens, "isNewUser": is_new}

    linked, answer = await realm.directory.change(work)
    if "errorMessage" in answer and not request.return_idp_credential:
        raise Refused(answer["errorMessage"])
    if linked:
        realm.notify(linked, "PROVIDER_CHANGED")
    return about | answer


async def methods_of(realm: Realm, request: Request, address: str) -> Answer:
    """It would say how an address signs in, and so whether it has an account."""
    records.check_email(request.identifier, "INVALID_IDENTIFIER" if request.identifier else "MISSING_IDENTIFIER")
    return {"sessionId": secrets.token_urlsafe(20)}


def _identity(vouched: Vouched) -> Identity:
    def text(name: str, longest: int) -> str:
        value = vouched.claims.get(name)
        return value if isinstance(value, str) and len(value) <= longest else ""

    if not text("sub", 255):
        raise Refused("INVALID_IDP_RESPONSE : The token has no subject.")
    profile = text("email", 256), text("name", 256), text("picture", 2048)
    return records.check_identity(Identity(vouched.provider_id, text("sub", 255), *profile))


def _verified_email(vouched: Vouched) -> str:
    """Outside ASCII, a change of case can turn one person's address into another's."""
    match vouched.claims:
        case {"email": str(email), "email_verified": True | "true"} if email.isascii():
            return records.check_email(email, "INVALID_IDP_RESPONSE")
    return ""
