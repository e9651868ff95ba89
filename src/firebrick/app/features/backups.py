"""The `[backup]` table, the endpoints of `firebrick backups`, and the metrics of every schedule."""

import functools

from firebrick.admin import backup_health
from firebrick.admin.backups import Backups
from firebrick.admin.project_backups import ProjectBackups
from firebrick.app import Node
from firebrick.database import admin_record, jobs
from firebrick.model import clock, paths
from firebrick.server import backups as endpoints


def install(node: Node, of_databases: Backups) -> None:
    databases = node.databases
    backups = ProjectBackups(node.settings, databases, of_databases.folder)
    node.app.routes += endpoints.Endpoints(node.app, node.service, backups, of_databases).routes
    node.app.routes.append(endpoints.rewind_route(node.app, node.service))
    _publish_health(node)

    async def open_default(project: str) -> None:
        await databases.open(paths.database_name(project))

    async def start() -> None:
        """A wrong target should show now, not after the project is first used."""
        for project in node.settings.projects:
            node.spawn(jobs.until_done(project, functools.partial(open_default, project)))

    if plan := backups.plan:
        databases.duties.jobs.append(backups.keep_forever)
        node.on_start.append(start)
        node.notes["Backups"] = f"to {backups.target} at '{plan.schedule}' {plan.time_zone}"


def _publish_health(node: Node) -> None:
    known: dict[str, backup_health.Health] = {}

    def is_scheduled(resource: str) -> bool:
        if database := node.databases.opened.get(resource):
            return bool(admin_record.read(database.config).schedules)
        return bool(node.settings.backup) and resource in (
            name.partition("/databases/")[0] for name in node.databases.opened
        )

    async def refresh() -> None:
        nonlocal known
        every = await backup_health.every(node.databases.system)
        known = {resource: health for resource, health in every.items() if is_scheduled(resource)}

    def ages() -> dict[str, float]:
        now = clock.now()
        return {name: (now - (each.succeeded_at or each.first_tried_at)) / clock.SECOND for name, each in known.items()}

    metrics = node.calls.metrics
    metrics.before_page.append(refresh)
    metrics.gauges("backup_age_seconds", "Since the last good scheduled backup began.", "resource", ages)
    metrics.gauges(
        "backup_failures",
        "Scheduled backups that have failed since then.",
        "resource",
        lambda: {name: each.failures for name, each in known.items()},
    )
