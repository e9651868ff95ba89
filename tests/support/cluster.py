"""Several servers on one engine."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from tests.support.servers import Server, wait_until


@contextlib.contextmanager
def servers_on(*recipes):
    """Start servers side by side. A recipe is a storage URL, or a pair of `Server`'s flags and options."""

    def start(recipe):
        flags, options = (("--storage", recipe), {}) if isinstance(recipe, str) else recipe
        return Server(*flags, **options)

    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(len(recipes)) as threads:
            starting = [threads.submit(start, recipe) for recipe in recipes]
        servers = [stack.enter_context(started.result()) for started in starting if not started.exception()]
        for started in starting:
            started.result()
        yield servers
        for server in servers:
            assert "Traceback" not in server.output, server.output


def status(server):
    """Waits while the engine has no leader."""
    with server.rest() as rest:

        def ask():
            return (answer := rest.get("/firebrick/v1/cluster")).status_code != 503 and answer

        return wait_until(ask, "the status").raise_for_status().json()


def sequencer_of(database, servers):
    """Which of these servers sequences a database, once one does."""

    def find():
        address = next(found["sequencer"] for found in status(servers[0])["databases"] if found["name"] == database)
        return next((server for server in servers if server.address == address), None)

    return wait_until(find, f"a sequencer of {database}")
