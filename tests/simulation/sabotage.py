"""Ways to break the product, each of which the simulation must notice. The numbers are those of `database/office.py`.

Each replaces a piece of a module's source as it is imported. When that code changes, change its entry to match.
"""

import importlib.machinery
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).parents[2] / "src"


class Edit(NamedTuple):
    module: str
    old: str
    new: str
    having: str = ""  # the kind of run that finds it soonest, for `--having`

    @property
    def path(self):
        return SOURCE / "firebrick" / f"{self.module}.py"

    def source(self):
        source = self.path.read_text(encoding="utf-8")
        assert source.count(self.old) == 1, f"{self.module} has {source.count(self.old)} of {self.old!r}"
        return source.replace(self.old, self.new)


SABOTAGE = {
    "1-tickets-share-a-written-key": Edit("database/key_times", "self.latest(writes) > since", "False", "hot"),
    "1-a-ticket-reads-from-another": Edit(
        "database/key_times", "self.latest(touch.reads) > since", "False", "conditions"
    ),
    "1-a-ticket-writes-a-key-twice": Edit(
        "database/key_times", "self.latest(writes) > since", "time > self.latest(writes) > since", "hot"
    ),
    "2-a-build-does-not-guard-its-documents": Edit(
        "database/office", "keys += changes.reads", "pass", "indexes,long,sequencer-batch"
    ),
    "3-drafts-ignore-tickets": Edit("database/sequencer", "is_stale = ticketed > began or", "is_stale =", "hot"),
    "3-groups-ignore-tickets": Edit("database/sequencer", "ticketed.get(staged.key, 0) > began", "False", "hot"),
    "3-the-overlay-keeps-ticketed-keys": Edit(
        "database/office", "self._evict(keys)", "pass", "hot,long,sequencer-read"
    ),
    "4-a-ticket-ignores-locks": Edit(
        "database/office", "any_path(locks.may_cover, touch.writes)", "False", "transactions"
    ),
    "4-a-transaction-reads-before-a-ticket": Edit(
        "database/sequencer", "self.office.written.latest(keys)", "0", "transactions"
    ),
    "5-flush-does-not-wait-for-tickets": Edit(
        "database/leader", "await self._timeline.reach(given)", "pass", "cut,crowd,follower-batch"
    ),
    "5-an-uncertain-ticket-is-forwarded": Edit(
        "database/writer", "isinstance(error, Uncertain) and pending.commits", "False", "uncertain"
    ),
    "5-a-retry-does-not-look-for-its-answer": Edit(
        "commits/forwarding", "if retried_after is not None:", "if False:", "cut"
    ),
    "6-a-failure-takes-no-ticket": Edit("database/writer", "failure = error", "raise", "conditions"),
    "6-an-empty-ticket-is-answered-before-its-swap": Edit(
        "database/writer",
        "        report, entry =",
        "        _answer(() if pending.commits else parcels, True)\n        report, entry =",
        "conditions,usurp,three",
    ),
    "7-a-new-sequencer-fences-nothing": Edit("database/leader", "if head.slots:", "if False:", "usurp"),
    "7-a-deposed-sequencer-revives-a-slot": Edit(
        "database/slots",
        "epoch, _, ticket = _VALUE.unpack(row) if row else (0, 0, 0)",
        "epoch, _, ticket = _VALUE.unpack(row) if row else (0, 0, 0)\n"
        "        if epoch != self._epoch:\n"
        "            position = await self._store.apply({}, fence := Swap(swap.key, row, self._value(0)))\n"
        "            self.give_back(fence)\n"
        "            return False, position",
        "usurp,crowd,three,wide",
    ),
    "7-a-slot-repeats-its-value": Edit(
        "database/slots", "Swap(swap.key, row, self._value(ticket))", "Swap(swap.key, row, row)", "uncertain"
    ),
    "8-time-closes-before-subscribers-hear": Edit(
        "database/ticket", "if self.has_written and (wanted := self._feed.wanted):", "if wanted := None:", "triggers"
    ),
    "8-a-writer-answers-before-time-closes": Edit(
        "database/office",
        "await self._timeline.reach(report.last)",
        "if report.position:\n            return self.closed\n        await self._timeline.reach(report.last)",
    ),
    "8-the-position-is-the-last-and-not-the-greatest": Edit(
        "database/office", "max(timeline.position, position)", "position", "long,wide,message"
    ),
    "8-a-ticket-names-no-declarations": Edit(
        "database/office", "ask.declarations != terms.declarations", "False", "stranger,counts"
    ),
    "8-a-ticket-ignores-cascades": Edit("database/office", "is_barred is not None and", "False and", "cascades"),
    "9-readers-trust-the-head": Edit("database/head", "self.last <= time and not self.slots", "self.last <= time"),
    "9-readers-skip-gaps-in-the-changelog": Edit(
        "database/snapshot", "        if head.slots:\n", "        if False:\n", "past,long,wide,follower-batch"
    ),
    "9-an-entry-spans-a-ticket": Edit(
        "database/batch", "if pending.follows_ticket:", "if False:", "triggers,crowd,wide,sequencer-batch"
    ),
    "10-a-config-change-does-not-drain": Edit(
        "database/sequencer", "and office.has_open_tickets:", "and False:", "indexes,uncertain,crowd,follower-batch"
    ),
    "10-a-ticket-may-have-an-old-config": Edit("database/office", "self.written.floor = time", "pass", "indexes"),
}

RARE = {
    "3-the-overlay-keeps-ticketed-keys",
    "5-flush-does-not-wait-for-tickets",
    "7-a-deposed-sequencer-revives-a-slot",
    "8-the-position-is-the-last-and-not-the-greatest",
    "10-a-config-change-does-not-drain",
}
"""Those that take many seconds to find."""


def commit(name):
    """Call this before the product is imported."""
    path, source = str(SABOTAGE[name].path), SABOTAGE[name].source()
    get_code = importlib.machinery.SourceFileLoader.get_code

    def get_broken_code(loader, module):
        return compile(source, path, "exec") if loader.path == path else get_code(loader, module)

    importlib.machinery.SourceFileLoader.get_code = get_broken_code
