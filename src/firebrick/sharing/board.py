"""What the workers of one machine hold, in memory that they share. It makes their quotas the machine's.

Each worker has a column of counts that it alone writes. So there are no locks, and a worker that hangs holds up nobody.
The column of one that has died is wiped. Two workers that take the last of something in the same microsecond both get
it.

A column has no room for a count for each caller. A caller is counted in two *places*, chosen by a keyed hash, and is
taken to hold the lesser of their sums. That is never too little. It is too much only if both places are shared, and
nobody can choose whom they share with.
"""

import enum
import hashlib
import mmap
import os
from typing import TypeAlias

Places: TypeAlias = tuple[int, ...]
"""Where a caller is counted. Empty for one that has no limits of its own."""

_PLACES = 2 << 16
_CELL_BYTES = 8


class Count(enum.IntEnum):
    MEMORY = 0
    BUFFERED = 1
    LISTENERS = 2
    CALLS = 3
    STREAMS = 4
    CONNECTIONS = 5
    LINKS = 6  # those of the connections that are from other servers
    BACK_CHANNELS = 7


class State(enum.IntEnum):
    """Of a worker. The earlier, the fitter it is for a new client."""

    READY = 0
    STARTING = 1  # it takes connections, but requests wait
    STOPPING = 2
    GONE = 3
    AWAITED = 4  # it has never started


_COLUMN = len(Count) * (1 + _PLACES)  # the totals, and then the places of each count


class Board:
    """Make it before the workers are forked. Each then sets `me`."""

    def __init__(self, workers: int) -> None:
        self.me = 0
        self.workers = workers
        self.states = memoryview(mmap.mmap(-1, workers))
        self.states[:] = bytes([State.AWAITED]) * workers
        self._memory = mmap.mmap(-1, workers * _COLUMN * _CELL_BYTES)
        self.cells = memoryview(self._memory).cast("q")
        self._paid_until = memoryview(mmap.mmap(-1, _PLACES * _CELL_BYTES)).cast("d")
        self._key = os.urandom(16)

    def places_of(self, name: str) -> Places:
        digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=4, key=self._key).digest()
        return int.from_bytes(digest[:2]), _PLACES // 2 + int.from_bytes(digest[2:])

    def tally(self, count: Count, by_caller: Count | None = None) -> "Tally":
        """With `by_caller`, what each caller holds is added to that count's."""
        places = len(Count) + (count if by_caller is None else by_caller) * _PLACES
        return Tally(self, int(count), places)

    def totals(self, count: Count) -> list[int]:
        """By worker."""
        return self.cells[count::_COLUMN].tolist()

    def wipe(self, worker: int) -> None:
        size = _COLUMN * _CELL_BYTES
        self._memory[worker * size : (worker + 1) * size] = bytes(size)

    # Rates. All workers write these cells, so a request that is counted just as another is may go free.

    def paid_until(self, places: Places) -> float:
        return min(self._paid_until[places[0]], self._paid_until[places[1]])

    def pay_until(self, places: Places, time: float) -> None:
        cells, before = self._paid_until, self.paid_until(places)
        for place in places:
            if cells[place] == before or cells[place] < time:
                cells[place] = time


class Tally:
    """One worker's view of one count."""

    def __init__(self, board: Board, total: int, places: int) -> None:
        self.places_of = board.places_of
        self._cells = cells = board.cells
        self._mine = cells[board.me * _COLUMN : (board.me + 1) * _COLUMN]
        self._total = total
        self._totals = cells[total::_COLUMN]
        self._places = places

    def add(self, places: Places, amount: int) -> None:
        mine = self._mine
        mine[self._total] += amount
        for place in places:
            mine[self._places + place] += amount

    def elsewhere(self) -> int:
        """What the other workers hold."""
        return sum(self._totals) - self._mine[self._total]

    def elsewhere_of(self, places: Places) -> int:
        """The same for one caller."""
        if not places:
            return 0
        first, second = self._places + places[0], self._places + places[1]
        cells, mine = self._cells, self._mine
        return min(sum(cells[first::_COLUMN]) - mine[first], sum(cells[second::_COLUMN]) - mine[second])
