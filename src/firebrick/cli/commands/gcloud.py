"""The command line that containers and scripts start Google's emulator with."""

import re
from typing import TYPE_CHECKING

import click

from firebrick.cli.commands.dev import announce
from firebrick.settings import load

if TYPE_CHECKING:
    from firebrick.app import Node

_HOST_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:]+))?(?::(?P<port>\d+))?")


@click.command()
@click.argument("words", nargs=-1, metavar="[beta] emulators firestore start")
@click.option("--host-port", default="", metavar="HOST:PORT", help="Where to listen. [default: localhost:8080]")
@click.option("--rules", metavar="FILE", help="Security rules, reloaded when they change.")
@click.option("--import-data", "import_from", metavar="PATH", help="Start from this export.")
@click.option("--export-on-exit", metavar="DIR", help="Export to this folder when stopping.")
@click.option("--project", metavar="ID", help="The project for imported data. Any other works too.")
@click.option("--database-mode", type=click.Choice(["firestore-native"]), expose_value=False, help="The only mode.")
@click.option("--quiet", "-q", is_flag=True, expose_value=False, hidden=True)
@click.option("--verbosity", expose_value=False, hidden=True)
def gcloud(words: tuple[str, ...], host_port: str, project: str | None, **flags: str | None) -> None:
    """Run `dev` from a gcloud command line.

    Put `firebrick` before `gcloud emulators firestore start`. As with gcloud, the data is kept in memory, and
    firebase.json is not read.
    """
    from firebrick.app import logs, running

    match words[1:] if words[:1] in (("alpha",), ("beta",)) else words:
        case ("config", "set", "project", _):  # scripts begin so, and every project exists here
            return
        case command if command != ("emulators", "firestore", "start"):
            raise click.UsageError("only `gcloud emulators firestore start` is supported")
    if not (address := _HOST_PORT.fullmatch(host_port)):
        raise click.BadParameter("write HOST:PORT, with an IPv6 address in brackets", param_hint="--host-port")
    given = {
        **flags,
        "host": address["ipv6"] or address["host"],
        "port": address["port"],
        "projects": project and (project,),
    }
    chosen = {field: value for field, value in given.items() if value}
    settings = load(chosen, defaults={"ephemeral": True, "export_on_exit": None, "tls_cert": None, "tls_key": None})
    logs.configure(settings)
    running.until_signalled(settings, _announce)


def _announce(node: "Node") -> None:
    announce(node)
    click.echo("Dev App Server is now running.")  # Testcontainers and scripts wait for these words
