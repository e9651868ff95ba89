"""Derived fields and triggers."""

from firebrick.app import Node
from firebrick.modeling.keeper import Keeper
from firebrick.server import modeling


def install(node: Node) -> Keeper:
    keeper = Keeper(node.settings, node.databases)
    node.app.routes += modeling.routes(node.app, node.service, keeper)
    if not node.settings.production:
        node.app.routes += modeling.emulator_routes(keeper, node.settings.functions_emulator)
    if keeper.declarations or keeper.triggers:
        node.notes["Model"] = f"declarations: {len(keeper.declarations)}, triggers: {len(keeper.triggers)}"
        _publish_gauges(node, keeper)
    return keeper


def _publish_gauges(node: Node, keeper: Keeper) -> None:
    node.calls.metrics.gauge(
        "derived_lag_seconds",
        "How far derived fields are behind the newest commit.",
        lambda: max((status.lag_seconds for status in keeper.local_statuses()), default=0),
    )
    node.calls.metrics.gauge(
        "trigger_backlog_events",
        "Events that triggers' endpoints have not yet accepted.",
        lambda: sum(trigger.backlog for status in keeper.local_statuses() for trigger in status.triggers),
    )
