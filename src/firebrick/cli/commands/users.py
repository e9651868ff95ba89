import itertools
import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from firebrick.cli import display
from firebrick.cli.client import Target, target_options
from firebrick.cli.parameters import LocalPath
from firebrick.model.errors import InvalidArgument, SetupError, excerpt

_BATCH = 1000
_PROBLEMS_SHOWN = 20

_user = click.argument("user")


def _call(target: Target, method: str, **body: Any) -> Any:
    path = f"/identitytoolkit.googleapis.com/v1/projects/{quote(target.project, safe='')}/accounts{method}"
    try:
        return target.call("POST", path, body)
    except InvalidArgument as error:
        raise SetupError(str(error).replace(" : ", ": ")) from None


def _own_path(target: Target) -> str:
    return f"/firebrick/v1/projects/{quote(target.project, safe='')}/users"


def _everyone(target: Target) -> Iterator[dict[str, Any]]:
    page: dict[str, Any] = {"nextPageToken": ""}
    while "nextPageToken" in page:
        page = _call(target, ":batchGet", maxResults=_BATCH, nextPageToken=page["nextPageToken"])
        yield from page.get("users", ())


def _find(target: Target, user: str) -> dict[str, Any]:
    """By uid first, since a uid may look like another's address."""
    found: list[dict[str, Any]] = _call(target, ":lookup", localId=[user], email=[user]).get("users")
    if not found:
        raise SetupError(f"{target.project} has no user with the uid or address {excerpt(user)}")
    return found[0]


def _day(milliseconds: str | None) -> str:
    return f"{datetime.fromtimestamp(min(int(milliseconds) / 1000, 2e11), UTC):%Y-%m-%d}" if milliseconds else ""


@click.group()
def users() -> None:
    """Manage the accounts that users sign in to."""


@users.command("list")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after so many.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
@target_options
def list_(target: Target, limit: int | None, as_json: bool) -> None:
    """List users, in order of uid."""
    found = itertools.islice(_everyone(target), limit)
    if as_json:
        for user in found:
            click.echo(json.dumps({name: user[name] for name in user if name not in ("passwordHash", "salt")}))
        return
    rows = (
        (
            user["localId"],
            user.get("email", ""),
            ",".join(each["providerId"] for each in user.get("providerUserInfo", ())),
            "disabled" if user["disabled"] else "verified" if user.get("emailVerified") else "",
            _day(user["createdAt"]),
            _day(user.get("lastLoginAt")),
        )
        for user in found
    )
    display.columns(("UID", "ADDRESS", "PROVIDERS", "STATE", "CREATED", "SIGNED IN"), rows)


@users.command()
@click.argument("email")
@click.option("--uid", default="", metavar="ID", help="[default: a random one]")
@click.option("--name", default="", metavar="TEXT", help="The name to display.")
@click.option("--verified", is_flag=True, help="Take the address as verified.")
@click.option("--password", is_flag=True, help="Ask for a password, or read it from standard input.")
@target_options
def create(target: Target, email: str, uid: str, name: str, verified: bool, password: bool) -> None:
    """Make a user, and print their uid. Without --password, they choose one by resetting it."""
    secret = ""
    if password and sys.stdin.isatty():
        secret = click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    elif password and not (secret := sys.stdin.readline().rstrip("\r\n")):
        raise SetupError("standard input held no password")
    made = _call(target, "", email=email, localId=uid, displayName=name, emailVerified=verified, password=secret)
    click.echo(made["localId"])


@users.command()
@_user
@click.argument("claims", metavar="[JSON]", required=False)
@target_options
def claims(target: Target, user: str, claims: str | None) -> None:
    """Print a user's custom claims, or replace them. USER is a uid or an address.

    Rules see them in request.auth.token once the user's ID token is next refreshed.
    """
    found = _find(target, user)
    if claims is not None:
        found = _call(target, ":update", localId=found["localId"], customAttributes=claims)
    click.echo(json.dumps(json.loads(found.get("customAttributes", "{}"))))


def _act(target: Target, user: str, done: str, method: str = ":update", **body: Any) -> None:
    _call(target, method, localId=(uid := _find(target, user)["localId"]), **body)
    display.line(f"{done} {uid}")


@users.command()
@_user
@target_options
def disable(target: Target, user: str) -> None:
    """End a user's sessions, and keep them from signing in."""
    _act(target, user, "Disabled", disableUser=True)


@users.command()
@_user
@target_options
def enable(target: Target, user: str) -> None:
    """Let a disabled user sign in again."""
    _act(target, user, "Enabled", disableUser=False)


@users.command()
@click.argument("user", required=False)
@click.option("--all", "everyone", is_flag=True, help="End every user's sessions. Anonymous users lose their accounts.")
@target_options
def revoke(target: Target, user: str | None, everyone: bool) -> None:
    """End a user's sessions, on every device."""
    if everyone == bool(user):
        raise click.UsageError("give either USER or --all")
    if user:
        _act(target, user, "Signed out", validSince=int(datetime.now(UTC).timestamp()))
    else:
        target.call("POST", f"{_own_path(target)}/revoke")
        click.echo(f"Signed out every user of {target.project}")


@users.command()
@_user
@target_options
def delete(target: Target, user: str) -> None:
    """Delete a user's account. Their documents stay."""
    _act(target, user, "Deleted", ":delete")


@users.command("rotate-keys")
@target_options
def rotate_keys(target: Target) -> None:
    """Replace the keys that sign ID tokens at once, as after a leak. Users stay signed in."""
    target.call("POST", f"{_own_path(target)}/rotate-keys")
    click.echo(f"Replaced the signing keys of {target.project}")


@users.command("import")
@click.argument("file", type=LocalPath(dir_okay=False))
@click.option("--hash-key", metavar="BASE64", envvar="FIREBASE_HASH_KEY", help="The project's base64_signer_key.")
@click.option("--salt-separator", metavar="BASE64", default="Bw==", show_default=True)
@click.option("--rounds", metavar="N", default=8, show_default=True)
@click.option("--mem-cost", metavar="N", default=14, show_default=True)
@click.option("--replace", is_flag=True, help="Overwrite users who have the same uid.")
@target_options
def import_(
    target: Target, file: Path, hash_key: str | None, salt_separator: str, rounds: int, mem_cost: int, replace: bool
) -> None:
    """Import the JSON or CSV of `firebase auth:export`, or of `firebrick users export`.

    The Firebase console shows a project's password hash parameters in the menu above its list of users. The whole file
    is checked before anyone is imported.
    """
    from firebrick.accounts import files, wire
    from firebrick.accounts.records import Refused
    from firebrick.transfer import progress

    options: dict[str, Any] = {"allowOverwrite": replace}
    if hash_key:
        options |= {"hashAlgorithm": "SCRYPT", "signerKey": hash_key, "saltSeparator": salt_separator}
        options |= {"rounds": rounds, "memoryCost": mem_cost}
    place, total, second_factors = "the hash parameters", 0, 0
    try:
        scrypt = wire.scrypt_of(wire.parse(options, wire.Request))
        for place, user in files.read(file):  # noqa: B007
            wire.imported(wire.parse(user, wire.User), scrypt)
            total, second_factors = total + 1, second_factors + bool(user.get("mfaInfo"))
    except Refused as refusal:
        problem = "it has a password, so give --hash-key" if "HASH_ALGORITHM" in str(refusal) else refusal
        raise SetupError(f"{place}: {problem}".replace(" : ", ": ")) from None

    imported, present, problems, entries = 0, 0, list[str](), files.read(file)
    with progress.shown() as report:
        while batch := list(itertools.islice(entries, _BATCH)):
            errors = _call(target, ":batchCreate", users=[user for _, user in batch], **options).get("error", [])
            refused = [error for error in errors if error["message"] != "DUPLICATE_LOCAL_ID"]
            problems += [f"{batch[error['index']][0]}: {error['message']}" for error in refused]
            imported, present = imported + len(batch) - len(errors), present + len(errors) - len(refused)
            report("Importing", imported + present + len(problems), total)
    click.echo(f"Imported {progress.counted(imported, 'user')} into {target.project}")
    if present:
        click.echo(f"Skipped {progress.counted(present, 'user')} whose uid is taken; --replace overwrites them")
    if second_factors:
        click.echo(f"{progress.counted(second_factors, 'user')} had a second factor, which is not asked for", err=True)
    if problems:
        shown = "\n".join(problems[:_PROBLEMS_SHOWN])
        raise SetupError(f"{progress.counted(len(problems), 'user')} could not be imported:\n{shown}")


@users.command()
@click.argument("file", type=LocalPath(dir_okay=False))
@target_options
def export(target: Target, file: Path) -> None:
    """Export users with their password hashes, as `firebase auth:export` does. FILE ends in .json or .csv."""
    from firebrick.accounts import files, wire
    from firebrick.transfer import progress
    from firebrick.transfer.files import replacing_file, reporting

    def whole(user: files.User) -> files.User:
        if user.get("passwordHash") == wire.REDACTED:
            raise SetupError("a read-only key may not read password hashes, so give a read-write one")
        return user

    as_csv = files.is_csv(file)
    with reporting(), replacing_file(file, private=True) as output:
        count = files.write(output, map(whole, _everyone(target)), as_csv)
        if not count and file.exists() and file.stat().st_size:
            raise SetupError(f"{target.project} has no users, so {file} is left as it is")
    click.echo(f"Exported {progress.counted(count, 'user')} from {target.project} to {file}")
