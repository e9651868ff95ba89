"""What users may do with their own accounts."""

from firebrick.accounts import codes, records, signing_in, wire
from firebrick.accounts.directory import Change
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Account, Refused
from firebrick.accounts.wire import Answer, Request


async def look_up(realm: Realm, request: Request, address: str) -> Answer:
    account, _, _ = await realm.user(await realm.directory.view(), request.id_token)
    return {"users": [wire.describe(account)]}


async def update(realm: Realm, request: Request, address: str) -> Answer:
    if request.oob_code:
        return await codes.apply(realm, request.oob_code)
    if request.email and request.password and request.id_token:  # as some SDKs link a password
        return await signing_in.sign_up(realm, request, address)
    removed = [*request.delete_provider, *(["password"] if "PASSWORD" in request.delete_attribute else [])]
    is_sensitive = bool(request.password or removed)
    found, _, _ = await realm.user(await realm.directory.view(), request.id_token, is_sensitive)
    if request.email and records.check_email(request.email) != found.email:
        raise Refused(records.VERIFY_FIRST)
    hashed = ""
    if request.password:
        realm.require("password")
        hashed = await realm.passwords.choose(request.password, address, found.email, realm.project)
        await realm.attempts.spend(realm.attempts.mail("PASSWORD_CHANGED", found.uid, address))

    async def work(change: Change) -> tuple[Account, Answer]:
        account, session_id, session = await realm.user(change, request.id_token)
        had = wire.describe(account).get("providerUserInfo", [])
        if any(all(each["providerId"] != provider_id for each in had) for provider_id in removed):
            raise Refused("NO_SUCH_PROVIDER")
        wire.edit_profile(account, request)
        for provider_id in removed:
            account.unlink(provider_id)
        others = account.sessions.items()
        account.sessions = {key: each for key, each in others if key == session_id or each.provider not in removed}
        if hashed:
            account.set_password(hashed)
            return account, await realm.begin(change, account, session.provider, session.claims)
        await change.save(account)
        return account, {}

    account, tokens = await realm.directory.change(work)
    if is_sensitive:
        realm.notify(account, "PASSWORD_CHANGED" if hashed else "PROVIDER_CHANGED")
    return wire.describe(account) | tokens


async def delete(realm: Realm, request: Request, address: str) -> Answer:
    async def work(change: Change) -> None:
        account, _, _ = await realm.user(change, request.id_token, recent=True)
        await change.remove(account.uid)

    await realm.directory.change(work)
    return {}
