"""Derived fields and triggers."""

from firebrick.app import Node
from firebrick.automation.supervisor import Supervisor
from firebrick.server import automation


def install(node: Node) -> None:
    supervisor = node.supervisor
    node.app.routes += automation.routes(node.app, node.service, supervisor)
    if not node.settings.production:
        node.app.routes += automation.emulator_routes(supervisor, node.settings.functions_emulator)
    if supervisor.declarations or supervisor.triggers:
        node.notes["Model"] = f"declarations: {len(supervisor.declarations)}, triggers: {len(supervisor.triggers)}"
    if supervisor.declarations or supervisor.triggers or node.settings.function_folders:
        _publish_gauges(node, supervisor)


def _publish_gauges(node: Node, supervisor: Supervisor) -> None:
    node.calls.metrics.gauge(
        "derived_lag_seconds",
        "The age of the oldest change that derived fields do not yet reflect.",
        lambda: max((status.lag_seconds for status in supervisor.local_statuses()), default=0),
    )
    node.calls.metrics.gauge(
        "derived_refused_documents",
        "Documents that cannot take their derived values.",
        lambda: sum(status.refused for status in supervisor.local_statuses()),
    )
    node.calls.metrics.gauge(
        "trigger_set_aside_events",
        "Events that wait in storage, because they or earlier ones of their document were not accepted.",
        lambda: sum(trigger.set_aside for status in supervisor.local_statuses() for trigger in status.triggers),
    )
    node.calls.metrics.gauge(
        "trigger_backlog_events",
        "Events that triggers' endpoints have not yet accepted.",
        lambda: sum(trigger.backlog for status in supervisor.local_statuses() for trigger in status.triggers),
    )
