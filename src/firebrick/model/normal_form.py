"""Putting an ordinary serialized `Document` in normal form, in one pass and without making a message of it.

The normal form is protobuf's deterministic one. For nearly every document that is the bytes as they came, with each
map's entries sorted. The pass accepts only what is plainly valid and encoded as protobuf would encode it: short names
that do not start with "_", shallow nesting, and values that need no checks. `admission` deals with the rest.
"""

from typing import Final

from librt.strings import BytesWriter

from firebrick.model import decoding, limits

_DEPTH: Final = 10
_NAME_BYTES: Final = limits.FIELD_PATH_BYTES // (_DEPTH + 2)  # which is under 128, so a length takes one byte
_REMEMBERED_BYTES: Final = 4 * limits.MIB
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
        return data[start:end].decode(), data[:end] + _entries(data, end, len(data), _SECOND, 0)
    except (_Unusual, IndexError, UnicodeDecodeError):
        return None


class _Orders:
    """How to sort a map's entries, by their names. An app writes the same names in the same order again and again."""

    def __init__(self) -> None:
        self._known: dict[bytes, list[int]] = {}
        self._bytes = 0

    def of(self, names: bytes) -> list[int]:
        """Each name follows a byte with its length."""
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
            order = self._known[names] = [places[key] for key in sorted(places)]
            self._bytes += len(names) + 40 * count + 200
        return order


_orders: Final = _Orders()


def _entries(data: bytes, at: int, end: int, tag: int, depth: int) -> bytes:
    entries: list[bytes] = []
    names, is_typed = BytesWriter(), False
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
        value = _value(data, value_start, stop, depth)
        entries.append(data[at:stop] if value is None else data[at:value_start] + value)
        at = stop
    result = b"".join([entries[place] for place in _orders.of(names.getvalue())])
    if is_typed:
        first, last = decoding.doubles_of_vector(result, 0, len(result))
        if not 0 < last - first <= limits.VECTOR_DIMENSIONS * decoding.DOUBLE_BYTES:
            raise _Unusual
    return result


def _value(data: bytes, at: int, end: int, depth: int) -> bytes | None:
    """The normal form of a `Value`, which is as long as it was; or None if that is how it stands."""
    tag = data[at] if at < end else 0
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
        if stop == end:
            is_map = tag == decoding.MAP
            inner = _entries(data, start, end, _FIRST, depth + 1) if is_map else _elements(data, start, end, depth + 1)
            return None if inner is None else data[at:start] + inner
    else:
        raise _Unusual
    if stop != end:
        raise _Unusual
    return None


def _elements(data: bytes, at: int, end: int, depth: int) -> bytes | None:
    if end - at > limits.FIELD_VALUE_BYTES:
        raise _Unusual
    parts: list[bytes] = []
    copied = at
    while at < end:
        start, at = _field(data, at, end, _FIRST)
        if data[start] == decoding.ARRAY:
            raise _Unusual
        if (value := _value(data, start, at, depth)) is not None:
            parts.append(data[copied:start])
            parts.append(value)
            copied = at
    return b"".join(parts) + data[copied:end] if parts else None


def _check_time(data: bytes, at: int, end: int) -> None:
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


def _check_text(data: bytes, at: int, end: int) -> None:
    if end - at <= 32:  # a look at each byte is then quicker than a copy
        while at < end and data[at] < 0x80:
            at += 1
    if at < end:
        data[at:end].decode()


def _field(data: bytes, at: int, end: int, tag: int) -> tuple[int, int]:
    """The span of the payload of the field at `at`, which must have this tag, and lie before `end`."""
    start, size = at + 2, data[at + 1]
    if size >= 0x80:
        start = _past_varint(data, at + 1)
        size = decoding.signed(data, at + 1, start)
    if data[at] != tag or size < 0 or start + size > end:
        raise _Unusual
    return start, start + size


def _past_varint(data: bytes, at: int) -> int:
    """It must be as short as can be, and have at most 64 bits."""
    end = decoding.past_varint(data, at)
    if end - at > 1 and (data[end - 1] == 0 or end - at > 10 or (end - at == 10 and data[end - 1] != 1)):
        raise _Unusual
    return end
