"""What backends may do with any account, as the Admin SDKs ask for it."""

import contextlib
from collections.abc import Callable

from firebrick.accounts import codes, directory, passwords, records, tokens, wire
from firebrick.accounts.directory import Change, by_email, by_identity, by_phone, by_uid
from firebrick.accounts.passwords import BACKEND
from firebrick.accounts.realm import Realm
from firebrick.accounts.records import Account, Refused
from firebrick.accounts.wire import Answer, Lookup, Request
from firebrick.database.bulk import batches
from firebrick.database.pacing import Pacer

BATCH_MAX = 1000  # Firebase Auth's

_ACCOUNTS_PER_COMMIT = 250
_COOKIE_SECONDS = range(5 * 60, 14 * 86400 + 1)


async def create(realm: Realm, request: Request) -> Answer:
    edit = await _editor(realm, request)

    async def work(change: Change) -> Answer:
        account = wire.new_account(request.local_id)
        if await change.get(by_uid(account.uid)):
            raise Refused("DUPLICATE_LOCAL_ID")
        edit(account)
        await change.save(account)
        return {"localId": account.uid, "email": account.email}

    return await realm.directory.change(work)


async def update(realm: Realm, request: Request) -> Answer:
    edit = await _editor(realm, request)

    async def work(change: Change) -> Answer:
        edit(account := await _existing(change, request.local_id))
        await change.save(account)
        return wire.describe(account)

    return await realm.directory.change(work)


async def _editor(realm: Realm, request: Request) -> Callable[[Account], None]:
    email = request.email and records.check_email(request.email)
    hashed = request.password and await realm.passwords.choose(request.password, BACKEND, email, realm.project)
    disabled = request.disabled if request.disable_user is None else request.disable_user

    def edit(account: Account) -> None:
        wire.edit_profile(account, request)
        if (email and email != account.email) or "EMAIL" in request.delete_attribute:
            account.set_email(email, verified=False)
            account.codes = {}
        if hashed:
            account.set_password(hashed)
        if request.email_verified is not None:
            account.email_verified = request.email_verified
        account.phone_number = records.check_phone(request.phone_number) or account.phone_number
        if request.custom_attributes is not None:
            account.claims = records.check_claims(request.custom_attributes)
        if request.link_provider_user_info:
            account.link(records.check_identity(request.link_provider_user_info))
        for provider_id in [*request.delete_provider, *["password"] * ("PASSWORD" in request.delete_attribute)]:
            account.unlink(provider_id)
            account.sessions = {key: each for key, each in account.sessions.items() if each.provider != provider_id}
        if disabled is not None:
            account.disabled = disabled
        if disabled or request.valid_since is not None:  # all of them, whatever the backend's clock says
            account.end_sessions()
            account.valid_since = (request.valid_since or 0) * 1000 or account.valid_since

    return edit


async def _existing(change: Change, uid: str) -> Account:
    if account := await change.find(by_uid(records.check_uid(uid))):
        return account
    raise Refused("USER_NOT_FOUND")


async def look_up(realm: Realm, wanted: Lookup) -> Answer:
    names = [*map(by_uid, wanted.local_id), *map(by_phone, wanted.phone_number)]
    names += [by_identity(each.provider_id, each.raw_id) for each in wanted.federated_user_id]
    for email in wanted.email[: BATCH_MAX + 1]:
        with contextlib.suppress(Refused):
            names.append(by_email(records.check_email(email)))
    if len(names) > BATCH_MAX:
        raise Refused("MAXIMUM_USER_COUNT_EXCEEDED")
    change = await realm.directory.view()
    await change.fetch(names)
    found = {account.uid: account for name in names if (account := await change.find(name))}
    return wire.present({"users": list(map(wire.describe, found.values()))})


async def delete(realm: Realm, request: Request) -> Answer:
    async def work(change: Change) -> None:
        await change.remove((await _existing(change, request.local_id)).uid)

    await realm.directory.change(work)
    return {}


async def delete_many(realm: Realm, request: Request) -> Answer:
    if not 0 < len(request.local_ids) <= BATCH_MAX:
        raise Refused("LOCAL_ID_LIST_EXCEEDS_LIMIT")

    async def work(change: Change) -> Answer:
        errors, pacer = [], Pacer()
        await change.fetch(map(by_uid, request.local_ids))
        for index, uid in enumerate(request.local_ids):
            account = await change.find(by_uid(uid))
            if account and not (account.disabled or request.force):
                message = "NOT_DISABLED : Disable the account before batch deletion."
                errors.append({"index": index, "localId": uid, "message": message})
            elif account:
                await change.remove(uid)
            if pacer.due():
                await pacer.rest()
        return wire.present({"errors": errors})

    return await realm.directory.change(work)


async def revoke_all(realm: Realm) -> None:
    async def revoke(uids: list[str]) -> None:
        async def work(change: Change) -> None:
            await change.fetch(map(by_uid, uids))
            for uid in uids:
                if account := await change.find(by_uid(uid)):
                    account.end_sessions()
                    await change.save(account)

        await realm.directory.change(work)

    async for accounts in realm.directory.pages():
        await revoke([account.uid for account in accounts if account.sessions])


async def download(realm: Realm, request: Request, with_hashes: bool = True) -> Answer:
    limit = min(request.max_results, BATCH_MAX) if request.max_results >= 0 else BATCH_MAX
    accounts = await realm.directory.page(limit + 1, request.next_page_token)
    users = [wire.describe(account, with_hashes) for account in accounts[:limit]]
    return wire.present({"users": users, "nextPageToken": accounts[-2].uid if len(accounts) > limit > 0 else ""})


async def upload(realm: Realm, request: Request) -> Answer:
    """Each account is imported or refused by itself."""
    if not 0 < len(request.users) <= BATCH_MAX:
        raise Refused("MAXIMUM_USER_COUNT_EXCEEDED" if request.users else "MISSING_USER_ACCOUNT")
    scrypt, pacer = wire.scrypt_of(request), Pacer()
    accounts: list[tuple[int, Account]] = []
    errors: dict[int, str] = {}
    for index, given in enumerate(request.users):
        try:
            user = wire.parse(given, wire.User)
            account = wire.imported(user, scrypt)
            await _hash_if_plain(realm, account, user.raw_password)
            accounts.append((index, account))
        except Refused as refusal:
            errors[index] = str(refusal)
        if pacer.due():
            await pacer.rest()

    async def store(batch: list[tuple[int, Account]]) -> dict[int, str]:
        async def work(change: Change) -> dict[int, str]:
            refused = {}
            await change.fetch(name for _, each in batch for name in (by_uid(each.uid), *directory.aliases(each)))
            for index, account in batch:
                try:
                    if not request.allow_overwrite and await change.get(by_uid(account.uid)):
                        raise Refused("DUPLICATE_LOCAL_ID")
                    await change.save(account)
                except Refused as refusal:
                    refused[index] = str(refusal)
            return refused

        return await realm.directory.change(work)

    for batch in batches(accounts, _ACCOUNTS_PER_COMMIT, size_of=lambda _: 1):
        errors |= await store(batch)
    return wire.present({"error": [{"index": index, "message": errors[index]} for index in sorted(errors)]})


async def _hash_if_plain(realm: Realm, account: Account, plain: str = "") -> None:
    if plain := plain or (passwords.emulators(account.password) if realm.settings.production else ""):
        account.password = await realm.passwords.hash(plain, BACKEND)


async def restore(realm: Realm, accounts: list[Account]) -> None:
    """A backup reads accounts one after another. If an address moved meanwhile, its later holder is the right one."""
    for account in accounts:
        await _hash_if_plain(realm, account)

    async def work(change: Change) -> None:
        await change.fetch(name for each in accounts for name in (by_uid(each.uid), *directory.aliases(each)))
        for account in accounts:
            for name in directory.aliases(account):
                if (earlier := await change.find(name)) and earlier.uid != account.uid:
                    earlier.email = "" if name == by_email(earlier.email) else earlier.email
                    earlier.phone_number = "" if name == by_phone(earlier.phone_number) else earlier.phone_number
                    earlier.identities = [i for i in earlier.identities if name != by_identity(i.provider_id, i.raw_id)]
                    await change.save(earlier)
            await change.save(account)

    await realm.directory.change(work)


async def send_code(realm: Realm, request: Request) -> Answer:
    """Or hand its link to the backend, which sends mail of its own."""
    code = codes.wanted(realm, request, request.email)
    if not request.return_oob_link:
        codes.require_mail(realm)
    letter = await codes.make(realm, code)
    if request.return_oob_link:
        return {"email": code.email, "oobCode": letter.code, "oobLink": letter.link}
    realm.post(letter)
    return {"email": code.email}


async def make_cookie(realm: Realm, request: Request) -> Answer:
    if realm.settings.production:
        raise Refused("OPERATION_NOT_ALLOWED : Only dev makes session cookies.")
    if request.valid_duration not in _COOKIE_SECONDS:
        raise Refused("INVALID_DURATION")
    user = await realm.user(await realm.directory.view(), request.id_token)
    issuer, expiry = f"https://session.firebase.google.com/{realm.project}", records.now() // 1000
    claims = tokens.claims_of(*user) | {"iss": issuer, "exp": expiry + request.valid_duration}
    return {"sessionCookie": await realm.tokens.sign(claims)}
