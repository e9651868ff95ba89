from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click
import msgspec

from firebrick.cli.client import Target, target_options
from firebrick.cli.options import describe_storage, server_options
from firebrick.cli.parameters import Place
from firebrick.model import paths
from firebrick.model.errors import SetupError
from firebrick.settings import Settings

if TYPE_CHECKING:
    from firebrick.cli.keyrings import AnyKeyring
    from firebrick.database.config import Config
    from firebrick.server.auth.keys import Key

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@click.command()
@click.argument("source", metavar="FILE", type=Place())
@click.option("--replace", is_flag=True, help="Discard the documents that a database has now.")
@click.option("--replace-users", is_flag=True, help="Discard the accounts that a project has now.")
@click.option("--with-key", "key_ids", metavar="ID", multiple=True, help="Bring back this key too.")
@click.option("--with-ttl", is_flag=True, help="Bring back TTL policies, which then delete what has expired.")
@click.option("--keys-only", is_flag=True, help="Restore the keys that you name, and nothing else.")
@target_options
@server_options(production=True, only=("data", "storage"))
def restore(
    target: Target,
    settings: Settings,
    source: str,
    replace: bool,
    replace_users: bool,
    key_ids: tuple[str, ...],
    with_ttl: bool,
    keys_only: bool,
) -> None:
    """Restore a backup, from a file or an s3:// URL, to a running server.

    A database refuses clients until it is complete. Data goes where it came from, unless --project or --database names
    another place. If the backup holds several, they pick one. Users come back if their project has none.

    A key may have been revoked since, so only those of --with-key and --key come back. That happens as `firebrick keys`
    makes them: where the server's storage is.
    """
    import asyncio

    from firebrick.cli import keyrings, places, transfers, user_backups
    from firebrick.server.auth.keys import Key
    from firebrick.transfer import archive, importing, progress
    from firebrick.transfer.moving import Move

    file = click.get_current_context().with_resource(places.reading(source))
    summary = archive.verify(file)
    keys = [msgspec.json.decode(row, type=Key) for row in summary.keys.values()]
    usable = {key.id: key for key in keys if not key.revoked_at}
    if unknown := set(key_ids) - usable.keys():
        raise SetupError(f"the backup has no key {min(unknown)}, or it had been revoked")
    wanted = [key for key in usable.values() if key.id in (*key_ids, target.key_id)]
    if left_out := [key for key in usable.values() if key not in wanted]:
        click.echo("These keys are not restored. If one has not been revoked since, name it with --with-key ID.")
        keyrings.show(left_out)
    if keys_only and not wanted:
        raise SetupError("name the keys to restore with --with-key")
    move = None if keys_only else Move(summary.definitions, target.chosen_project, target.chosen_database)
    try:  # first, so that a new server will take an old key for the rest
        if wanted and move and not _shares_storage(settings, target.url):
            raise SetupError("the server is on another machine; run this with --keys-only where its storage is")
        if wanted:  # with those that had been revoked, so that an older backup cannot bring them back
            _restore_keys(settings, wanted, [key for key in keys if key.revoked_at])
    except SetupError as error:
        if key_ids or keys_only:
            raise
        click.echo(f"The key {target.key_id} was not restored ({error}). The server may have it already.", err=True)
    if not move:
        return
    transfers.note_left_out(summary.definitions, move)
    definitions = {name: summary.definitions[name] for name in move.targets}
    if not with_ttl:
        definitions = {name: _without_ttl(name, definition) for name, definition in definitions.items()}
    frames, total = importing.in_thread(archive.read(file)), sum(summary.documents[name] for name in move.targets)
    send = transfers.sender(target, create=True)
    with progress.shown() as report:
        counts = asyncio.run(importing.restore(frames, definitions, total, move, send, report, replace))
    transfers.summarize("Restored", counts, "into")
    user_backups.restore(target, file, summary, move, replace_users)


def _shares_storage(settings: Settings, url: str) -> bool:
    """Whether keys that are stored from here reach the server at `url`, which may be this machine's public name."""
    from firebrick.server.auth.local_access import LocalAccess

    if settings.storage or urlsplit(url).hostname in _THIS_MACHINE:
        return True
    access = LocalAccess.read(settings.data)
    return access is not None and access.public_url == url


def _without_ttl(name: str, definition: "Config") -> "Config":
    """A policy may have been ended since the backup, and what it would delete may be what the restore is for."""
    from firebrick.deletion import expiry
    from firebrick.transfer import lifecycle

    for policy in expiry.policies(definition):
        field = f"{paths.format_field(policy.path)} in {policy.collection_id}"
        click.echo(f"The backup's TTL policy on {field} of {name} is left out. To bring it back, give --with-ttl.")
    return lifecycle.definition_without_ttl(definition)


def _restore_keys(settings: Settings, wanted: list["Key"], revoked: list["Key"]) -> None:
    """A key that could add keys would outlive its revocation, so this takes the same access as making one."""
    from firebrick.cli import keyrings

    async def add(keyring: "AnyKeyring", url: str) -> set[str]:
        for key in (*revoked, *wanted):
            await keyring.add(key)
        return {key.id for key in await keyring.all() if not key.revoked_at}

    active = keyrings.use(settings, add)
    for key in wanted:
        if key.id in active:
            click.echo(f"Restored the key {key.id} to {describe_storage(settings)}")
        else:
            click.echo(f"The key {key.id} has been revoked on this server, and stays so", err=True)
