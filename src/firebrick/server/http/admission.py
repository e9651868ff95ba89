"""Which connections the server has room for."""

from collections import Counter

from firebrick.server.http.connection import Connection
from firebrick.server.http.proxies import Proxies, subscriber_of
from firebrick.sharing.board import Board, Count

_SHARED = 0.75  # of the capacity. The rest is kept for addresses that hold few, so that one cannot shut the others out.
_FEW = 100


class Admission:
    """A connection that there is no room for is *surplus*: it is kept for a moment, to be told so."""

    def __init__(self, capacity: int, proxies: Proxies, board: Board | None = None) -> None:
        """With a `board`, the capacity is that of all the machine's workers together."""
        self.by_address: Counter[str] = Counter()
        """Without the surplus."""
        self._capacity = capacity
        self._surplus_capacity = min(max(capacity // 4, 8), 256)  # out of the files that the process keeps
        self._proxies = proxies
        self._tally = board.tally(Count.CONNECTIONS) if board else None
        self._admitted: set[Connection] = set()
        self._surplus: set[Connection] = set()

    def __len__(self) -> int:
        return len(self._admitted) + len(self._surplus)

    def all(self) -> list[Connection]:
        return [*self._admitted, *self._surplus]

    def admit(self, connection: Connection) -> bool:
        """Returns False if there is not even room to refuse it."""
        if self._has_room_for(host := connection.peer[0]):
            self._admitted.add(connection)
            self._count(host, 1)
        elif len(self._surplus) < self._surplus_capacity:
            self._surplus.add(connection)
            connection.is_surplus = True
        else:
            return False
        return True

    def _has_room_for(self, host: str) -> bool:
        tally = self._tally
        held = len(self._admitted) + (tally.elsewhere() if tally else 0)
        if held < self._capacity * _SHARED:
            return True
        address = subscriber_of(host)
        own = self.by_address[address] + (tally.elsewhere_of(tally.places_of(address)) if tally else 0)
        return (own < _FEW or self._proxies.trusts(host)) and held < self._capacity

    def _count(self, host: str, change: int) -> None:
        self.by_address[address := subscriber_of(host)] += change
        if not self.by_address[address]:
            del self.by_address[address]
        if self._tally:
            self._tally.add(self._tally.places_of(address), change)

    def forget(self, connection: Connection) -> None:
        self._surplus.discard(connection)
        if connection in self._admitted:
            self._admitted.remove(connection)
            self._count(connection.peer[0], -1)
