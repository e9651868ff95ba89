"""Expressions, compiled: trees whose nodes each compute a column from a page.

Every argument of a call is computed for every row, even that of a branch which is not taken. That is sound because
errors are values: one in an unused branch is simply not chosen.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, compress, islice
from time import monotonic
from typing import Any

from firebrick.model import clock, paths
from firebrick.model.errors import excerpt
from firebrick.model.paths import FieldPath
from firebrick.model.values import ABSENT, Reference, Timestamp, Value, lookup
from firebrick.pipeline import bounds
from firebrick.pipeline.budget import NESTING, PATTERN_THREAD, Account, weigh, weigh_nested, weigh_surface
from firebrick.pipeline.functions import FUNCTIONS, Function
from firebrick.pipeline.functions.logic import as_truth
from firebrick.pipeline.functions.table import ARRAY, Parameter
from firebrick.pipeline.pages import WHOLE_ROW, Needs, Page
from firebrick.pipeline.values import Column, RowError, or_null, type_name

# A function is applied to a few rows at a time, with a chance to pause in between: to as many as it can do quickly,
# and to fewer if its results can be large.
_STEP_SECONDS = 0.002
_STEP_ROWS, _GROWING_STEP_ROWS = 256, 8

# How the names begin of the functions that the planner looks for. They never give anything but a truth.
_PLAIN_TESTS = ("equal", "not", "less_than", "greater_than", "array_contains", "exists", "or")


class Expression:
    children: Sequence["Expression"] = ()
    fields: Needs = frozenset()
    variables: frozenset[str] = frozenset()
    volatile = False
    """Whether the same row can give another result."""

    def _adopt(self, *children: "Expression") -> None:
        self.children = children
        self.fields = frozenset().union(*[child.fields for child in children])
        self.variables = frozenset().union(*[child.variables for child in children])
        self.volatile = any(child.volatile for child in children)

    async def evaluate(self, page: Page) -> Column:
        raise NotImplementedError

    def walk(self) -> Iterator["Expression"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Constant(Expression):
    def __init__(self, value: Value) -> None:
        self.value = value

    async def evaluate(self, page: Page) -> Column:
        return [self.value] * len(page)

    def __str__(self) -> str:
        value = self.value
        if value is None or type(value) is bool:
            return {None: "null", True: "true", False: "false"}[value]
        if type(value) is Timestamp:
            return clock.rfc3339(value.micros)
        if type(value) is Reference:
            return "/" + paths.split_name(value.name)[1]
        if type(value) is list and len(value) <= 5:
            return f"[{', '.join(str(Constant(element)) for element in value)}]"
        if type(value) is str:
            return excerpt(value, 60)
        return repr(value) if type(value) in (int, float) else f"<{type_name(value)}>"


class Field(Expression):
    def __init__(self, path: FieldPath) -> None:
        self.path = path
        self.fields = frozenset(path[:1])

    async def evaluate(self, page: Page) -> Column:
        column, within = page.column(self.path[0]), self.path[1:]
        return [lookup(value, within) for value in column] if within else column

    def __str__(self) -> str:
        return paths.format_field(self.path)


class Variable(Expression):
    """The names of users' variables are kept with a `$` in front, apart from those that stages make for themselves."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.variables = frozenset([name])

    async def evaluate(self, page: Page) -> Column:
        return page.variable(self.name)

    def __str__(self) -> str:
        return self.name


class CurrentDocument(Expression):
    fields = frozenset([WHOLE_ROW])

    async def evaluate(self, page: Page) -> Column:
        page.frame.budget.renewed_account_of(self, str(self)).add(weigh(rows := page.maps()))
        return rows

    def __str__(self) -> str:
        return "current_document()"


class Call(Expression):
    def __init__(self, function: Function, *arguments: Expression) -> None:
        self._adopt(*arguments)
        self.function = function
        self.volatile |= function.volatile
        parameters = function.parameters(len(arguments))
        assert parameters is not None, "the parser counts arguments"
        self._parameters = list(parameters)
        self._arguments = list(arguments)
        self._step = 1
        for at, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
            if parameter.prepare is None:
                continue
            self._parameters[at] = parameter.prepared(_remembering(parameter.prepare))
            if isinstance(argument, Constant) and type(argument.value) in parameter.types:
                with suppress(RowError):  # every row will report it
                    self._arguments[at] = prepared = Constant(parameter.prepare(argument.value))
                    self._parameters[at] = Parameter(parameter.expected, frozenset([type(prepared.value)]))
        self._unbounded = [  # the arguments that may be huge for each row
            at
            for at, parameter in enumerate(parameters)
            if not (parameter.prepare or NESTING.isdisjoint(parameter.types) or isinstance(arguments[at], Constant))
        ]
        self._is_prepared = not any(parameter.prepare for parameter in self._parameters)

    async def evaluate(self, page: Page) -> Column:
        budget, function = page.frame.budget, self.function
        if not self._arguments:
            return [function.run() for _ in page.owners]
        account = budget.renewed_account_of(self, function.name)
        results: Column = []
        with Account(budget, function.name) as arguments:
            arguments.add(8 * len(page) * len(self._arguments))
            columns = [await argument.evaluate(page) for argument in self._arguments]
            weight = sum([weigh_nested(columns[at]) for at in self._unbounded])
            while (start := len(results)) < len(page):
                began = monotonic()
                part = [column[start : start + self._step] for column in columns]
                if function.matches and any(type(v) is str and len(v) > bounds.REGEX_INLINE_LENGTH for v in part[0]):
                    computed = await budget.aside(partial(self._apply_with_care, part), PATTERN_THREAD)
                elif weight > bounds.INLINE_BYTES:
                    computed = await budget.aside(partial(self._apply, part))
                else:
                    computed = self._apply(part)
                account.add(weigh(computed) if function.grows else weigh_surface(computed))
                results += computed
                most = _GROWING_STEP_ROWS if function.grows else _STEP_ROWS
                self._step = min(self._step * 4, most) if monotonic() - began < _STEP_SECONDS else self._step // 8 + 1
                await budget.pause()
        return results

    def _apply(self, columns: list[Column]) -> Column:
        function, parameters = self.function, self._parameters
        if self._is_prepared and all(
            p.types.issuperset(map(type, c)) for p, c in zip(parameters, columns, strict=True)
        ):
            try:
                return list(map(function.run, *columns))
            except RowError:
                pass
        return self._apply_with_care(columns)

    def _apply_with_care(self, columns: list[Column]) -> Column:
        return [self.function.call(self._parameters, row) for row in zip(*columns, strict=True)]

    def __str__(self) -> str:
        return f"{self.function.name}({', '.join(map(str, self.children))})"


def _remembering(prepare: Callable[[Value], Any]) -> Callable[[Value], Any]:
    """Rows often share an argument, such as the array from a sub-query that `equal_any` looks in."""
    last: list[Any] = [ABSENT, None]

    def remembered(value: Value) -> Any:
        if value is not last[0]:
            last[:] = value, prepare(value)
        return last[1]

    return remembered


class EachElement(Expression):
    """`array_filter` and `array_transform`. The elements of all rows' arrays make pages for `body` to run on."""

    def __init__(self, name: str, array: Expression, bound: Sequence[str], body: Expression) -> None:
        """`bound` names the variable for the element, and may name one for its index."""
        self._adopt(array, body)
        self.variables = array.variables | body.variables.difference(bound)
        self._name = name
        self._bound = bound
        self._checks = Function(name, lambda elements: elements, (ARRAY,))

    async def evaluate(self, page: Page) -> Column:
        array, body = self.children
        arrays = [self._checks.call([ARRAY], [value]) for value in await array.evaluate(page)]
        elements = chain.from_iterable(
            ((row, element, index) for index, element in enumerate(value))
            for row, value in enumerate(arrays)
            if type(value) is list
        )
        outcomes: Column = []
        account = page.frame.budget.renewed_account_of(self, self._name)
        while chunk := list(islice(elements, page.most_rows())):
            rows, *bindings = map(list, zip(*chunk, strict=True))
            bound = dict(zip(self._bound, bindings, strict=False))
            computed = await body.evaluate(page.take(rows).with_variables(bound))
            account.add(weigh(computed))
            outcomes += computed
            await page.frame.budget.pause()
        rest = iter(outcomes)
        return [self._result(v, list(islice(rest, len(v)))) if type(v) is list else v for v in arrays]

    def _result(self, elements: list[Value], outcomes: Column) -> Value:
        filters = self._name == "array_filter"
        outcomes = [as_truth(outcome, self._name) if filters else or_null(outcome) for outcome in outcomes]
        error = next((outcome for outcome in outcomes if type(outcome) is RowError), None)
        return error or (list(compress(elements, outcomes)) if filters else outcomes)

    def __str__(self) -> str:
        return f"{self._name}({self.children[0]}, {', '.join(self._bound)}, {self.children[1]})"


class Operand(Expression):
    """Of an `and` that was taken apart. A whole filter that is no boolean passes nothing, but this is an error."""

    def __init__(self, operand: Expression) -> None:
        self._adopt(operand)

    async def evaluate(self, page: Page) -> Column:
        return [as_truth(value, "and") for value in await self.children[0].evaluate(page)]

    def __str__(self) -> str:
        return str(self.children[0])


def call(name: str, *arguments: Expression) -> Call:
    return Call(FUNCTIONS[name], *arguments)


def name_of(expression: Expression) -> str | None:
    """The function that an expression calls, if it is a call."""
    return expression.function.name if isinstance(expression, Call) else None


def conjuncts(condition: Expression) -> list[Expression]:
    """The conditions that must all hold for a filter to pass a row."""
    if name_of(condition) == "and":
        parts = [part for child in condition.children for part in conjuncts(child)]
        return [part if (name_of(part) or "").startswith(_PLAIN_TESTS) else Operand(part) for part in parts]
    return [_as_filter(condition)]


def _as_filter(condition: Expression) -> Expression:
    """In a filter, as in a query or an index, a field that is no array contains nothing. That is not an error."""
    if not isinstance(condition, Call):
        return condition
    if condition.function.name in ("and", "or"):
        return Call(condition.function, *map(_as_filter, condition.children))
    if condition.function.name.startswith("array_contains"):
        return Call(replace(condition.function, mismatch=ABSENT), *condition.children)
    return condition
