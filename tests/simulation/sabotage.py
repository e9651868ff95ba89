"""Ways to break the product, each of which the simulation must notice.

Each replaces a piece of a module's source as it is imported. When that code changes, change its entry to match.
"""

import importlib.machinery
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).parents[2] / "src"


class Edit(NamedTuple):
    file: str
    old: str
    new: str

    @property
    def path(self):
        return SOURCE / "firebrick" / self.file


SABOTAGE = {
    "retry-forgets": [Edit("commits/forwarding.py", "if retried_after is not None and (", "if False and (")],
}


def commit(name):
    """Call this before the product is imported."""
    sources = {}
    for edit in SABOTAGE[name]:
        source = sources.get(str(edit.path)) or edit.path.read_text(encoding="utf-8")
        assert source.count(edit.old) == 1, f"{edit.file} has {source.count(edit.old)} of {edit.old!r}"
        sources[str(edit.path)] = source.replace(edit.old, edit.new)
    get_code = importlib.machinery.SourceFileLoader.get_code

    def get_broken_code(loader, name):
        return compile(sources[loader.path], loader.path, "exec") if loader.path in sources else get_code(loader, name)

    importlib.machinery.SourceFileLoader.get_code = get_broken_code
