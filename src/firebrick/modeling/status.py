"""What derived fields and triggers are doing, as the console and `firebrick model status` show it."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from firebrick.model import clock
from firebrick.modeling.derived.agenda import Phase

if TYPE_CHECKING:
    from firebrick.modeling.derived.deriver import Deriver
    from firebrick.modeling.triggers.dispatcher import Dispatcher


class DeclarationStatus(Struct):
    kind: str
    description: str
    state: Literal["backfilling", "spreading", "current"]
    backlog: int  # changed or deleted documents whose dependants have not all been reached


class TriggerStatus(Struct):
    name: str
    path: str
    events: list[str]
    url: str  # without credentials or query
    backlog: int  # events not yet accepted
    lag_seconds: float  # the age of the oldest of them
    delivered: int
    last_error: str | None  # until the backlog is gone
    next_retry: str | None
    lost_until: str | None  # if the backlog ever passed its cap


class Status(Struct):
    declarations: list[DeclarationStatus]
    lag_seconds: float  # how far derived fields are behind the newest commit
    last_error: str | None
    triggers: list[TriggerStatus]


def of(deriver: "Deriver | None", dispatchers: "list[Dispatcher]") -> Status:
    triggers = [_of_trigger(dispatcher) for dispatcher in dispatchers]
    if deriver is None:
        return Status([], 0, None, triggers)
    declarations = []

    for key, declaration in deriver.declarations.items():
        backlog = sum(sweep.declaration_id == key for sweep in deriver.sweeps.values())
        status = DeclarationStatus(declaration.kind, str(declaration), "spreading" if backlog else "current", backlog)
        if deriver.progress.builds[key].phase != Phase.CURRENT:
            status.state = "backfilling"
        declarations.append(status)
    return Status(declarations, deriver.lag / clock.SECOND, deriver.last_error, triggers)


def _of_trigger(dispatcher: "Dispatcher") -> TriggerStatus:
    trigger, oldest = dispatcher.trigger, dispatcher.oldest_event_time
    return TriggerStatus(
        trigger.name,
        trigger.documents.text,
        sorted(trigger.events),
        trigger.public_url,
        dispatcher.backlog,
        max(0, clock.now() - oldest) / clock.SECOND if oldest else 0,
        dispatcher.delivered,
        dispatcher.last_error,
        clock.rfc3339(dispatcher.next_retry) if dispatcher.next_retry else None,
        clock.rfc3339(dispatcher.lost_until) if dispatcher.lost_until else None,
    )
