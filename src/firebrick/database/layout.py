"""Where everything lives in the one ordered key space. This is storage format 3.

    00 f                                  the format version
    00 i, 00 j                            traffic samples, which `insight.history` lays out
    00 r                                  revision of the system table, swapped by each change to it
    00 s  key                             the system table: database ids, keys, servers
    00 u                                  usage by day, which `insight.daily` lays out

    db a                                  Head, swapped by each batch of the sequencer's
    db b                                  Config, after the time at which it was set
    db b  end-time                        an earlier Config, for servers that have not yet closed that time
    db c  time part                       Changelog, one entry for each run of commits in a batch
    db d  number                          slots, one of which each batch of another server's swaps
    db e  key                             kept rows: unversioned, and they survive a clear

    db g gen D  depth path                Documents
    db g gen H  (a D or I key) end-time   History: the row as it was until then
    db g gen I  00 collection-id path     every document, by collection id
    db g gen I  01 collection field kind value path          automatic single-field indexes
    db g gen I  02 index-id [collection] values path         composite and collection-group indexes
    db g gen X  key                       hidden rows: unversioned, and they go with a clear

`db` and `gen` are four bytes each; clearing a database starts a new generation. Paths and values are `order` keys.
Because the depth comes first, a collection's documents are contiguous and its subcollections are elsewhere, while
the documents of one depth are in `__name__` order.

Every D and I row starts with the time at which it appeared. An I row then holds a *locator*, the `depth path` of
its document. No D or I key is a prefix of another, so History is sorted by key and then by time.

The Config says which fields have single-field rows. In format 1 all had, which is what its Configs decode to. Formats 1
and 2 had no slots, and their Heads decode to none. So a server upgrades either by changing the format version alone.
"""

from typing import Final

from firebrick.model import order

FORMAT_VERSION: Final = 3
FORMAT_KEY: Final = b"\x00f"
UNFINISHED_COPY: Final = b"unfinished copy"  # in place of the format version, while `firebrick copy` fills a store
SYSTEM_REVISION_KEY: Final = b"\x00r"
SYSTEM_PREFIX: Final = b"\x00s"
FIRST_DATABASE_ID: Final = 1 << 24  # so that no database's keys start with 00

ORDERED: Final = b"\x01"
CONTAINS: Final = b"\x02"  # the kinds of single-field row


def stamp(time: int) -> bytes:
    return time.to_bytes(8, "big")


def locator(path: str) -> bytes:
    return b"%b%b\x00" % ((path.count("/") // 2).to_bytes(1, "big"), order.path_prefix(path))


def path_of(locator: bytes) -> str:
    return order.parse_path_key(locator[1:])


class Layout:
    """The keys of one generation of one database."""

    def __init__(self, database_id: int, generation: int = 0) -> None:
        self.prefix = database_id.to_bytes(4)
        self.generation = generation
        self.head = self.prefix + b"a"
        self.config = self.prefix + b"b"
        self.generations = self.prefix + b"g"
        self.base = self.generations + generation.to_bytes(4)
        self.documents = self.base + b"D"
        self.history = self.base + b"H"
        self.indexes = self.base + b"I"
        self.groups = self.indexes + b"\x00"
        self.single_fields = self.indexes + b"\x01"

    def __reduce__(self) -> tuple[object, ...]:
        """A compiled class does not pickle by itself."""
        return Layout, (int.from_bytes(self.prefix), self.generation)

    def at_generation(self, generation: int) -> "Layout":
        return self if generation == self.generation else Layout(int.from_bytes(self.prefix), generation)

    def changelog(self, time: int) -> bytes:
        return self.prefix + b"c" + stamp(time)

    def slot(self, number: int) -> bytes:
        return self.prefix + b"d" + number.to_bytes(4)

    def kept(self, key: bytes) -> bytes:
        return self.prefix + b"e" + key

    def hidden(self, key: bytes) -> bytes:
        return self.base + b"X" + key

    def document(self, path: str) -> bytes:
        return self.documents + locator(path)

    def group(self, collection_id: str) -> bytes:
        return self.groups + order.text(collection_id)

    def single_field(self, collection: str, field: tuple[str, ...], kind: bytes) -> bytes:
        return self.single_fields + order.path_key(collection) + b"".join(map(order.text, field)) + kind

    def composite(self, index_id: int) -> bytes:
        return self.indexes + b"\x02" + index_id.to_bytes(4)

    def versions(self, key: bytes) -> bytes:
        """How the History keys of a D or I key, or of a bound on such keys, begin."""
        return self.history + key[len(self.base) :]

    def live(self, history_key: bytes) -> bytes:
        """The D or I key of which a History row is an old version."""
        return self.base + history_key[len(self.history) : -8]
