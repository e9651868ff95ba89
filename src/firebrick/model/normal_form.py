"""Putting an ordinary serialized `Document` in normal form, in one pass and without making a message of it.

The normal form is protobuf's deterministic one. For nearly every document that is the bytes as they came, with each
map's entries sorted. The pass accepts only what is plainly valid and encoded as protobuf would encode it: short names
that do not start with "_", shallow nesting, and values that need no checks. `admission` deals with the rest.
"""

from typing import Final

from librt.strings import BytesWriter, read_i32_le, read_i64_le
from mypy_extensions import i64

from firebrick.model import decoding, limits

_DEPTH: Final = 10
_NAME_BYTES: Final = limits.FIELD_PATH_BYTES // (_DEPTH + 2)  # which is under 128, so a length takes one byte
_REMEMBERED_BYTES: Final = 4 * limits.MIB
_ARRAY_BYTES: Final = limits.FIELD_VALUE_BYTES
_VECTOR_BYTES: Final = limits.VECTOR_DIMENSIONS * decoding.DOUBLE_BYTES
_DOUBLE_ELEMENT: Final = 0x19090A  # its first three bytes, backwards
_TOP_BITS: Final = -0x7F7F7F7F7F7F7F80  # of eight bytes
_UNDERSCORE: Final = 0x5F
_FIRST: Final = 0x0A  # the tags of a message's first two fields, if they have lengths
_SECOND: Final = 0x12
_LAST: Final = b"\xff"  # after a key, which protobuf puts after any longer one that it begins
_VECTOR_TYPE: Final = b"__type__"


class _Unusual(Exception):
    pass


def of_document(data: bytes) -> tuple[str, bytes] | None:
    """The name and the normal form of a `Document` that has only a name and fields, if it is ordinary."""
    try:
        start, end = _field(data, 0, len(data), _FIRST)
        return data[start:end].decode(), _entries(data, 0, end, len(data), _SECOND, 0) or data
    except (_Unusual, IndexError, UnicodeDecodeError):
        return None


class _Orders:
    """How to sort a map's entries, by their names. An app writes the same names in the same order again and again."""

    def __init__(self) -> None:
        self._known: dict[bytes, list[int]] = {}
        self._bytes = 0

    def of(self, names: bytes) -> list[int]:
        """Each name follows a byte with its length. The order is empty if they are sorted already."""
        order = self._known.get(names)
        if order is None:
            places: dict[str, int] = {}  # Latin-1 text sorts as its bytes do, and several times faster
            at = count = 0
            while at < len(names):
                start = at + 1
                at = start + names[at]
                _check_text(names, start, at)
                places[(names[start:at] + _LAST).decode("latin-1")] = count
                count += 1
            if count != len(places):
                raise _Unusual
            if self._bytes > _REMEMBERED_BYTES:
                self._known, self._bytes = {}, 0
            order = [places[key] for key in sorted(places)]
            order = self._known[names] = [] if order == list(range(count)) else order
            self._bytes += len(names) + 40 * count + 200
        return order


_orders: Final = _Orders()


def _entries(data: bytes, head: i64, at: i64, end: i64, tag: i64, depth: i64) -> bytes | None:
    """The bytes from `head` on with the entries from `at` on in normal form, or None if that is how they stand."""
    entries: list[bytes] = []
    names, first, is_typed, is_changed = BytesWriter(), at, False, False
    while at < end:
        start, stop = _field(data, at, end, tag)
        name_start, name_end = _field(data, start, stop, _FIRST)
        value_start, value_end = _field(data, name_end, stop, _SECOND)
        if value_end != stop or not 0 < name_end - name_start <= _NAME_BYTES:
            raise _Unusual
        if data[name_start] == _UNDERSCORE:
            if data[name_start:name_end] != _VECTOR_TYPE or not depth:
                raise _Unusual
            is_typed = True
        for place in range(name_start - 1, name_end):
            names.append(data[place])
        if (value := _value(data, value_start, stop, depth)) is None:
            entries.append(data[at:stop])
        else:
            entries.append(data[at:value_start] + value)
            is_changed = True
        at = stop
    order = _orders.of(names.getvalue())
    if is_typed:
        start, stop = decoding.doubles_of_vector(data, first, end)
        if not 0 < stop - start <= _VECTOR_BYTES:
            raise _Unusual
    if not (order or is_changed):
        return None
    parts = [entries[place] for place in order] if order else entries
    parts.insert(0, data[head:first])
    return b"".join(parts)


def _value(data: bytes, at: i64, end: i64, depth: i64) -> bytes | None:
    """The normal form of a `Value`, which is as long as it was; or None if that is how it stands."""
    tag: i64 = data[at] if at < end else 0
    if tag == decoding.STRING or tag == decoding.BYTES:
        start, stop = _field(data, at + 1, end, 0x01)  # these two tags have a second byte
        if tag == decoding.STRING:
            _check_text(data, start, stop)
    elif tag == decoding.INTEGER:
        stop = _past_varint(data, at + 1)
    elif tag == decoding.DOUBLE:
        stop = at + 9 if data[at + 8] & 0x7F != 0x7F else 0  # or else it may be NaN
    elif tag == decoding.BOOLEAN or tag == decoding.NULL:
        stop = at + 2 if data[at + 1] <= (1 if tag == decoding.BOOLEAN else 0) else 0
    elif tag == decoding.TIMESTAMP:
        start, stop = _field(data, at, end, tag)
        _check_time(data, start, stop)
    elif (tag == decoding.MAP or tag == decoding.ARRAY) and depth < _DEPTH:
        start, stop = _field(data, at, end, tag)
        if stop == end and tag == decoding.MAP:
            return _entries(data, at, start, end, _FIRST, depth + 1)
        if stop == end:
            return _elements(data, at, start, end, depth + 1)
    else:
        raise _Unusual
    if stop != end:
        raise _Unusual
    return None


def _elements(data: bytes, head: i64, at: i64, end: i64, depth: i64) -> bytes | None:
    """As `_entries`, for an array."""
    if end - at > _ARRAY_BYTES:
        raise _Unusual
    parts: list[bytes] = []
    copied, at = head, _past_doubles(data, at, end)
    while at < end:
        start, at = _field(data, at, end, _FIRST)
        if data[start] == decoding.ARRAY:
            raise _Unusual
        if (value := _value(data, start, at, depth)) is not None:
            parts.append(data[copied:start])
            parts.append(value)
            copied = at
    return b"".join(parts) + data[copied:end] if parts else None


def _past_doubles(data: bytes, at: i64, end: i64) -> i64:
    """Step quickly over the elements of a vector, or of any array that begins like one."""
    while at + decoding.DOUBLE_BYTES <= end and read_i32_le(data, at) & 0xFFFFFF == _DOUBLE_ELEMENT:
        if data[at + decoding.DOUBLE_BYTES - 1] & 0x7F == 0x7F:  # it may be NaN
            break
        at += decoding.DOUBLE_BYTES
    return at


def _check_time(data: bytes, at: i64, end: i64) -> None:
    """Whole microseconds from 1970 to 3058, where the seconds take a sixth byte. A zero is left out."""
    if at < end and data[at] == 0x08 and data[at + 1]:
        start, at = at, _past_varint(data, at + 1)
        if at - start > 6:
            raise _Unusual
    if at < end and data[at] == 0x10 and _past_varint(data, at + 1) == end:
        nanos = decoding.signed(data, at + 1, end)
        at = end if 0 < nanos < 1_000_000_000 and nanos % 1000 == 0 else at
    if at != end:
        raise _Unusual


def _check_text(data: bytes, at: i64, end: i64) -> None:
    if end - at <= 256:  # a look for ASCII is then quicker than a copy
        while at + 8 <= end and not read_i64_le(data, at) & _TOP_BITS:
            at += 8
        while at < end and data[at] < 0x80:
            at += 1
    if at < end:
        data[at:end].decode()


def _field(data: bytes, at: i64, end: i64, tag: i64) -> tuple[i64, i64]:
    """The span of the payload of the field at `at`, which must have this tag, and lie before `end`."""
    start = at + 2
    size: i64 = data[at + 1]
    if size >= 0x80:
        start = _past_varint(data, at + 1)
        size = decoding.signed(data, at + 1, start)
    if data[at] != tag or not 0 <= size <= end - start:
        raise _Unusual
    return start, start + size


def _past_varint(data: bytes, at: i64) -> i64:
    """It must be as short as can be, and have at most 64 bits."""
    end = decoding.past_varint(data, at)
    if end - at > 1 and (data[end - 1] == 0 or end - at > 10 or (end - at == 10 and data[end - 1] != 1)):
        raise _Unusual
    return end
