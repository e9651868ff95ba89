"""One codebase in one project: keeping a runtime alive for it, and calling its functions.

A new runtime takes over only once it has loaded, and the old one then finishes its calls. So a mistake in the code
leaves the previous code running, and a reload fails no call.
"""

import asyncio
import base64
import contextlib
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from time import monotonic
from typing import Any

from firebrick.automation.functions import launching, manifest, parameters
from firebrick.automation.functions.launching import Access
from firebrick.automation.functions.manifest import Function, Manifest, OnSchedule
from firebrick.automation.functions.runtime import Died, Runtime, Style
from firebrick.automation.patterns import Pattern
from firebrick.automation.tables import Scope
from firebrick.automation.triggers import events
from firebrick.automation.triggers.definitions import Trigger
from firebrick.automation.triggers.endpoint import Undelivered
from firebrick.automation.triggers.events import Event
from firebrick.database.jobs import cancel_all
from firebrick.model import authors, clock, paths
from firebrick.model.errors import SetupError

_PATIENCE_SECONDS = 5  # of an event, for a runtime that is starting
_FIRST_PAUSE_SECONDS = 0.1  # before a restart; it doubles until a runtime has lasted
_LASTING_SECONDS = 10
_PAUSE_SECONDS_MAX = 30
_REASON_CHARACTERS = 300

logger = logging.getLogger("firebrick.functions")


class Codebase:
    def __init__(self, name: str, folder: Path, project: str, projects: Collection[str], production: bool) -> None:
        """It runs in all of `projects`, each time by another of these."""
        self.name = name
        self.folder = folder
        self.project = project
        self.manifest: Manifest | None = None  # of the last code that loaded
        self.on_load: Callable[[], None] = lambda: None
        self.problem = "the code is loading"  # why there is no runtime
        self._label = name if len(projects) == 1 else f"{name} of {project}"
        self._other_projects = frozenset(projects) - {project}
        self._production = production
        self._runtime: Runtime | None = None
        self._is_stopping = False
        self._ready = asyncio.Event()
        self._loading = asyncio.Lock()
        self._defaults: dict[str, str] = {}
        self._retiring: set[asyncio.Task[None]] = set()

    @property
    def is_running(self) -> bool:
        return bool(self._runtime and self._runtime.is_alive) and not self._is_stopping

    def is_also_run_in(self, database_names: Collection[str]) -> bool:
        return any(paths.parse_database(name)[0] in self._other_projects for name in database_names)

    # Its triggers

    @property
    def triggers(self) -> list[Trigger] | None:
        """None until the code has loaded."""
        if self.manifest is None:
            return None
        return [
            self.trigger(f"{self.name}/{each.name}", Scope(self.project, each.database), each.documents, [each.event])
            for each in self.manifest.triggers.values()
        ]

    def trigger(self, name: str, scope: Scope, documents: Pattern, kinds: Collection[str]) -> Trigger:
        others = self._other_projects
        return Trigger(name, scope, documents, frozenset(kinds), "", deliver=self._deliver, other_projects=others)

    async def _deliver(self, trigger: Trigger, database_name: str, event: Event) -> Undelivered | None:
        if not self.is_running:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.until_running(), _PATIENCE_SECONDS)
        name = trigger.name.removeprefix(f"{self.name}/")
        if not (self.is_running and self.manifest and (function := self.manifest.triggers.get(name))):
            reason = "the code no longer has this function" if self.is_running else self.problem
            return Undelivered(_shorten(reason), is_outage=True, is_unreachable=True)
        if function.is_first_generation:
            return await self._call(function, "background", events.first_generation(event, database_name))
        attributes = events.attributes_of(event, database_name) | {"datacontenttype": "application/protobuf"}
        if function.with_auth_context:
            kind, identity = authors.parse(event.author)
            attributes |= {"type": attributes["type"] + events.AUTH_CONTEXT_SUFFIX, "authtype": kind}
            attributes |= {"authid": identity} if identity else {}
        data = base64.b64encode(events.as_protobuf(event.change)).decode()
        return await self._call(function, "cloudEvent", {"attributes": attributes, "data": data})

    async def run_scheduled(self, function: OnSchedule, due: int) -> Undelivered | None:
        await self.until_running()
        job, time = f"firebase-schedule-{function.name}-{events.LOCATION}", f"{clock.rfc3339(due)[:19]}Z"
        if not function.is_first_generation:
            headers = {"x-cloudscheduler-jobname": job, "x-cloudscheduler-scheduletime": time}
            return await self._call(function, "request", {"headers": headers})
        context = {
            "eventId": events.event_id(paths.document_name(self.project, job), due, "scheduled"),
            "timestamp": time,
            "eventType": "google.pubsub.topic.publish",
            "resource": {"service": "pubsub.googleapis.com", "name": f"projects/{self.project}/topics/{job}"},
        }
        return await self._call(function, "background", {"data": {}, "context": context})

    async def _call(self, function: Function, style: Style, payload: Any) -> Undelivered | None:
        assert self._runtime
        try:
            answer = await self._runtime.call(function.entry, style, payload, function.timeout_seconds)
        except TimeoutError:
            return Undelivered(f"no answer within {function.timeout_seconds:g} s", is_outage=False)
        except Died:
            return Undelivered("its process ended", is_outage=True)
        if answer.error is None:
            return None
        self.log(logging.ERROR, "%s failed: %s", function.name, (answer.trace or answer.error).strip())
        return Undelivered(_shorten(answer.error), is_outage=False)

    # Its runtime

    async def until_running(self) -> None:
        while not self.is_running:
            self._ready.clear()
            await self._ready.wait()

    async def supervise(self, access: Access, tried: asyncio.Event) -> None:
        """Start a runtime, and another whenever it is unfit. Sets `tried` after the first attempt."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                await self.load(access, only_if_unfit=True)
            except SetupError as error:
                if self.problem != str(error):
                    self.log(logging.ERROR, "cannot load the code: %s", error)
                self.problem = str(error)
            tried.set()
            began = monotonic()
            while (runtime := self._runtime) and not runtime.unfit.is_set():
                await runtime.unfit.wait()
            if runtime and not runtime.is_alive:
                self._runtime = None
                self.log(
                    logging.ERROR, "its process ended with the code %s, and is started again", await runtime.stop()
                )
            pause = (
                _FIRST_PAUSE_SECONDS if monotonic() - began > _LASTING_SECONDS else min(2 * pause, _PAUSE_SECONDS_MAX)
            )
            await asyncio.sleep(pause)

    async def load(self, access: Access, only_if_unfit: bool = False) -> None:
        """Go over to the code as it is now. Raises SetupError."""
        async with self._loading:
            if only_if_unfit and self._runtime and not self._runtime.unfit.is_set():
                return
            runtime, found = await self._launch(access)
            old, self._runtime, self.problem = self._runtime, runtime, "its process ended"
            if old:
                old.unfit.set()
                self._retiring.add(task := asyncio.create_task(_retire(old)))
                task.add_done_callback(self._retiring.remove)
            if found != self.manifest:
                self.manifest = found
                self._announce(found)
                self.on_load()
            self._ready.set()

    async def _launch(self, access: Access) -> tuple[Runtime, Manifest]:
        """Only the manifest tells the defaults of parameters, so new ones take a second start."""
        command, given = launching.prepare(self.folder, self.project, self._production, access)
        for is_last in (False, True):
            runtime, variables = Runtime(self._label), self._defaults | given
            try:
                content = await runtime.start(command, self.folder, variables)
                self._defaults = parameters.defaults(content, given)
                if is_last or variables == self._defaults | given:
                    return runtime, manifest.parse(content, variables)
            except BaseException:
                await runtime.stop()
                raise
            await runtime.stop()
        raise AssertionError

    def _announce(self, found: Manifest) -> None:
        if names := [*found.triggers, *found.schedules]:
            self.log(logging.INFO, "running %s", ", ".join(names))
        if found.not_run:
            self.log(
                logging.WARNING, "not run: %s", ", ".join(f"{name} ({why})" for name, why in found.not_run.items())
            )

    async def wind_down(self) -> None:
        """Start no more calls, and wait for those in progress."""
        self._is_stopping, self.problem = True, "the server is stopping"
        if self._runtime:
            await self._runtime.finish_calls()
        if self._retiring:
            await asyncio.wait(self._retiring)

    async def close(self) -> None:
        await cancel_all(self._retiring)
        if self._runtime:
            await self._runtime.stop()

    def log(self, level: int, message: str, *values: object) -> None:
        logger.log(level, f"[%s] {message}", self._label, *values, extra={"fields": {"codebase": self._label}})


async def _retire(runtime: Runtime) -> None:
    try:
        await runtime.finish_calls()
    finally:
        await runtime.stop()


def _shorten(reason: str) -> str:
    return " ".join(reason[:_REASON_CHARACTERS].split())
