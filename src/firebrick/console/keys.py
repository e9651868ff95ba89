"""A project's keys. A key can only look at them: one that could make others would outlive its revocation."""

from typing import Any

from msgspec import structs

from firebrick.console.api import Api, Nothing
from firebrick.database import Database, Databases
from firebrick.model import paths


def register(api: Api, databases: Databases) -> None:
    async def listed(database: Database, _: Nothing) -> list[dict[str, Any]]:
        from firebrick.server.auth.keys import Keyring  # `dev` starts without its imports

        project = paths.parse_database(database.name)[0]
        return [structs.asdict(key) for key in await Keyring(databases.system).all() if key.project == project]

    api.add("GET", "keys", Nothing, listed)
