"""What derived fields and triggers would do after a change, for the life of a write.

The first step is worked out from the documents. What that step sets off in turn depends on documents that have not been
read, so it is worked out from the declarations' patterns, and is only said to be possible.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from firebrick.automation.derived.declarations import Cascade, Copy, Count, Declaration, Place, Total
from firebrick.automation.identical import identical
from firebrick.automation.patterns import Pattern
from firebrick.automation.status import TriggerStatus
from firebrick.model.documents import Change, Document
from firebrick.model.paths import FieldPath, format_field
from firebrick.model.values import ABSENT


class Consequence(Struct, frozen=True):
    kind: str  # a declaration's, or "trigger"
    effect: str
    indirect: bool  # another consequence may cause it


class _Step(NamedTuple):
    declaration: Declaration
    documents: Pattern  # those that it writes or deletes
    effect: str


def of(change: Change, declarations: Sequence[Declaration], triggers: Sequence[TriggerStatus]) -> list[Consequence]:
    steps = [step for declaration in declarations for step in _direct(declaration, change)]
    event = "created" if change.old is None else "deleted" if change.new is None else "updated"
    found = [Consequence(step.declaration.kind, step.effect, False) for step in steps]
    found += _events(triggers, Pattern.exactly(change.path), event, indirect=False)
    reached: set[Declaration] = set()
    for step in steps:  # which grows meanwhile
        for declaration in declarations:
            if declaration not in reached and _is_set_off(declaration, step):
                reached.add(declaration)
                steps.append(further := _in_general(declaration))
                found.append(Consequence(declaration.kind, further.effect, True))
        event = "deleted" if isinstance(step.declaration, Cascade) else "updated"
        found += _events(triggers, step.documents, event, indirect=True)
    return list(dict.fromkeys(found))


def _direct(declaration: Declaration, change: Change) -> Iterator[_Step]:
    pointer = declaration.pointer
    if isinstance(declaration, Total) and pointer.origin.matches(change.path):
        left, joined = (pointer.follow(each) if each else None for each in (change.old, change.new))
        if left != joined or _differs(change, declaration.inputs):
            field = format_field(declaration.field)
            for holder in filter(None, dict.fromkeys((left, joined))):
                how = "adds 1 to" if holder == joined else "takes 1 from"
                effect = f"{how if isinstance(declaration, Count) else 'updates'} {field} of {holder}"
                yield _Step(declaration, Pattern.exactly(holder), effect)
    elif pointer.target.matches(change.path) and (
        (isinstance(declaration, Copy) and _differs(change, declaration.fields.values()))
        or (isinstance(declaration, Cascade) and change.new is None)
    ):
        step = _in_general(declaration)
        yield step._replace(effect=f"{step.effect} for {change.path}")


def _in_general(declaration: Declaration) -> _Step:
    if isinstance(declaration, Copy | Total):
        fields = ", ".join(map(format_field, declaration.written))
        return _Step(declaration, declaration.holders, f"updates {fields} of {declaration.holders.text}")
    return _Step(declaration, declaration.pointer.origin, f"deletes {declaration.pointer.origin.text}")


def _is_set_off(declaration: Declaration, step: _Step) -> bool:
    if isinstance(step.declaration, Copy | Total):
        written = [Place(step.documents, field) for field in step.declaration.written]
        inputs = [place for places in declaration.dependencies().values() for place in places]
        return any(one.overlaps(other) for one in written for other in inputs)
    pointer = declaration.pointer
    return step.documents.overlaps(pointer.origin if isinstance(declaration, Total) else pointer.target)


def _events(triggers: Iterable[TriggerStatus], documents: Pattern, own: str, indirect: bool) -> Iterator[Consequence]:
    for trigger in triggers:
        if not (trigger.is_removed or trigger.only_in_original) and Pattern.parse(trigger.path).overlaps(documents):
            for event in (own, "written"):
                if event in trigger.events:
                    yield Consequence("trigger", f'sends "{event}" for {documents.text} to {trigger.url}', indirect)


def _differs(change: Change, fields: Iterable[FieldPath]) -> bool:
    def value(document: Document | None, field: FieldPath) -> object:
        return document.get(field) if document else ABSENT

    return not all(identical(value(change.old, field), value(change.new, field)) for field in fields)
