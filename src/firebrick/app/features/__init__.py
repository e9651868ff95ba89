"""Every feature of a server. Each adds its endpoints, its duties and its background work to the node."""

from firebrick.app import Node
from firebrick.app.features import (
    admin,
    auth,
    automation,
    cluster,
    console,
    databases,
    deploys,
    emulator,
    export_calls,
    exports,
    indexes,
    insight,
    monitoring,
    pipelines,
    realtime,
    rules,
    search,
    sign_in,
    storage,
    tls,
    workers,
)


def install(node: Node) -> None:
    """Duties and hooks run in the order in which they are added here."""
    admin.install(node)
    verifier = auth.install(node)
    automation.install(node)
    cluster.install(node)
    hubs = realtime.install(node)
    emulator.install(node)
    rules.install(node)
    insight.install(node, hubs)
    console.install(node)
    databases.install(node)
    deploys.install(node)
    export_calls.install(node)
    exports.install(node)
    sign_in.install(node, verifier)
    if node.settings.function_folders:
        from firebrick.app.features import functions  # its imports are slow

        functions.install(node)
    indexes.install(node)
    readiness = storage.install(node)
    monitoring.install(node, readiness)
    pipelines.install(node)
    search.install(node)
    tls.install(node)
    workers.install(node)
