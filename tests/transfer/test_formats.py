import json
import random

import msgspec
import pytest
from google.protobuf.message import DecodeError

from firebrick.model import codec, protos
from firebrick.model.errors import InvalidArgument
from firebrick.model.values import Timestamp, Vector
from firebrick.transfer import entities, files, google_export, jsonl, log, schema
from tests.support.transfer import EXPORT
from tests.support.values import random_path, random_value

DATABASE = "projects/p/databases/d"
EDGES = {
    "first": Timestamp(-62_135_596_800_000_000),
    "last": Timestamp(253_402_300_799_999_999),
    "vectors": [Vector.of([1, 2]), [[], [Vector.of([3])]]],
    "looks like a vector": {"type": "__vector__", "value": [1.0]},
}


def random_documents(seed):
    source = random.Random(seed)
    for path in ("a/__id0__", "__id7__/x", *(random_path(source) for _ in range(300))):
        document = protos.Document(name=f"{DATABASE}/documents/{path}")
        codec.encode_fields({f"f{n}": random_value(source, 3, bson=True) for n in range(6)} | EDGES, document.fields)
        yield document


def exactly(document):
    """Tells 1 from 1.0 and 0.0 from -0.0, and finds NaN equal to itself."""
    return document.SerializeToString(deterministic=True)


def test_entities_lose_nothing():
    for document in random_documents(1):
        again = protos.Document.FromString(entities.to_document(entities.from_document(exactly(document))))
        assert exactly(again) == exactly(document)


def test_lines_lose_nothing_and_are_plain_json():
    for document in random_documents(2):
        line = msgspec.json.encode(jsonl.describe(document))
        json.loads(line, parse_constant=pytest.fail)
        assert exactly(jsonl.to_document(line, "")) == exactly(document)


def test_we_write_the_fields_that_the_emulator_wrote():
    for _, _, record in google_export.Export(google_export.locate(EXPORT)).records():
        assert sorted(entities.from_document(entities.to_document(record))) == sorted(record)  # in another order


def test_a_mangled_entity_is_read_or_refused():
    source = random.Random(3)
    records = [entities.from_document(exactly(document)) for document in random_documents(3)]
    refused = 0
    for record in map(bytearray, records * 5):
        record[source.randrange(len(record))] = source.randrange(256)
        try:
            protos.Document.FromString(entities.to_document(bytes(record)))
        except (InvalidArgument, DecodeError):
            refused += 1
    assert 0 < refused < len(records) * 5


@pytest.mark.parametrize("spare", range(-1, 16))
def test_log_records_at_the_edge_of_a_block(tmp_path, spare):
    records = [b"a" * (log.BLOCK_BYTES - 7 - spare), b"", b"\0" * 70_000, b"b\0"]
    with (tmp_path / "log").open("wb") as file:
        writer = log.Writer(file)
        writer.write(records[:1])
        writer.write(records[1:])
    assert [record for _, record in log.read(tmp_path / "log")] == records


def test_a_crash_between_the_two_renames_loses_nothing(tmp_path):
    for document in (b"\n\x26projects/p/databases/d/documents/a/old", b"\n\x26projects/p/databases/d/documents/a/new"):
        with google_export.writing_for_firebase(tmp_path) as write:
            write([document])
        (tmp_path / "firestore_export").rename(files.previous_of(tmp_path / "firestore_export"))
        ((_, _, record),) = google_export.Export(google_export.locate(tmp_path)).records()
        assert entities.to_document(record) == document


def test_a_hosted_export_has_several_parts_and_files_and_pads_its_blocks(tmp_path):
    overall = schema.Overall()
    for kind in ("a", "b"):
        (tmp_path / f"kind_{kind}").mkdir()
        for number in range(2):
            entity = schema.Entity(
                key={"app": b"e~shop", "path": {"steps": [{"collection": kind.encode(), "number": 7}]}}
            )
            with (tmp_path / f"kind_{kind}/output-{number}").open("wb") as file:
                log.Writer(file).write([entity.SerializeToString()])
                file.truncate(log.BLOCK_BYTES)
        part = schema.PartMetadata(outputs=[{"files": [b"output-0", b"output-1"]}])
        (tmp_path / f"kind_{kind}/x.export_metadata").write_bytes(part.SerializeToString())
        overall.parts.add(metadata_file=f"kind_{kind}/x.export_metadata".encode(), entity_count=2)
    with (tmp_path / "x.overall_export_metadata").open("wb") as file:
        log.Writer(file).write([b"3", overall.SerializeToString()])
    records = google_export.Export(google_export.locate(tmp_path)).records()
    names = [protos.Document.FromString(entities.to_document(record)).name for _, _, record in records]
    assert names == [f"projects/shop/databases/(default)/documents/{kind}/__id7__" for kind in "aabb"]
