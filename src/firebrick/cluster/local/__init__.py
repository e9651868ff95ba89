"""A throwaway PostgreSQL or MongoDB cluster on one machine, for trying Firebrick and for its own tests."""

from collections.abc import Sequence

from firebrick.cluster.local.engine import LocalEngine, Zone
from firebrick.storage.engines import require_extra


def local_engine(name: str, zones: Sequence[Zone]) -> LocalEngine:
    """An engine that starts when it is entered. Raises SetupError if its programs or its driver are missing."""
    require_extra(name)
    if name == "postgres":
        from firebrick.cluster.local.postgres import LocalPostgres

        return LocalPostgres(zones)
    from firebrick.cluster.local.mongodb import LocalMongo

    return LocalMongo(zones)
