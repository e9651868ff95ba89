"""What operators and their tools ask of a server: health, metrics, and which databases it has."""

import asyncio
import contextlib
import shutil
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from firebrick.app import Node, watching
from firebrick.database.readiness import Readiness
from firebrick.model.errors import PermissionDenied, Unavailable
from firebrick.server.health import Health

_FETCH_SECONDS = 1  # a scrape matters most when storage is in trouble, so it goes on with what was last known


def install(node: Node, readiness: Readiness) -> None:
    calls = node.calls

    async def problem() -> str | None:
        return "stopping" if calls.draining else await readiness.problem()

    async def metrics(request: Request) -> Response:
        if node.settings.production:
            caller = await node.app.authenticate(request)
            if not (caller.admin or caller.key):
                raise PermissionDenied("This needs a key, or a token from `firebrick keys create --metrics`.")
        for fetch in calls.metrics.before_page:
            with contextlib.suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(fetch(), _FETCH_SECONDS)
        return Response(node.metrics_page(), media_type="text/plain; version=0.0.4")

    async def databases(request: Request) -> Response:
        project = (await node.app.admin(request)).project
        names = await node.databases.names()
        return JSONResponse({"databases": [name for name in names if project in (None, name.split("/")[1])]})

    health = Health(problem)
    node.service.methods.update({method.path: method for method in health.methods})
    node.app.routes += [*health.routes, Route("/metrics", metrics), Route("/firebrick/v1/databases", databases)]

    gauge = calls.metrics.gauge
    gauge("running_calls", "Calls in progress, without streams.", lambda: len(calls.running))
    gauge("open_streams", "Open Listen and Write streams.", lambda: len(calls.streams))
    gauge("listeners", "Listeners, over all streams.", lambda: calls.ledger.listeners.held)
    gauge("buffered_request_bytes", "Size of the large requests in progress.", lambda: calls.ledger.buffered.held)
    gauge("charged_memory_bytes", "Memory that is charged to callers.", lambda: calls.ledger.memory.held)
    gauge("waiting_callers", "Callers with work that waits for a turn.", lambda: len(calls.ledger.turns.waiting))
    gauge("open_databases", "Databases that this server has open.", lambda: len(node.databases.opened))
    calls.metrics.gauges("reload_failed", "1 while a changed file is being refused.", "file", watching.refused.copy)
    _publish_free_space(node)


def _publish_free_space(node: Node) -> None:
    settings, free = node.settings, dict[str, float]()
    folders = {"data": settings.folder, "backups": settings.backup_target}

    def measure() -> None:
        for name, folder in folders.items():
            if isinstance(folder, Path):
                with contextlib.suppress(OSError):
                    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
                    free[name] = shutil.disk_usage(existing).free

    node.calls.metrics.before_page.append(lambda: asyncio.to_thread(measure))  # a network share may hang
    node.calls.metrics.gauges("disk_free_bytes", "Free space for the data or the backups.", "folder", free.copy)
