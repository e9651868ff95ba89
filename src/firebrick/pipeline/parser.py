"""From the `Value` messages of a request to expressions. `stages` builds on this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import monotonic

from firebrick.database.config import Index
from firebrick.model import admission, limits, paths
from firebrick.model.errors import InvalidArgument, excerpt
from firebrick.model.paths import FieldPath
from firebrick.model.protos import Message
from firebrick.model.values import Reference, Timestamp, Value
from firebrick.pipeline import bounds, planner
from firebrick.pipeline.accumulators import ACCUMULATORS
from firebrick.pipeline.expressions import Call, Constant, CurrentDocument, EachElement, Expression, Field, Variable
from firebrick.pipeline.functions import FUNCTIONS, Function
from firebrick.pipeline.plans import Operator, Plan
from firebrick.pipeline.searching import Matches, Score
from firebrick.pipeline.subqueries import Subquery
from firebrick.pipeline.values import RowError
from firebrick.search import definitions

_TAKE_LISTS = ("equal_any", "not_equal_any", "array_contains_any", "array_contains_all")
"""The JavaScript SDKs send the list of these as an array value, even if it holds expressions."""


class SlowToParse(Exception):
    """The request's time for parsing has run out."""


@dataclass
class Request:
    """What all parts of one request share."""

    database: str
    time: int
    indexes: Sequence[Index]
    parse_stages: Callable[["Parser", Sequence[Message]], list[Operator]]
    until: float = math.inf  # by the monotonic clock
    stages: int = 0
    nodes: int = 0
    patterns: int = 0


@dataclass(frozen=True)
class Parser:
    request: Request
    inherited: frozenset[str] = frozenset()
    """The variables of the pipelines around this one."""
    bound: frozenset[str] = frozenset()
    depth: int = 0
    catches: bool = False
    """Whether an error would be caught here. If not, a constant such as a bad pattern is refused at once."""
    searched: list[Matches] | None = None
    """In a search stage, the text queries met so far."""
    language: str = ""
    stems: bool = True
    """How that stage has their words read."""
    collection_id: str | None = None
    """That of the pipeline's source, if it reads one collection or group."""

    def expression(self, message: Message) -> Expression:
        self.request.nodes += 1
        if self.request.nodes > bounds.EXPRESSION_NODES:
            raise InvalidArgument(f"A pipeline may hold at most {bounds.EXPRESSION_NODES:,} values and expressions.")
        if monotonic() > self.request.until:
            raise SlowToParse
        kind = message.WhichOneof("value_type")
        if kind == "field_reference_value":
            return Field(field_path(message.field_reference_value))
        if kind == "variable_reference_value":
            name = variable_name(message.variable_reference_value)
            if name not in self.bound and name not in self.inherited:
                raise InvalidArgument(
                    f"Unknown variable {excerpt(name[1:])}: define it in a let stage, after any aggregate or distinct."
                )
            return Variable(name)
        if kind == "function_value":
            return self._function(message.function_value)
        if kind == "pipeline_value":
            raise InvalidArgument("A pipeline becomes an expression only through array() or scalar().")
        if kind == "reference_value":  # unlike in a document, it may be the root
            paths.parse_parent(message.reference_value)
            return Constant(Reference(message.reference_value))
        return Constant(admission.admit(message, True, ("constant",), use="operand"))

    def constant(self, message: Message, what: str, expected: str, *types: type) -> Value:
        expression = self.expression(message)
        if not isinstance(expression, Constant) or type(expression.value) not in types:
            raise InvalidArgument(f"{what} must be {expected}, not {excerpt(str(expression))}.")
        return expression.value

    def _function(self, message: Message) -> Expression:
        name, arguments = message.name, message.args
        if name in ("array", "scalar") and len(arguments) == 1 and arguments[0].HasField("pipeline_value"):
            return self._subquery(arguments[0].pipeline_value, name == "scalar")
        if name in ("array_filter", "array_transform"):
            return self._each_element(name, arguments)
        if name in ("current_document", "current_context", "current_timestamp"):
            _count(name, arguments, "no arguments", 0)
            return Constant(Timestamp(self.request.time)) if name == "current_timestamp" else CurrentDocument()
        if name in ("document_matches", "score"):
            return self._search_function(name, arguments)
        if name == "scalar":
            raise InvalidArgument("The function 'scalar' takes one pipeline.")
        if name not in FUNCTIONS:
            hint = " outside an aggregate stage's accumulators" if name in ACCUMULATORS else ""
            raise InvalidArgument(f"Unknown function {excerpt(name)}{hint}.")
        self.request.patterns += name == "like" or name.startswith("regex_")
        if self.request.patterns > bounds.REGEX_PATTERNS:
            raise InvalidArgument(f"A pipeline may hold at most {bounds.REGEX_PATTERNS} patterns.")
        parser = replace(self, catches=True) if name in ("is_error", "if_error") else self
        parse = parser._list if name in _TAKE_LISTS else parser.expression
        return self._call(FUNCTIONS[name], list(map(parse, arguments)))

    def _list(self, message: Message) -> Expression:
        if not message.HasField("array_value"):
            return self.expression(message)
        return self._call(FUNCTIONS["array"], list(map(self.expression, message.array_value.values)))

    def _call(self, function: Function, arguments: list[Expression]) -> Expression:
        """A call with only constant arguments is computed now, so that the planner sees a constant."""
        parameters = function.parameters(len(arguments))
        if parameters is None:
            raise _wrong_count(function.name, function.signature(), len(arguments))
        constants = {at: argument.value for at, argument in enumerate(arguments) if isinstance(argument, Constant)}
        for at, parameter in enumerate(parameters):
            is_suitable = at in constants and type(constants[at]) in parameter.types
            if parameter.constant and not is_suitable:
                raise InvalidArgument(f"{function.name}: argument {at + 1} must be {parameter.expected} constant.")
            if is_suitable and parameter.prepare and not self.catches:
                try:
                    parameter.prepare(constants[at])
                except RowError as error:
                    raise InvalidArgument(f"{function.name}: {error}.") from None
        is_cheap = not function.grows or function.name in ("array", "map", "string_concat")  # no larger than its text
        if len(constants) == len(arguments) and is_cheap and not (function.volatile or function.matches):
            result = function.call(parameters, list(constants.values()))
            if type(result) is not RowError:
                return Constant(result)
        return Call(function, *arguments)

    def _each_element(self, name: str, arguments: Sequence[Message]) -> Expression:
        if name == "array_filter":
            _count(name, arguments, "an array, a name for its elements, a condition", 3)
        else:
            _count(name, arguments, "an array, a name for its elements, optionally one for the index, a value", 3, 4)
        names = [variable_name(self.constant(one, f"A name in {name}", "a string", str)) for one in arguments[1:-1]]
        body = replace(self, bound=self.bound.union(names)).expression(arguments[-1])
        return EachElement(name, self.expression(arguments[0]), names, body)

    def _search_function(self, name: str, arguments: Sequence[Message]) -> Expression:
        if self.searched is None:
            raise InvalidArgument(f"The function {name!r} can be used only in a search stage.")
        if name == "score":
            _count(name, arguments, "no arguments", 0)
            if not self.searched:
                raise InvalidArgument("The function 'score' needs a search query with document_matches.")
            return Score(self.searched[-1])
        _count(name, arguments, "a string", 1)
        text, has_stems = definitions.text_in(self.collection_id or "", self.language, self.request.indexes)
        self.searched.append(matches := Matches(text, has_stems and self.stems, self.expression(arguments[0])))
        if type(matches.wording) is RowError and not self.catches:
            raise InvalidArgument(str(matches.wording))
        return matches

    def _subquery(self, pipeline: Message, is_scalar: bool) -> Expression:
        if self.depth >= bounds.SUBQUERY_DEPTH:
            raise InvalidArgument(f"Sub-queries may be nested at most {bounds.SUBQUERY_DEPTH} deep.")
        inner = Parser(self.request, self.inherited | self.bound, depth=self.depth + 1, catches=self.catches)
        operators = self.request.parse_stages(inner, pipeline.stages)
        plan = planner.plan(operators, self.request.database, per_owner=Plan(operators).varies)
        return Subquery(planner.decode_only_needed(plan), is_scalar)


def field_path(text: str) -> FieldPath:
    """The Python SDK sends names as they were typed, so text without backticks is simply split at its dots."""
    path = paths.parse_field(text) if "`" in text or len(text) > limits.FIELD_PATH_BYTES else tuple(text.split("."))
    if not all(path) or len(path) > limits.NESTING_DEPTH + 1:
        raise InvalidArgument(f"Invalid field path {excerpt(text)}: it needs 1 to {limits.NESTING_DEPTH + 1} names.")
    return path


def variable_name(text: str) -> str:
    return f"${text}"


def _count(name: str, arguments: Sequence[Message], signature: str, *allowed: int) -> None:
    if len(arguments) not in allowed:
        raise _wrong_count(name, signature, len(arguments))


def _wrong_count(name: str, signature: str, count: int) -> InvalidArgument:
    return InvalidArgument(f"The function {name!r} takes {signature}; it was given {count}.")
