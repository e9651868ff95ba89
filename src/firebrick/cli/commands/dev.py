from typing import TYPE_CHECKING

import click

from firebrick.cli.options import describe_storage, server_options
from firebrick.settings import Settings

if TYPE_CHECKING:
    from firebrick.app import Node


@click.command()
@server_options()
def dev(settings: Settings) -> None:
    """Run a server for development and tests.

    Like Google's emulator, it trusts whoever can reach it, and any project or database exists as soon as it is used.
    Unlike it, it keeps your data.
    """
    run(settings)


def run(settings: Settings) -> None:
    from firebrick.app import logs, running

    logs.configure(settings)
    running.until_signalled(settings, announce)


def announce(node: "Node") -> None:
    notes = {"Data": describe_storage(node.settings), **node.notes}
    if node.settings.config:
        notes["Settings"] = str(node.settings.config)
    if not node.settings.is_loopback:
        notes["Warning"] = f"listening on {node.settings.host}: whoever can reach this port has full access"
    width = max(map(len, notes))
    click.echo(
        f"{click.style('Firebrick', bold=True)} is listening on {node.url}\n\n"
        + "".join(f"  {label:{width}}  {text}\n" for label, text in notes.items())
        + f"\nPoint an SDK at it:\n\n  export FIRESTORE_EMULATOR_HOST={node.address}\n"
    )
