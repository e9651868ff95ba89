import logging
import sys
from typing import TYPE_CHECKING

import click

from firebrick.cli.options import describe_storage, server_options
from firebrick.model.errors import SetupError
from firebrick.settings import Settings

if TYPE_CHECKING:
    from firebrick.app import Node

logger = logging.getLogger("firebrick")


@click.command()
@server_options(production=True)
def serve(settings: Settings) -> None:
    """Run a server for production.

    Only the projects that you name exist. Backends need a key from `firebrick keys create`. Everyone else gets what
    the security rules allow, which without rules is nothing. Queries need their indexes declared.
    """
    from firebrick.app import logs, running, workers

    if not settings.projects:
        raise SetupError("name the project to serve with --project ID")
    logs.configure(settings)
    if settings.workers == 1:
        running.until_signalled(settings, _announce)
    elif status := workers.supervise(settings, _announce):
        sys.exit(status)
    logger.info("Firebrick has stopped")


def _announce(node: "Node") -> None:
    settings = node.settings
    fields = {"host": settings.host, "projects": settings.projects, "data": describe_storage(settings)}
    fields |= {label.lower(): text for label, text in node.notes.items()}
    logger.log(
        max(logging.INFO, logger.level) if settings.port == 0 else logging.INFO,  # nothing else tells which port it is
        "Firebrick is listening on %s",
        node.url,
        extra={"fields": fields},
    )
    if not (settings.tls_cert or settings.trusted_proxy or settings.is_loopback):
        logger.warning("Tokens and data travel unencrypted. Give --tls-cert, or --trusted-proxy if a proxy does TLS.")
