"""What a trigger is, and how one is read from firebrick.toml."""

import itertools
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from firebrick.automation import tables
from firebrick.automation.patterns import Pattern
from firebrick.automation.tables import Scope
from firebrick.model.documents import Change
from firebrick.model.errors import InvalidArgument, SetupError
from firebrick.settings import Settings

if TYPE_CHECKING:
    from firebrick.automation.triggers.endpoint import Undelivered
    from firebrick.automation.triggers.events import Event

EVENT_TYPES = ("created", "updated", "deleted", "written")
EVENT_TYPE_PREFIX = "google.cloud.firestore.document.v1."
Format = Literal["auto", "protobuf", "json", "first-generation", "emulator-v1", "emulator-v2"]

TIMEOUT_SECONDS = 60.0  # as long as a Cloud Function may run by default
CONCURRENCY = 16

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True)
class Trigger:
    name: str
    scope: Scope
    documents: Pattern
    events: frozenset[str]
    url: str = field(repr=False)
    format: Format = "auto"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    timeout_seconds: float = TIMEOUT_SECONDS
    concurrency: int = CONCURRENCY
    with_auth_context: bool = False
    deliver: "Callable[[Trigger, str, Event], Awaitable[Undelivered | None]] | None" = None
    """In place of a URL, for a function that we run ourselves. It is also given the database's name."""
    other_projects: frozenset[str] = frozenset()  # in which the same function runs

    @property
    def is_registered(self) -> bool:
        """Whether the Firebase CLI registered it. Such a trigger lives as long as the process, and never retries."""
        return self.format.startswith("emulator")

    @property
    def public_url(self) -> str:
        return self.url and _without_secrets(self.url)

    def original_among(self, originals: Iterable[str]) -> str | None:
        """The first of a copy's originals that it applies to. It fires in the copy only if there is none."""
        scopes = [self.scope, *(Scope(project, self.scope.database) for project in self.other_projects)]
        return next((name for name in originals if any(scope.covers(name) for scope in scopes)), None)

    def events_for(self, change: Change) -> list[str]:
        """The types of the events that a change causes: none, its own, "written", or both."""
        if not self.documents.matches(change.path):
            return []
        own = "created" if change.old is None else "deleted" if change.new is None else "updated"
        return [event for event in (own, "written") if event in self.events]


class _TriggerTable(tables.Table, rename="kebab"):
    path: str
    url: str
    events: Annotated[list[str], msgspec.Meta(min_length=1)] = msgspec.field(default_factory=lambda: ["written"])
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] | None = None
    format: Literal["auto", "protobuf", "json", "first-generation"] = "auto"
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)] = TIMEOUT_SECONDS
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=256)] = CONCURRENCY

    def build(self) -> Trigger:
        _check_url(self.url)
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise InvalidArgument(
                    f"The header {name!r} must have a plain name, and one line of ASCII as its value."
                )
        documents, events = Pattern.parse(self.path), frozenset(map(parse_event_type, self.events))
        return Trigger(
            self.name or f"{documents.text} {'+'.join(sorted(events))} to {_without_secrets(self.url)}",
            self.scope,
            documents,
            events,
            self.url,
            self.format,
            {name.lower(): value.strip() for name, value in self.headers.items()},  # so that an event's own prevail
            self.timeout_seconds,
            self.concurrency,
        )


def parse(settings: Settings) -> list[Trigger]:
    triggers = tables.read(settings, "trigger", _TriggerTable, _TriggerTable.build)
    for one, other in itertools.combinations(triggers, 2):
        if one.name == other.name and one.scope.overlaps(other.scope):
            raise SetupError(f"{settings.config}: two triggers are called `{one.name}`; give each a `name` of its own")
    return triggers


def parse_event_type(text: str) -> str:
    """An event type, given by its last word or in full."""
    event = text.removeprefix(EVENT_TYPE_PREFIX)
    if event not in EVENT_TYPES:
        raise InvalidArgument(f"There is no event type {text!r}. Use {', '.join(EVENT_TYPES)}.")
    return event


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.split() == [url]
    except ValueError:
        valid = False
    if not valid:
        raise InvalidArgument("`url` must be a whole HTTP address, such as http://localhost:8081/.")


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
