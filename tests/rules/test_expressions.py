"""What expressions evaluate to: by a table, and by comparison with Google's emulator."""

import math
import random
from pathlib import Path

import pytest

from firebrick.model.values import GeoPoint, Reference, Timestamp, Vector
from firebrick.rules import limits
from tests.support import rules
from tests.support.clients import mock_token
from tests.support.rules_generator import generate

LINES = [
    line
    for line in Path(__file__).with_name("expressions.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
STORED = {
    "c/a": {
        "n": 1,
        "nan": math.nan,
        "at": Timestamp(1_709_212_455_000_016),
        "ref": Reference(f"{rules.DATABASE}/documents/c/b"),
        "place": GeoPoint(1.0, 2.0),
        "vector": Vector.of([1.0]),
        "bad_pattern": "(",
    },
    "c/b": {"n": 2},
}


def body(condition):
    return f"function first(a, b) {{ return a; }} match /c/{{id}} {{ allow get: if {condition}; }}"


def outcome(condition, stored=STORED):
    """True, False or "error"."""
    if rules.decide(rules.load(body(condition)), "c/a", stored=stored).allowed:
        return True
    return False if rules.decide(rules.load(body(f"!({condition})")), "c/a", stored=stored).allowed else "error"


def case(line):
    if line.startswith("error: "):
        return f"({line.removeprefix('error: ')}) == 'anything'", "error"
    return line.removeprefix("ours: "), True


@pytest.mark.parametrize("line", LINES)
def test_expression(line):
    condition, expected = case(line)
    assert outcome(condition) == expected


def test_patterns_that_would_backtrack_for_ever_finish():
    assert outcome("resource.data.s.matches('(a+)+b')", {"c/a": {"s": "a" * 100_000}}) is False


@pytest.mark.parametrize(
    "expression",
    [
        "resource.data.s.replace('a', resource.data.s)",
        "resource.data.s.split('')",
        "resource.data.s.matches(resource.data.s)",
        "resource.data.many.join(resource.data.s)",
        "+".join(["resource.data.s"] * 10),
    ],
)
def test_a_document_cannot_make_rules_build_something_vast(expression):
    stored = {"c/a": {"s": "a" * (limits.BUILT_LENGTH // 8), "many": [""] * 1000}}
    assert outcome(f"({expression}) != null", stored) == "error"


class TestAgainstGooglesEmulator:
    @pytest.fixture(scope="class")
    def ask(self, emulator):
        """Gives the emulator's outcome for each of some conditions."""
        with emulator.grpc() as stub:
            updates = [rules.message(f"{rules.DATABASE}/documents/{path}", fields) for path, fields in STORED.items()]
            stub.Commit(database=rules.DATABASE, writes=[{"update": update} for update in updates])

        def ask(conditions):
            # One upload serves many conditions: a claim of the token picks one, and whether it is negated.
            statements = [
                f"allow get: if request.auth.token.pick == '{n}{sign}' && {sign}({condition});"
                for n, condition in enumerate(conditions)
                for sign in ("", "!")
            ]
            rules.upload(emulator, "p", body("false; " + "\n".join(statements).removesuffix(";")))
            return [True if allows(f"{n}") else False if allows(f"{n}!") else "error" for n in range(len(conditions))]

        def allows(pick):
            headers = {"authorization": "Bearer " + mock_token("ann", pick=pick, **claims)}
            return client.get(f"/v1/{rules.DATABASE}/documents/c/a", headers=headers).status_code == 200

        claims = {name: value for name, value in rules.ANN["token"].items() if name != "sub"}
        with emulator.rest(None) as client:
            yield lambda many: [answer for at in range(0, len(many), 20) for answer in ask(many[at : at + 20])]

    def test_the_table(self, ask):
        answers = ask([case(line)[0] for line in LINES])
        agreed = {line: answer == case(line)[1] for line, answer in zip(LINES, answers, strict=True)}
        assert [line for line in LINES if agreed[line] == line.startswith("ours: ")] == []

    @pytest.mark.parametrize("count", [200, pytest.param(3000, marks=pytest.mark.long)])
    def test_generated_expressions(self, ask, count):
        generator = random.Random(count)
        conditions = [generate(generator, "bool", generator.randint(1, 4)) for _ in range(count)]
        ours = list(map(outcome, conditions))
        assert min(map(ours.count, (True, False, "error"))) > count // 10
        assert [row for row in zip(conditions, ours, ask(conditions), strict=True) if row[1] != row[2]] == []
