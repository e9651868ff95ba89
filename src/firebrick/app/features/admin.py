"""The Admin API, the background work that it sets going, and the endpoints of the commands that move data."""

from functools import partial

from firebrick.admin import operations
from firebrick.admin.backups import Backups
from firebrick.app import Node
from firebrick.app.features import backups as project_backups
from firebrick.deletion import expiry
from firebrick.server import rest, transfer
from firebrick.transfer import commands, loading


def install(node: Node) -> None:
    databases, committer = node.databases, node.service.committer
    folder = (node.settings.files or node.settings.data / "files").absolute()
    backups = Backups(databases, folder / ".backups")
    runner = operations.Operations(databases, committer, folder, backups)
    databases.duties.calls |= {commands.CALL: partial(loading.handle, committer), operations.CALL: runner.handle}
    databases.duties.jobs += [runner.resume_forever, partial(expiry.expire_forever, committer), backups.keep_forever]
    node.app.routes += transfer.routes(node.app, databases)
    project_backups.install(node, backups)

    def register() -> None:
        from firebrick.service import admin

        admin.register(admin.Admin(node.service, node.settings, folder, backups))
        node.app.bindings.add(rest.Binding(rpc.verb, f"/v1/{rpc.template}", rpc.path, rpc.body) for rpc in admin.RPCS)

    node.app.on_demand(register)
