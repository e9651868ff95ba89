"""The quick ways to check and to edit a serialized document agree with the general ones."""

import math
import random

import pytest

from firebrick.database import mutations
from firebrick.model import admission, codec, protos
from firebrick.model.documents import Document
from firebrick.model.errors import InvalidArgument
from firebrick.model.values import GeoPoint, Timestamp, Vector

DATABASE = "projects/p/databases/d"
NAME = f"{DATABASE}/documents/c/d"
NAMES = ["a", "ab", "b", "é", "n" * 125, "n" * 126, "n" * 800, "", "_a", "__a__", "__int__"]
SCALARS = [None, True, -1, 2**63 - 1, 0.5, math.inf, math.nan, "", "x" * 200, b"y", GeoPoint(91.0, 0.0)]
SCALARS += [Timestamp(micros) for micros in (0, 1, -1, 2**35 * 10**6, 2**38 * 10**6)]
SCALARS += [Vector.of([1.0] * size) for size in (1, 2048, 2049)]


def value(rng, depth):
    if depth and rng.random() < 0.85:
        inner = value(rng, depth - 1)
        return rng.choice(
            [[inner], [1, inner], {rng.choice(NAMES[:5] * 8 + NAMES): inner}, {"k": inner, "kk": 1, "j": 2}]
        )
    return rng.choice(SCALARS)


def document(fields):
    message = protos.Document(name=NAME)
    codec.encode_fields(fields, message.fields)
    return message


def outcome(message):
    try:
        return admission.admit_document(message, False, "write")[0]
    except InvalidArgument as error:
        return str(error)


def agrees(data):
    """Whether the quick way took these bytes. If so, the general way must give the same."""
    if ordinary := admission.admit_ordinary(data):
        message = protos.Document.FromString(data)
        assert not (message.HasField("create_time") or message.HasField("update_time"))
        assert ordinary == (message.name, outcome(message)), data
    return bool(ordinary)


def test_an_ordinary_document_gets_the_normal_form_that_protobuf_gives_it():
    rng, taken = random.Random(0), 0
    for _ in range(3000):
        names = rng.choices(NAMES[:5] * 6 + NAMES, k=rng.randrange(4))
        message = document({name: value(rng, rng.choice([0, 0, 1, 3, 25])) for name in names})
        if rng.random() < 0.2:
            message.fields["t"].timestamp_value.nanos = rng.choice([1, 1000, -1000, 10**9])
        taken += agrees(message.SerializeToString())
    assert 1000 < taken < 2500


def test_so_does_one_with_damaged_bytes_if_it_is_taken_at_all():
    rng, taken = random.Random(0), 0
    fields = {"a": [1, {"é": None, "k": True}], "ab": Timestamp(1000_001), "v": Vector.of([0.5]), "b": -1, "c": b"y"}
    sound = document(fields | {"d": "é", "e": {}}).SerializeToString()
    assert agrees(sound) and not agrees(sound + sound[len(NAME) + 2 :])  # each field twice
    for _ in range(40_000):
        data = bytearray(sound)
        for _ in range(rng.choice([1, 1, 2])):
            at = rng.randrange(len(NAME), len(data))
            byte = rng.choice([0, 1, 0x80, 0xFF, (data[at] + rng.choice([1, -1])) % 256, rng.randrange(256)])
            data[at : at + rng.choice([1, 1, 1, 0, 2])] = [byte]
        taken += agrees(bytes(data))
    assert taken > 1000


def test_replacing_values_in_place_gives_the_bytes_of_a_merge():
    rng, replaced = random.Random(0), 0
    names, values = ["a", "ab", "b", "c"], [1, -7, 2**63 - 1, 0.5, "x" * 200, [1, 2], {"z": 1, "y": {"x": 2}}, None]
    operations = [
        {"increment": {"integer_value": 3}},
        {"maximum": {"double_value": 1.5}},
        {"set_to_server_value": 1},
        {"append_missing_elements": {"values": [codec.encode({"q": 1, "p": 2})]}},
    ]

    def some_fields(count):
        return {name: rng.choice(values) for name in rng.sample(names, count)}

    for _ in range(1500):
        current = Document(Document.build(outcome(document(some_fields(3))), 1, 2))
        write = protos.Write(
            update=document(some_fields(3)),
            update_mask={"field_paths": rng.sample([*names, "c.z"], rng.randrange(3))},
            update_transforms=[
                {"field_path": name, **rng.choice(operations)} for name in some_fields(rng.randrange(2))
            ],
        )
        mutation = mutations.parse_write(write, DATABASE, False)
        if quick := mutations.replace_values(mutation, current, 5000):
            message, results = mutations.merge(mutation, current, 5000)
            assert quick == (message.SerializeToString(deterministic=True), results)
            replaced += 1
    assert replaced > 300


def test_a_write_that_ends_like_an_earlier_one_means_what_it_would_alone():
    def meaning(parse, write, enterprise):
        try:
            mutation = parse(write, DATABASE, enterprise)
        except InvalidArgument as error:
            return str(error)
        transforms = [(each.field, each.kind, each.operand) for each in mutation.transforms]
        qualifiers = mutation.mask, transforms, mutation.exists, mutation.update_time
        return mutation.path, mutation.kind, mutation.body, qualifiers

    nested = {"values": [codec.encode([1])]}  # which only Enterprise allows
    endings = [
        protos.Write(),
        protos.Write(update_mask={"field_paths": ["a"]}),
        protos.Write(current_document={"exists": False}),
        protos.Write(current_document={"update_time": {"seconds": 5}}),
        protos.Write(update_transforms=[{"field_path": "n", "increment": {"integer_value": 3}}]),
        protos.Write(update_transforms=[{"field_path": "n", "append_missing_elements": nested}]),
        protos.Write(delete=f"{NAME}-other"),
    ]
    rng, unopened = random.Random(0), protos.UNOPENED[protos.Write]
    for _ in range(1000):
        name, enterprise = NAME + rng.choice(["1", "2", "/odd"]), rng.random() < 0.5
        message = document({rng.choice(NAMES): rng.choice(SCALARS)})
        message.name = name
        start = rng.choice([protos.Write(update=message), protos.Write(delete=name), protos.Write(verify=name)])
        write = b"".join(part.SerializeToString() for part in (start, *rng.choices(endings, k=rng.randrange(3))))
        general = meaning(mutations.parse_write, unopened.FromString(write), enterprise)
        assert meaning(mutations.parse_serialized, write, enterprise) == general


def test_a_request_of_more_fields_than_any_valid_one_is_refused_unparsed():
    others = b"\x78\x80\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + b"\xfa\x01\x80\x01" + bytes(128)
    assert len(protos.parse_request(protos.CommitRequest, others + b"\x12\x02\x12\x00" * 300_000).writes) == 300_000
    with pytest.raises(InvalidArgument, match="repeats a field"):
        protos.parse_request(protos.CommitRequest, others + b"\x12\x00" * 400_000)
