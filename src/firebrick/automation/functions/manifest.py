"""What a codebase holds, according to its SDK."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from firebrick.automation.functions import parameters
from firebrick.automation.patterns import Pattern
from firebrick.automation.triggers.definitions import EVENT_TYPE_PREFIX, TIMEOUT_SECONDS, parse_event_type
from firebrick.automation.triggers.events import AUTH_CONTEXT_SUFFIX, FIRST_GENERATION_TYPES
from firebrick.model import paths
from firebrick.model.errors import InvalidArgument
from firebrick.model.timetables import Timetable

_FIRST_GENERATION_EVENTS = {name: event for event, name in FIRST_GENERATION_TYPES.items()}
_OTHER_KINDS = {
    "httpsTrigger": "HTTPS",
    "callableTrigger": "callable",
    "taskQueueTrigger": "task queue",
    "blockingTrigger": "blocking",
}


@dataclass(frozen=True)
class Function:
    name: str
    entry: str
    is_first_generation: bool
    timeout_seconds: float


@dataclass(frozen=True)
class OnDocument(Function):
    database: str
    documents: Pattern
    event: str
    with_auth_context: bool = False


@dataclass(frozen=True)
class OnSchedule(Function):
    timetable: Timetable
    retries: int
    first_pause_seconds: float
    longest_pause_seconds: float


@dataclass
class Manifest:
    triggers: dict[str, OnDocument] = field(default_factory=dict)  # all three by name
    schedules: dict[str, OnSchedule] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)  # with why


def parse(content: Any, variables: Mapping[str, str]) -> Manifest:
    manifest = Manifest()
    for name, endpoint in (content.get("endpoints") or {}).items():
        try:
            function = _function(name, endpoint, lambda value: parameters.resolve(value, variables))
        except (InvalidArgument, ValueError) as error:
            manifest.not_run[name] = str(error)
        else:
            if isinstance(function, OnDocument):
                manifest.triggers[name] = function
            else:
                manifest.schedules[name] = function
    return manifest


def _function(name: str, endpoint: dict[str, Any], text: Callable[[Any], str]) -> OnDocument | OnSchedule:
    """Raises InvalidArgument with why it is not run."""
    if text(endpoint.get("omit")) == "true":
        raise InvalidArgument("omitted")
    if kind := next((kind for key, kind in _OTHER_KINDS.items() if key in endpoint), None):
        raise InvalidArgument(kind)
    is_first = endpoint.get("platform") == "gcfv1"
    common = name, endpoint["entryPoint"], is_first, float(text(endpoint.get("timeoutSeconds")) or TIMEOUT_SECONDS)

    if schedule := endpoint.get("scheduleTrigger"):
        zone = text(schedule.get("timeZone")) or ("America/Los_Angeles" if is_first else "UTC")
        retry = {key: text(value).removesuffix("s") for key, value in (schedule.get("retryConfig") or {}).items()}
        first, longest = (
            retry.get(f"{end}BackoffSeconds") or retry.get(f"{end}BackoffDuration") for end in ("min", "max")
        )
        timetable = Timetable.parse(text(schedule.get("schedule")), zone)
        return OnSchedule(
            *common, timetable, int(retry.get("retryCount") or 0), float(first or 5), float(longest or 3600)
        )

    trigger = endpoint.get("eventTrigger") or {}
    kind, filters = str(trigger.get("eventType", "an unknown kind")), trigger.get("eventFilters") or {}
    if kind in _FIRST_GENERATION_EVENTS:
        database_name, path = paths.split_name(text(filters.get("resource")))
        database = paths.parse_database(database_name)[1]
        return OnDocument(*common, database, Pattern.parse(path), _FIRST_GENERATION_EVENTS[kind])
    if not kind.startswith(EVENT_TYPE_PREFIX):
        raise InvalidArgument(kind)
    pattern = text((trigger.get("eventFilterPathPatterns") or {}).get("document"))
    documents = Pattern.parse(pattern) if pattern else Pattern.exactly(text(filters.get("document")).strip("/"))
    database = text(filters.get("database")) or paths.DEFAULT_DATABASE
    event = parse_event_type(kind.removesuffix(AUTH_CONTEXT_SUFFIX))
    return OnDocument(*common, database, documents, event, kind.endswith(AUTH_CONTEXT_SUFFIX))
