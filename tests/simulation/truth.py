"""Every version of every document that reached the engine, taken from the batches as they land.

It reads the Documents and History rows, and so does not depend on the Changelog or on anything that a server remembers.
"""

import bisect
import collections

from firebrick.database.config import Config
from firebrick.database.layout import FIRST_DATABASE_ID, Layout, path_of
from firebrick.model.documents import Document
from tests.simulation.schema import Version
from tests.simulation.world import Violation

_LAYOUT = Layout(FIRST_DATABASE_ID)
_TABLE = len(_LAYOUT.base)  # where a key names its table, in any generation


class Truth:
    def __init__(self):
        self.commits = collections.defaultdict(dict)  # by time and path: the new fields, or None. A clear has no paths.
        self.configs = {}  # by time
        self.landings = 0  # of batches that changed a document
        self._timeline = None

    def hear(self, rows):
        versions, ends = [], []
        for key, row in rows.items():
            if row is None:
                continue
            table = key[_TABLE:] if key.startswith(_LAYOUT.generations) else b""
            if table.startswith(b"D"):
                versions.append((path_of(table[1:]), row))
            elif table.startswith(b"HD"):
                path = path_of(table[2:-8])
                versions.append((path, row))
                ends.append((path, int.from_bytes(key[-8:])))
            elif key.startswith(_LAYOUT.config) and (time := int.from_bytes(row[:8])) not in self.configs:
                config = self.configs[time] = Config.decode(row[8:])
                if time and time == config.cleared_at:
                    self.commits[time], self._timeline = {}, None
        for path, row in versions:
            document = Document(row, path)
            if self.commits[document.commit_time].setdefault(path, document.fields) != document.fields:
                raise Violation(f"two commits wrote {path} at {document.commit_time}")
        for path, time in ends:
            self.commits[time].setdefault(path, None)
        if versions:
            self.landings += 1
            self._timeline = None

    @property
    def timeline(self):
        self._timeline = self._timeline or Timeline(self.commits)
        return self._timeline


class Timeline:
    """`states[n]` is the database after its first n commits."""

    def __init__(self, commits):
        self.times = sorted(commits)
        self.states = [{}]
        for time in self.times:
            changed = {path: fields and Version(time, fields) for path, fields in commits[time].items()}
            state = self.states[-1] | changed if changed else {}
            self.states.append({path: version for path, version in state.items() if version})

    def place_of(self, time):
        """How many commits there had been by then."""
        return bisect.bisect(self.times, time)

    def at(self, time):
        return self.states[self.place_of(time)]
