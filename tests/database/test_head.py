"""Servers of storage formats 1 and 2 know nothing of slots, so they must not be able to read this format's Head."""

import msgspec
import pytest

from firebrick.database.head import Head


class EarlierHead(msgspec.Struct, array_like=True):
    epoch: int
    batch: int
    last: int
    ceiling: int
    horizon: int
    configured: int
    holder: bytes


def test_an_earlier_head_is_read_and_an_earlier_server_cannot_read_ours():
    fields = 1, 2, 3, 4, 5, 6, b"holder"
    head = Head.decode(msgspec.msgpack.encode(EarlierHead(*fields)))
    assert head == Head(*fields) == Head.decode(head.encode())
    with pytest.raises(msgspec.ValidationError):
        msgspec.msgpack.decode(head.encode(), type=EarlierHead)
