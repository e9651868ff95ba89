"""Reading one short string field of a stored document without parsing the rest.

Most rules compare one such field, an owner's uid, and parsing the document for it costs more than all else that they
do. So look for the bytes with which the field's entry begins:

    12 <length>  0a <length> name  12 <length>  8a 01 <length> text

The same bytes could lie inside a nested map, or in a string that a user wrote. They are the document's own entry
exactly when stepping over whole entries from the start lands on them.
"""

import functools
from collections.abc import Callable

from firebrick.model.documents import HEADER_BYTES

_SHORT = 128  # lengths below this take one byte


@functools.lru_cache(maxsize=256)
def string_reader(name: str) -> Callable[[bytes], str | None]:
    """A function from a document's row to this field's text, or to None if the document has to be parsed after all."""
    key = name.encode()
    if len(key) >= _SHORT:
        return lambda row: None
    marker = b"\x0a%c%b\x12" % (len(key), key)
    to_value = len(marker) + 3

    def read(row: bytes) -> str | None:
        entry, at = row.find(marker) - 2, HEADER_BYTES
        while at < entry:  # each part of a Document is a one-byte tag, a length, and that many bytes
            length = row[at + 1]
            if length < _SHORT:
                at += 2 + length
            elif row[at + 2] < _SHORT:
                at += 3 + length - _SHORT + row[at + 2] * _SHORT
            else:
                return None
        value = at + to_value
        if at != entry or row[at] != 0x12 or row[at + 1] >= _SHORT or not row.startswith(b"\x8a\x01", value):
            return None
        return row[value + 3 : at + 2 + row[at + 1]].decode()

    return read
