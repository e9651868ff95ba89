import contextlib

import grpc
import pytest

from firebrick.model import codec, protos


@contextlib.contextmanager
def fails(code, text=""):
    """Expects a raw gRPC call to end with this status, and with `text` in its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, text) == (
        code,
        text if text in caught.value.details() else caught.value.details(),
    )


def update(database, path, fields, **more):
    """A `Write`. Values may be plain, or `Value` messages."""
    write = protos.Write(update={"name": f"{database}/documents/{path}"}, **more)
    for name, value in fields.items():
        write.update.fields[name].CopyFrom(value if isinstance(value, protos.Value) else codec.encode(value))
    return write


def fill(db, documents):
    batch = db.batch()
    for path, fields in documents.items():
        batch.set(db.document(path), fields)
    batch.commit()


def ids(query, **options):
    return [snapshot.id for snapshot in query.stream(**options)]
