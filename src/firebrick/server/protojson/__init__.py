"""Between protobuf messages and their JSON form, for REST and WebChannel.

protobuf's own `json_format` looks each field's type up anew for every value, and is many times slower. Only the rarer
well-known types are left to it.
"""

from firebrick.server.protojson.columns import dumps, dumps_all, dumps_each
from firebrick.server.protojson.reading import loads, merge, parse
from firebrick.server.protojson.writing import to_data

__all__ = ["dumps", "dumps_all", "dumps_each", "loads", "merge", "parse", "to_data"]
