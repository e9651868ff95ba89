"""Which format a file's name stands for."""

from pathlib import PurePath

from firebrick.model.errors import InvalidArgument
from firebrick.transfer import jsonl

TABLES = ("csv", "parquet")

_BY_SUFFIX = {**dict.fromkeys(jsonl.SUFFIXES, "jsonl"), ".csv": "csv", ".parquet": "parquet"}
_OTHER_TABLES = (
    "arrow avro db duckdb feather h5 hdf5 ipc json numbers ods orc parq pq psv sql sqlite sqlite3 tab tsv xls xlsb "
    "xlsm xlsx"
)
_COMPRESSED = ("bz2", "gz", "xz", "zip", "zst")


def to_write(name: str) -> str:
    """A folder called `orders.xlsx` would pass for success, so such a name is refused."""
    suffix = PurePath(name).suffix.lower()
    if suffix[1:] in (*_OTHER_TABLES.split(), *_COMPRESSED):
        raise InvalidArgument(
            f"Firebrick writes no {suffix} files. End the name in .parquet, .csv or .jsonl, or give a folder's name."
        )
    return _BY_SUFFIX.get(suffix, "google")


def to_read(name: str) -> str:
    """Of a file. Any that is not a table is taken for JSON Lines."""
    suffix = PurePath(name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix != ".json" and suffix[1:] in ("parquet", *_OTHER_TABLES.split()):
        raise InvalidArgument(f"Firebrick imports no {suffix} files. Save the table as .csv.")
    return "jsonl"
