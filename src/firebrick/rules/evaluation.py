"""What rules can see while they judge one operation: `request`, `resource` and the documents that they look up.

Evaluation never waits. When it needs a document that it does not have, it raises `Needed`; the caller reads the
document and starts again. That happens at most twenty times, and keeps `await` out of every closure.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from firebrick.model import paths
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.rules import limits
from firebrick.rules.partial import Constrained
from firebrick.rules.values import EvaluationError, Path, Time, Value, adopt, type_name

Method: TypeAlias = Literal["get", "list", "create", "update", "delete"]

ROOT_SEGMENTS = 3  # databases, its id, documents


class Exceeded(Exception):
    """Too many expressions were evaluated. Unlike an `EvaluationError`, this denies whatever else the rules say."""


class Needed(Exception):
    """Put this document in `Request.documents`, under this key, and evaluate again."""

    def __init__(self, path: str, after: bool) -> None:
        self.key = (path, after)


class Request:
    """What the operations of one request share."""

    __slots__ = ("at_hand", "auth", "debug", "documents", "named", "root", "time", "used_time")

    def __init__(
        self, root: str, auth: dict[str, Value] | None, time: int, debug: Callable[[Value], None] | None = None
    ) -> None:
        self.root = root  # "databases/{id}/documents/"
        self.auth = auth
        self.time = time
        self.debug = debug
        self.documents: dict[tuple[str, bool], Document | None] = {}
        self.at_hand: dict[str, Document | None] | None = None  # read already, by path, from the same snapshot
        self.used_time = False
        self.named: tuple[str, ...] = ()  # documents that a query names, and that were judged as they are stored

    @property
    def looked_up(self) -> set[str]:
        """The documents, besides those of a `get`, whose change could end the grant."""
        return {path for path, _ in self.documents}.union(self.named)


class Operation:
    """One thing to allow or deny, and the state of the evaluation that decides it."""

    def __init__(
        self,
        request: Request,
        method: Method,
        path: str,
        before: Document | Constrained | None,
        after: Document | None = None,
        query: dict[str, Value] | None = None,
        gap: int = 0,
    ) -> None:
        self.request = request
        self.method = method
        self.path = path  # for a query, with an empty segment wherever its documents differ
        self.before = before
        self.after = after
        self.query = query
        self.gap = gap  # for a collection group, where in `segments()` any number of further ones may come

        self.span = 0  # how many segments the recursive wildcard of the current `match` took
        self.frame: Sequence[Value] = ()
        self.budget = limits.EXPRESSIONS
        self.trail: list[int] = []
        self.blame: list[tuple[Any, EvaluationError | None]] = []
        self.decoded: dict[Any, Value] = {}
        self.fetched = 0  # documents read for this operation
        self.used_segments: dict[int, str] = {}  # of the path, by their position from its end
        self.used_fields: list[bytes] = []  # of the stored document
        self.singular = False  # it used something that `precedents` does not compare

    def segments(self) -> list[str]:
        return (self.request.root + self.path).split("/")

    @property
    def is_named(self) -> bool:
        """Whether it is for a clause that names one document, which has not been read yet."""
        return type(self.before) is Constrained and not self.path.endswith("/")

    def restart(self) -> None:
        self.budget = limits.EXPRESSIONS
        self.trail.clear()
        self.blame.clear()

    def resource(self) -> Value:
        self.singular = True
        return self._resource(self.before) if type(self.before) is Document else self.before

    def request_resource(self) -> Value:
        if self.method in ("get", "list"):
            raise EvaluationError("only a write has request.resource")
        return self.after and self._resource(self.after)

    def request_query(self) -> Value:
        if self.query is None:
            raise EvaluationError("only a query has request.query")
        return self.query

    def request_time(self) -> Time:
        self.request.used_time = self.singular = True
        return Time(self.request.time * 1000)

    def request_path(self) -> Value:
        return self.part_of_path(0, len(self.segments()), "request.path")

    def whole_request(self) -> Value:
        """`request` as a map, for rules that pass it around. Most name a member, which the compiler reads directly."""
        parts = {"auth": self.request.auth, "method": self.method, "path": self.request_path()}
        parts["time"] = self.request_time()
        if self.method == "list":
            return Constrained("request", dict, parts if self.query is None else {**parts, "query": self.query})
        return parts if self.method == "get" else {**parts, "resource": self.request_resource()}

    def part_of_path(self, start: int, end: int, label: str) -> Value:
        has_gap = self.gap and start <= self.gap <= end
        whole = self.segments()
        segments = whole[start : self.gap if has_gap else end]
        self.used_segments.update((at - len(whole), whole[at]) for at in range(max(start, ROOT_SEGMENTS), end))
        if has_gap or "" in segments:
            return Constrained(label, Path, {i: segment for i, segment in enumerate(segments) if segment})
        return Path(tuple(segments))

    def get(self, path: Value, after: bool) -> Value:
        document = self.look_up(path, after)
        return document and self._resource(document)

    def look_up(self, path: Value, after: bool) -> Document | None:
        request, self.singular = self.request, True
        key = (self._document_path(path), after)
        if key in request.documents:
            return request.documents[key]
        if key[0] not in (looked_up := {path for path, _ in request.documents}):
            if self.fetched >= limits.LOOKUPS_PER_DOCUMENT and self.method != "list":
                raise EvaluationError(f"rules may look up {limits.LOOKUPS_PER_DOCUMENT} documents for one operation")
            if len(looked_up) >= limits.LOOKUPS_PER_REQUEST:
                raise EvaluationError(f"rules may look up {limits.LOOKUPS_PER_REQUEST} documents for one request")
            self.fetched += 1
        if request.at_hand is None or key[0] not in request.at_hand:
            raise Needed(key[0], after)
        document = request.documents[key] = request.at_hand[key[0]]
        return document

    def _document_path(self, path: Value) -> str:
        if type(path) is not Path:
            raise EvaluationError(f"a look-up needs a path, not a {type_name(path)}")
        full, root = "/".join(path.segments), self.request.root
        if not full.startswith(root):
            raise EvaluationError(f"{excerpt(str(path))} does not start with /{root}")
        try:
            if full.count("/") >= len(path.segments):
                raise InvalidArgument(f"A segment of {excerpt(str(path))} holds a slash.")
            return paths.check_document_path(full[len(root) :])
        except InvalidArgument as error:
            raise EvaluationError(str(error).removesuffix(".")) from None

    def _resource(self, document: Document) -> Value:
        if document not in self.decoded:
            name = Path(tuple((self.request.root + document.path).split("/")))
            self.decoded[document] = {"data": adopt(document.fields), "id": name.segments[-1], "__name__": name}
        return self.decoded[document]
