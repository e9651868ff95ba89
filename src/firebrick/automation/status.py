"""What derived fields and triggers are doing, as the console and `firebrick model status` show it."""

import heapq
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from firebrick.automation.derived.agenda import Phase, Refresh, Refusal, Task
from firebrick.automation.derived.declarations import Copy, Declaration, Total
from firebrick.model import clock

if TYPE_CHECKING:
    from firebrick.automation.derived.deriver import Deriver
    from firebrick.automation.triggers.dispatcher import Dispatcher

REFUSALS_SHOWN = 20


class DeclarationStatus(Struct):
    kind: str
    description: str
    state: Literal["backfilling", "refused", "spreading", "behind", "current"]  # the first that applies
    backlog: int  # documents that are yet to be written, or whose dependants have not all been reached


class RefusedDocument(Struct):
    path: str
    reason: str
    since: str


class TriggerStatus(Struct):
    name: str
    path: str
    events: list[str]
    url: str  # without credentials or query
    backlog: int  # events not yet accepted
    set_aside: int  # those of them that wait in storage
    lag_seconds: float  # the age of the oldest of them
    delivered: int
    last_error: str | None  # until the backlog is gone
    next_retry: str | None
    lost_until: str | None  # if the backlog ever passed its cap
    only_in_original: str | None  # if this database is a copy in which it does not fire, the original's name
    is_removed: bool  # it is no longer declared, and is listed until its backlog is discarded
    is_failing: bool = False  # nothing has been delivered since `last_error`


class Status(Struct):
    declarations: list[DeclarationStatus]
    lag_seconds: float  # the age of the oldest change that has not had all its effects
    last_error: str | None
    triggers: list[TriggerStatus]
    refused: int = 0  # documents that cannot take their derived values
    refusals: list[RefusedDocument] = []  # the oldest of them
    locked: list[str] = []  # documents that derived fields, a TTL policy or a bulk delete wait for


def of(deriver: "Deriver | None", dispatchers: "list[Dispatcher]", locked: list[str]) -> Status:
    triggers = [
        _of_trigger(dispatcher) for dispatcher in dispatchers if dispatcher.backlog or not dispatcher.removed_at
    ]
    if deriver is None:
        return Status([], 0, None, triggers, locked=locked)
    backlog = deriver.backlog
    oldest = heapq.nsmallest(REFUSALS_SHOWN, backlog.refusals.values(), key=lambda refusal: refusal.time)
    backfilling_since = deriver.backfilling_since if deriver.is_backfilling else None
    times = [deriver.unfollowed_since, backfilling_since, *backlog.since.values(), *(each.time for each in oldest)]
    refused = f"{oldest[0].path} cannot be brought up to date: {oldest[0].reason}" if oldest else None
    return Status(
        [_of_declaration(deriver, declaration) for declaration in deriver.declarations.values()],
        _age(min(filter(None, times), default=None)),
        deriver.failure or refused or deriver.last_error,
        triggers,
        len(backlog.refusals),
        [RefusedDocument(each.path, each.reason, clock.rfc3339(each.time)) for each in oldest],
        sorted({*locked, *deriver.locked}),
    )


def _of_declaration(deriver: "Deriver", declaration: Declaration) -> DeclarationStatus:
    def concerns(task: Task) -> bool:
        if isinstance(task, Refresh | Refusal):
            return isinstance(declaration, Copy | Total) and declaration.holders.matches(task.path)
        return task.declaration_id == declaration.id

    backlog = deriver.backlog
    refusals, sweeps, writes = (
        sum(map(concerns, of.values())) for of in (backlog.refusals, backlog.sweeps, backlog.writes)
    )
    status = DeclarationStatus(declaration.kind, str(declaration), "current", refusals + sweeps + writes)
    if deriver.progress.builds[declaration.id].phase != Phase.CURRENT:
        status.state = "backfilling"
    elif refusals:
        status.state = "refused"
    elif sweeps:
        status.state = "spreading"
    elif writes or deriver.unfollowed_since:
        status.state = "behind"
    return status


def _of_trigger(dispatcher: "Dispatcher") -> TriggerStatus:
    trigger, endpoint, behind_since = dispatcher.trigger, dispatcher.endpoint, dispatcher.behind_since
    return TriggerStatus(
        trigger.name,
        trigger.documents.text,
        sorted(trigger.events),
        trigger.public_url,
        dispatcher.backlog,
        dispatcher.set_aside.count,
        _age(behind_since),
        endpoint.delivered,
        endpoint.last_error if behind_since else None,
        clock.rfc3339(endpoint.next_retry) if endpoint.next_retry and behind_since else None,
        clock.rfc3339(dispatcher.lost_until) if dispatcher.lost_until else None,
        dispatcher.original,
        bool(dispatcher.removed_at),
        bool(behind_since and endpoint.last_error and endpoint.is_failing),
    )


def _age(time: int | None) -> float:
    """In seconds, and never 0 for something that waits: commit times may be ahead of the clock."""
    return max(1, clock.now() - time) / clock.SECOND if time else 0
