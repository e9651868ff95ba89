import pytest

from firebrick.database.config import Config, Index, IndexField, IndexSpec
from firebrick.database.indexer import Indexer
from firebrick.database.layout import Layout
from firebrick.insight.keynames import name_key
from firebrick.model import codec, order, protos
from firebrick.model.documents import NO_TIMES, Document
from firebrick.model.values import GeoPoint, Reference, Timestamp, Vector

LAYOUT = Layout(1 << 24)
SPEC = IndexSpec.of("posts", False, [IndexField(("a",), "asc"), IndexField(("b",), "desc")])
CONFIG = Config(indexes=(Index(1, SPEC, "file", 1),))
PATH = "users/ann/posts/p1"


def index_keys(fields):
    message = protos.Document()
    codec.encode_fields(fields, message.fields)
    rows = Indexer(CONFIG, LAYOUT).rows(Document(NO_TIMES + message.SerializeToString(), PATH), order.path_key(PATH))
    return [key.removeprefix(LAYOUT.base) for key in rows]


@pytest.mark.parametrize("path", ["a/b", PATH, "é/__id-7__", "a/nul\x00byte"])
def test_a_document_key_is_named_by_its_path(path):
    assert name_key(LAYOUT.document(path).removeprefix(LAYOUT.base), CONFIG).text == path


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        (True, "true"),
        (0, "0"),
        (-2.5, "-2.5"),
        (float("nan"), "NaN"),
        (2**60 + 1, "≈1.152921504606847e+18"),
        (-(2**60) - 1, "≈-1.1529215046068472e+18"),
        (Timestamp(1_500_000), "1970-01-01T00:00:01.500000Z"),
        ('say "hi"', '"say \\"hi\\""'),
        (b"\x00\xff", "0x00ff"),
        (Reference("projects/p/databases/d/documents/users/bo"), "users/bo"),
        (GeoPoint(1.5, -2.0), "(1.5, -2)"),
        ([1, "x"], '[1, "x"]'),
        ({"k": [None]}, "{k: [null]}"),
    ],
)
def test_index_keys_name_their_values(value, text):
    names = {name_key(key, CONFIG) for key in index_keys({"a": value, "b": value})}
    assert ("users/*/posts · a", f"a = {text} · {PATH}", PATH) in names
    assert ("posts (a asc, b desc)", f"a = {text} · b = {text} · {PATH}", PATH) in names
    assert ("posts · __name__", f"__name__ · {PATH}", PATH) in names


def test_a_key_that_was_cut_anywhere_still_gets_a_name():
    fields = {"a": [1.5, {"x": "y"}, GeoPoint(1.0, 2.0)], "b": Timestamp(5), "c": Vector.of([1.0])}
    for key in index_keys(fields):
        for length in range(6, len(key)):
            assert name_key(key[:length], CONFIG).text.endswith("…")


def test_a_key_of_a_deleted_index_says_so():
    assert name_key(index_keys({"a": 1, "b": 2})[-1], Config()).group == "a deleted index"
