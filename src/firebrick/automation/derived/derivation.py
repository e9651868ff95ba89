"""What the derived fields of a document should hold, and putting that into a draft."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from firebrick.automation.derived import dependencies, ledger
from firebrick.automation.derived.declarations import Cascade, Copy, Declaration, Mirror, Total
from firebrick.automation.identical import identical
from firebrick.automation.patterns import Pattern, any_of
from firebrick.database.draft import Draft
from firebrick.database.pacing import Pacer
from firebrick.database.staged import Staged
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.paths import FieldPath, format_field
from firebrick.model.values import ABSENT, Value

Values: TypeAlias = dict[FieldPath, Value]


def copied_values(copy: Copy, source: Document | None) -> Values:
    return {field: source.get(original) if source else ABSENT for field, original in copy.fields.items()}


class Derivation:
    def __init__(self, declarations: Collection[Declaration]) -> None:
        self._by_holders: dict[Pattern, list[Copy | Total]] = {}
        for declaration in declarations:
            if isinstance(declaration, Copy | Total):
                self._by_holders.setdefault(declaration.holders, []).append(declaration)
        self.holds = any_of(self._by_holders)
        """Whether the document at a path has derived fields."""
        linking = [each.pointer.origin for each in declarations if isinstance(each, Cascade | Mirror)]
        self._links = any_of(linking)
        self.may_have_owner = any_of(each.pointer.origin for each in declarations if isinstance(each, Cascade))
        """Whether a cascade may delete the document at a path."""
        self.is_mirrored_from = any_of(each.pointer.origin for each in declarations if isinstance(each, Mirror))
        self.ids = "".join(sorted(each.id for each in declarations)).encode()
        self._has_chains = bool(dependencies.downstream(declarations))

    def _held_by(self, path: str) -> list[Copy | Total]:
        return [each for holders, group in self._by_holders.items() if holders.matches(path) for each in group]

    def fields_of(self, path: str) -> list[FieldPath]:
        return [field for each in self._held_by(path) for field in each.written]

    def concerns(self, staged: Staged) -> bool:
        """Whether a write may have to be filled in, or to wait for a cascade or a mirror."""
        path, old, new = staged.path, staged.old, staged.new
        if self._links(path):
            return True
        if new is None or not self.holds(path):
            return False
        return old is None or not all(
            _keeps_stored(each, old, new) and all(identical(old.get(field), new.get(field)) for field in each.written)
            for each in self._held_by(path)
        )

    async def amend(self, draft: Draft) -> None:
        """Replace what a client has staged for derived fields.

        A document that exists keeps its stored values, even if newer ones are on their way, unless it now points
        elsewhere. So an ordinary update reads nothing more, and rules see no change that the client did not make.
        """
        written = [path for path, staged in draft.staged.items() if staged.new is not staged.old and self.holds(path)]
        if written:
            await self._correct(draft, written, keep_stored=True)

    async def refresh(self, draft: Draft, paths: Sequence[str]) -> None:
        """Bring documents up to date. Those that do not exist stay so."""
        await draft.stage(paths)
        await self._correct(draft, paths, keep_stored=False)

    async def refresh_in_part(self, draft: Draft, path: str) -> None:
        """Give a document that was left out of a draft as much as it can take.

        One field that does not fit then holds up no other. A mirrored array that cannot grow still loses the ids that
        have left, since rules may rest on it.
        """
        stored, failure = draft.staged[path].old, draft.failures[path]
        assert stored
        wanted = (await self._corrections(draft, [stored], keep_stored=False)).get(path, {})
        trials = list(wanted.items()) if len(wanted) > 1 else []
        for field in self._mirrored(path):
            before, after = stored.get(field), wanted.get(field)
            if type(before) is list and type(after) is list:
                trials.insert(0, (field, sorted(set(after).intersection(filter(_is_text, before)))))
        accepted: Values = {}
        for field, value in trials:
            if await _try_update(draft, path, accepted | {field: value}):
                accepted[field] = value
        if accepted:
            await _try_update(draft, path, accepted)
        draft.failures[path] = failure

    def overflow_of(self, document: Document) -> str | None:
        """What an up-to-date document lacks, if a mirrored array has grown too long to be kept."""
        absent = (format_field(field) for field in self._mirrored(document.path) if document.get(field) is ABSENT)
        return next((f"{field} is left out, because it has too many ids." for field in absent), None)

    def _mirrored(self, path: str) -> list[FieldPath]:
        return [each.field for each in self._held_by(path) if isinstance(each, Mirror)]

    async def find_stale(self, draft: Draft, documents: Iterable[Document]) -> list[str]:
        """The paths of those documents whose derived fields are not up to date."""
        return list(await self._corrections(draft, documents, keep_stored=False))

    async def _correct(self, draft: Draft, paths: Sequence[str], keep_stored: bool) -> None:
        pacer = Pacer()
        while paths:
            documents = [new for path in paths if (new := draft.staged[path].new) and path not in draft.failures]
            corrections, failed = await self._corrections(draft, documents, keep_stored), len(draft.failures)
            for path, values in corrections.items():
                try:
                    await draft.update(path, values)
                except InvalidArgument as error:
                    draft.leave_out(path, error)
                if pacer.due():
                    await pacer.rest()
            if corrections and not draft.atomic:
                await draft.sift()
            # A document that was corrected or left out may be another's source. This ends, because cycles were refused.
            if not (corrections and self._has_chains) and len(draft.failures) == failed:
                return

    async def _corrections(self, draft: Draft, documents: Iterable[Document], keep_stored: bool) -> dict[str, Values]:
        corrections: dict[str, Values] = {}

        def require(document: Document, values: Values) -> None:
            for field, value in values.items():
                if not identical(document.get(field), value):
                    corrections.setdefault(document.path, {})[field] = value

        copies: dict[tuple[Copy, str | None], list[Document]] = {}
        totals: dict[bytes, tuple[Total, Document]] = {}
        pacer = Pacer()
        for document in documents:
            stored = draft.staged[document.path].old if keep_stored else None
            for each in self._held_by(document.path):
                if stored and _keeps_stored(each, stored, document):
                    require(document, {field: stored.get(field) for field in each.written})
                elif isinstance(each, Copy):
                    copies.setdefault((each, each.pointer.follow(document)), []).append(document)
                else:
                    totals[ledger.total_name(each, document.path)] = each, document
            if pacer.due():
                await pacer.rest()

        # One round trip to the engine brings everything, and the look-ups below then find it in the draft.
        rows = await ledger.ROWS.read(draft, list(totals), also=[source for _, source in copies if source])
        for (total, document), row in zip(totals.values(), rows, strict=True):
            require(document, {total.field: ledger.total_value(total, row)})
        for (copy, source), holders in copies.items():
            values = copied_values(copy, await draft.get_after(source) if source else None)
            for document in holders:
                require(document, values)
            if pacer.due():
                await pacer.rest()
        return corrections


def _keeps_stored(declaration: Copy | Total, old: Document, new: Document) -> bool:
    """Whether a write leaves a declaration's fields as they are stored. A copy must not have been pointed elsewhere."""
    pointer = declaration.pointer
    if isinstance(declaration, Total) or all(identical(old.get(field), new.get(field)) for field in pointer.fields):
        return True
    return pointer.follow(old) == pointer.follow(new)


def _is_text(value: Value) -> bool:
    return type(value) is str


async def _try_update(draft: Draft, path: str, values: Values) -> bool:
    """Stage these values and no others, or leave the document out."""
    draft.failures.pop(path, None)
    draft.staged[path].new = draft.staged[path].old
    try:
        await draft.update(path, values)
    except InvalidArgument as error:
        draft.leave_out(path, error)
    await draft.sift()
    return path not in draft.failures
