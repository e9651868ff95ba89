from random import Random

from firebrick.model import codec, protos
from firebrick.model.documents import Document
from firebrick.model.values import ABSENT, Vector
from firebrick.query import vectors
from tests.support.values import random_value, rank


def test_the_quick_read_agrees_with_decoding():
    random = Random(1)
    with_integers = [{"__type__": "__vector__", "value": [number, 0.5]} for number in (1, 2**62)]
    for value in [Vector.of([0.5, -2.0] * 384), *with_integers, *(random_value(random) for _ in range(500))]:
        message = protos.Document(name="projects/p/databases/d/documents/c/d")
        codec.encode_fields({"v": value, "m": {"v": value}}, message.fields)
        document = Document(Document.build(message.SerializeToString(), 1, 1))
        for field in (("v",), ("m", "v"), ("v", "v"), ("none",)):
            quick, plain = vectors.read(document, field), document.get(field)
            assert quick is plain is ABSENT or rank(quick) == rank(plain)
