"""The indexer's short cuts, against plain ways of getting the same."""

from random import Random

import pytest

from firebrick.database import index_limits
from firebrick.database.changeset import Changeset
from firebrick.database.config import Config, FieldIndexes, Index, IndexField, IndexSpec, Override, UsedField
from firebrick.database.indexer import Indexer, row_kinds
from firebrick.database.layout import CONTAINS, ORDERED, Layout, locator
from firebrick.database.mutations import Mutation
from firebrick.database.staged import Staged
from firebrick.model import codec, limits, order, paths, protos
from firebrick.model.documents import NO_TIMES, Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.values import GeoPoint, Vector
from tests.support.values import random_value

LAYOUT = Layout(1 << 24)
PATH = "users/ann/c/1"
NAME_KEY = order.path_key(PATH)
NAMES = ["a", "ab", "b", "a\0", "é", "z" * 200]
EVERY, USED = FieldIndexes(), FieldIndexes(every=False, used={"c": dict.fromkeys(["a", "é"], UsedField(1, 2))})
OVERRIDES = (Override("c", ("b",), frozenset()), Override("c", ("a",), frozenset({(False, "contains")})))
COMPOSITE = Index(1, IndexSpec.of("c", False, [IndexField(("ab",), "contains"), IndexField(("b",), "desc")]), "file")


def body_of(fields, path=PATH):
    message = protos.Document(name=f"projects/p/databases/d/documents/{path}")
    codec.encode_fields(fields, message.fields)
    return message.SerializeToString(deterministic=True)


def document_of(fields):
    return Document(NO_TIMES + body_of(fields))


def random_fields(random):
    return {name: random_value(random, bson=True) for name in NAMES if random.random() < 0.7}


def plain_rows(config, fields, within=()):
    for name, value in fields.items():
        field, whole = (*within, name), config.enterprise
        if config.field_indexes.every or field[0] in config.field_indexes.used["c"]:
            ordered, contains = row_kinds(config.overrides, field)
            values = [(ORDERED, value)] * ordered
            values += [(CONTAINS, element) for element in value] if contains and type(value) is list else []
            for kind, each in values:
                yield LAYOUT.single_field(paths.parent_of(PATH), field, kind) + order.key(each, whole) + NAME_KEY
            if type(value) is dict:
                yield from plain_rows(config, value, field)


@pytest.mark.parametrize("edition", ["standard", "enterprise"])
@pytest.mark.parametrize("overrides", [(), OVERRIDES])
@pytest.mark.parametrize("state", [EVERY, USED])
def test_a_write_adds_and_drops_just_the_rows_that_differ(state, overrides, edition):
    random, config = Random(0), Config(edition=edition, overrides=overrides, field_indexes=state, indexes=(COMPOSITE,))
    indexer = Indexer(config, LAYOUT)

    def rows_of(fields):
        if fields is None:
            return set()
        composite = indexer.composite_rows(COMPOSITE, document_of(fields), NAME_KEY)
        return {LAYOUT.group("c") + NAME_KEY, *plain_rows(config, fields), *composite}

    for _ in range(100):
        old, given, touched = random_fields(random), random_fields(random), set(random.sample(NAMES, 3))
        new = {name: source[name] for name in NAMES if name in (source := given if name in touched else old)}
        for before, after, known in [(None, new, None), (old, None, None), (old, new, None), (old, new, touched)]:
            documents = [None if fields is None else document_of(fields) for fields in (before, after)]
            added, dropped = indexer.difference(*documents, NAME_KEY, known)
            assert sorted(added) == sorted(rows_of(after) - rows_of(before))
            assert sorted(dropped) == sorted(rows_of(before) - rows_of(after))


@pytest.mark.parametrize("edition", ["standard", "enterprise"])
def test_a_census_is_never_too_low(edition):
    random, config = Random(1), Config(edition=edition)
    worst = [
        [GeoPoint(0, 0)] * 50,
        "\0" * 2000,
        [{"\0" * 99: "\0" * 3000}],
        Vector.of([0.0] * 300),
        [0, None, 2**62 + 1],
        {},
    ]
    for fields in [*({"\0": value} for value in worst), *(random_fields(random) for _ in range(300))]:
        rows, census = set(plain_rows(config, fields)), index_limits.Census(document_of(fields), config.enterprise)
        around = len(LAYOUT.single_fields + order.path_key(paths.parent_of(PATH)) + NAME_KEY)
        assert census.rows >= len(rows)
        assert census.size >= sum(len(key) - around for key in rows)
        entries = index_limits._single_field_sizes(fields, (), (), 2)
        assert 2 * census.rows >= len(entries) and 2 * census.size >= sum(entries)


@pytest.mark.parametrize("seed", range(3))
def test_a_commit_is_too_big_at_the_same_document_whichever_fields_have_rows(seed, monkeypatch):
    monkeypatch.setattr(limits, "COMMIT_BYTES", 200_000)

    def documents_taken(state):
        random, changes = Random(seed), Changeset("d", Indexer(Config(field_indexes=state), LAYOUT))
        with pytest.raises(InvalidArgument, match="Transaction too big"):
            for n in range(10_000):
                path = f"c/{n}"
                old = Document(NO_TIMES + body_of(random_fields(random), path)) if n % 2 else None
                staged = changes.staged[path] = Staged(path, b"", locator(path), old)
                changes.mutate(Mutation(path, "update" if n % 5 else "delete", body_of(random_fields(random), path)))
                changes.count_in(staged)
        return len(changes.changed)

    assert documents_taken(USED) == documents_taken(EVERY) > 10
