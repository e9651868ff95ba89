"""Functions of maps. A key whose value is absent is left out."""

from firebrick.model.values import ABSENT, Fields, Value
from firebrick.pipeline.functions.table import ANY, MAP, STRING, check_parts, define


def _set(fields: Fields, *pairs: Value) -> Fields:
    check_parts(fields, *pairs)
    merged = {**fields, **dict(zip(pairs[::2], pairs[1::2], strict=True))}
    return {key: value for key, value in merged.items() if value is not ABSENT}


def _merge(*maps: Fields) -> Fields:
    check_parts(*maps)
    return {key: value for fields in maps for key, value in fields.items()}


def _entries(fields: Fields) -> list[Fields]:
    return [{"k": key, "v": fields[key]} for key in sorted(fields)]


define("map", lambda *pairs: _set({}, *pairs), repeated=(STRING, ANY), grows=True)
define("map_get", lambda fields, key: fields.get(key, ABSENT), MAP, STRING, mismatch=ABSENT)
define("get_field", lambda fields, key: fields.get(key, ABSENT), MAP, STRING, mismatch=ABSENT)
define("map_set", _set, MAP, STRING, ANY, repeated=(STRING, ANY), mismatch=ABSENT, grows=True)
define("map_remove", lambda fields, *keys: {k: fields[k] for k in fields.keys() - keys}, MAP, repeated=(STRING,))
define("map_merge", _merge, MAP, repeated=(MAP,), grows=True)
define("map_keys", sorted, MAP)
define("map_values", lambda fields: [fields[key] for key in sorted(fields)], MAP)
define("map_entries", _entries, MAP, grows=True)
