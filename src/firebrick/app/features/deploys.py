"""Rules and indexes that are sent to the server: by `firebrick deploy`, the console or the Firebase CLI."""

from firebrick.admin import deploys
from firebrick.app import Node
from firebrick.server import deploys as endpoints
from firebrick.server import firebase_cli


def install(node: Node) -> None:
    deployer = endpoints.Deployer(node.app, node.databases, node.settings.production)
    node.databases.duties.calls[deploys.CALL] = deploys.handle
    node.app.routes += [*endpoints.routes(deployer), *firebase_cli.routes(deployer)]
