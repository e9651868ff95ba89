"""A loaded rules file: which `allow` statements apply to a path, and whether one of them grants."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from firebrick.model.documents import Document
from firebrick.rules import closures, limits, parser, syntax
from firebrick.rules.closures import Closure, Function
from firebrick.rules.compiler import GLOBALS, Compiler, Scope
from firebrick.rules.decisions import Verdict
from firebrick.rules.evaluation import Exceeded, Method, Operation
from firebrick.rules.precedents import Precedent
from firebrick.rules.syntax import RulesError, Segment, Source
from firebrick.rules.values import EvaluationError

_METHODS: dict[str, tuple[Method, ...]] = {
    "read": ("get", "list"),
    "write": ("create", "update", "delete"),
    "get": ("get",),
    "list": ("list",),
    "create": ("create",),
    "update": ("update",),
    "delete": ("delete",),
}


@dataclass(frozen=True)
class Statement:
    """An `allow` statement, with the whole path of the `match` statements around it."""

    line: int
    methods: frozenset[Method]
    pattern: tuple[Segment, ...]
    condition: Closure
    grant: Verdict


Route: TypeAlias = list[tuple[Statement, int]]
"""The statements that match a path, each with the number of segments that its recursive wildcard takes."""


class Ruleset:
    def __init__(self, source: Source) -> None:
        """Raises RulesError."""
        self.source = source
        file = parser.parse(source)
        self._version = file.version
        self._statements: list[Statement] = []
        compiler = Compiler(source)
        self.coverage, self.warnings = compiler.coverage, compiler.warnings
        self._load(compiler, file.root, GLOBALS, (), depth=-1)  # the file and the service are not `match` statements
        compiler.finish()
        self._too_complex = compiler.too_complex
        if not file.has_firestore:
            self.warnings.append(source.problem(0, "there are no rules for cloud.firestore, so nothing is allowed"))
        self._literals = {s.text for statement in self._statements for s in statement.pattern if not s.wildcard}
        self._routes: dict[Hashable, Route] = {}
        self._precedents: dict[tuple[int, str], Precedent] = {}  # by the address of a token's claims, and by shape

    def check_deployable(self) -> None:
        """Raises RulesError for rules that work here, but that hosted Firestore would not load."""
        if self._too_complex:
            raise RulesError(self.source.name, self._too_complex[0])

    def precedent(self, claims: dict[str, Any] | None, path: str, document: Document | None) -> Precedent | None:
        """An earlier grant that holds for this `get` too. Authentication gives the same `claims` for the same token."""
        segments = path.split("/")
        precedent = self._precedents.get((id(claims), self._shape(segments)))
        if precedent is None or not precedent.covers(segments, document):
            return None
        self._count(precedent.trail)
        return precedent

    def decide(self, op: Operation) -> Verdict:
        """Raises `Needed` for a document that has to be looked up first."""
        shape = self._shape(op.path.split("/"))
        route = self._route(op, shape)
        try:
            for statement, span in route:
                op.span = span
                try:
                    if statement.condition(op):
                        verdict = statement.grant
                        break
                except EvaluationError:
                    continue
            else:
                lines = tuple(statement.line for statement, _ in route)
                verdict = Verdict(False, lines, self._reasons(op, route), self.source.text)
        except (Exceeded, RecursionError, OverflowError, UnicodeError) as error:
            # A token's claims are any JSON: deep nesting, vast integers and lone surrogates included.
            verdict = Verdict(False, (statement.line,), (f"line {statement.line}: {error}",), self.source.text)
        self._count(op.trail)
        if verdict.allowed and op.method == "get" and (precedent := Precedent.of(op, verdict)):
            if len(self._precedents) >= limits.PRECEDENTS:
                self._precedents.clear()
            self._precedents[id(precedent.claims), shape] = precedent
        return verdict

    def _count(self, trail: list[int]) -> None:
        counts = self.coverage.counts
        for counter in trail:
            counts[counter] += 1

    def _reasons(self, op: Operation, route: Route) -> tuple[str, ...]:
        if not route:
            return (f"no allow statement for '{op.method}' matches this path",)
        source = self.source
        reasons = (
            f"line {source.line(node)}: `{source.quote(node)}` {f'failed: {failure}' if failure else 'is false'}"
            for node, failure in op.blame
        )
        return tuple(dict.fromkeys(reasons))

    def _shape(self, segments: list[str]) -> str:
        """A path without the segments that no pattern names. The same statements apply to all paths of one shape."""
        literals = self._literals
        return "/".join([segment if segment in literals else "" for segment in segments])

    def _route(self, op: Operation, shape: str) -> Route:
        key = op.request.root, op.method, op.gap, shape
        route = self._routes.get(key)
        if route is None:
            if len(self._routes) >= limits.ROUTES_CACHED:
                self._routes.clear()
            segments = op.segments()
            spans = ((s, self._match(s.pattern, segments, op.gap)) for s in self._statements if op.method in s.methods)
            route = self._routes[key] = [(statement, span) for statement, span in spans if span is not None]
        return route

    def _match(self, pattern: tuple[Segment, ...], segments: list[str], gap: int) -> int | None:
        """How many segments the recursive wildcard takes (0 if there is none), or None if the pattern does not match.

        A collection group has documents at every depth, so it matches only if that wildcard can take up the gap.
        """
        start = next((i for i, segment in enumerate(pattern) if segment.recursive), None)
        span = 0 if start is None else len(segments) - len(pattern) + 1
        if start is None:
            if gap or len(pattern) != len(segments):
                return None
        elif span < (1 if self._version == 1 else 0) or (gap and not start <= gap <= start + span):
            return None
        else:
            segments = [*segments[:start], "", *segments[start + span :]]
        return span if all(p.wildcard or p.text == s for p, s in zip(pattern, segments, strict=True)) else None

    def _load(
        self, compiler: Compiler, block: syntax.Block, outer: Scope, prefix: tuple[Segment, ...], depth: int
    ) -> None:
        pattern = prefix + block.path
        self._check_pattern(block, pattern, depth)
        functions: dict[str, Function] = {}
        for node in block.body:
            if isinstance(node, syntax.Function):
                if node.name in functions:
                    raise self.source.error(node.start, f"{node.name}() is already defined here")
                if node.lets and self._version == 1:
                    raise self.source.error(node.lets[0][0].start, "let needs rules_version = '2'")
                functions[node.name] = Function(node)
        scope = Scope({**outer.variables, **_wildcards(pattern)}, {**outer.functions, **functions})
        for node in block.body:
            if isinstance(node, syntax.Function):
                compiler.define(functions[node.name], scope)
            elif isinstance(node, syntax.Block):
                self._load(compiler, node, scope, pattern, depth + 1)
            else:
                line, condition = self.source.line(node), compiler.condition(node.condition, scope)
                reason = f"line {line}: `{self.source.quote(node.condition)}` is true"
                grant = Verdict(True, (line,), (reason,), self.source.text)
                self._statements.append(Statement(line, self._methods(node), pattern, condition, grant))

    def _methods(self, allow: syntax.Allow) -> frozenset[Method]:
        for name in allow.methods:
            if name.text.lower() not in _METHODS:
                problem = f"there is no method {name.text}; use {', '.join(_METHODS)}"
                self.warnings.append(self.source.problem(name.start, problem))
        return frozenset(method for name in allow.methods for method in _METHODS.get(name.text.lower(), ()))

    def _check_pattern(self, block: syntax.Block, pattern: tuple[Segment, ...], depth: int) -> None:
        names = [segment.text for segment in block.path if segment.wildcard]
        problems = {
            f"match statements may nest at most {limits.MATCH_DEPTH} deep": depth > limits.MATCH_DEPTH,
            f"a path may have at most {limits.PATTERN_SEGMENTS} segments": len(pattern) > limits.PATTERN_SEGMENTS,
            f"a path may have at most {limits.CAPTURES} wildcards": sum(s.wildcard for s in pattern) > limits.CAPTURES,
            "two wildcards of this path have one name": len(set(names)) < len(names),
            "a path may have only one recursive wildcard": sum(s.recursive for s in pattern) > 1,
            "a recursive wildcard must come last, unless rules_version = '2'": (
                self._version == 1 and any(s.recursive for s in pattern[:-1])
            ),
        }
        for problem, found in problems.items():
            if found:
                raise self.source.error(block.start, problem)


def _wildcards(pattern: tuple[Segment, ...]) -> dict[str, Closure]:
    variables = {}
    after_recursive = False
    for position, segment in enumerate(pattern):
        if segment.recursive:
            variables[segment.text] = closures.recursive_wildcard(segment.text, position)
            after_recursive = True
        elif segment.wildcard:
            variables[segment.text] = closures.wildcard(segment.text, position, after_recursive)
    return variables
