"""What goes wrong. A fault strikes as a server sends something, since that is when it has the most to lose."""

from tests.simulation.engine import Fate

_LONGEST_SECONDS = 6
_STALL_CHANCE = 0.3
_BATCH_WEIGHT = 5  # batches with rows are few among the hops, and the ones that matter
_OF_SERVERS = ["outage", "pause", "kill", "stop", "partition", "clock", "usurp"]


class Faults:
    def __init__(self, world):
        self.world = world
        self.stalls = []
        self.left = 0  # how many more may strike
        self.count = 0  # how many have
        self._storm_until = 0.0

    def strikes(self, kinds, weight=1):
        """One of these kinds that is to strike now, or None."""
        if self.world.now < self._storm_until:  # one fault often brings another, which meets the recovery from it
            weight *= 3
        if self.left <= 0 or self.world.rng.random() >= self.world.plan.strike_chance * weight:
            return None
        kind = self.world.rng.choice(self.world.plan.faults)
        if kind not in kinds:
            return None
        self.left -= 0.5 if kind in ("cut", "uncertain") else 1
        self._storm_until = self.world.now + 40 * self.world.plan.hop_seconds
        self.count += 1
        return kind


class Route:
    """One server's way to the engine and to the others."""

    def __init__(self, server, faults):
        self.parted_until = 0.0  # from the other servers
        self._server = server
        self._faults = faults
        self._world = faults.world
        self._outage_until = 0.0  # of the engine, for this server
        self.hangs_until = 0.0  # the same, but most of its calls wait, and none fails

    def __str__(self):
        return self._server.loop.name

    def delay(self, hop="", weight=1):
        """Of one hop of a kind. `weight` makes a fault more likely."""
        world = self._world
        seconds = world.plan.hop_seconds * (0.2 + 3 * (luck := world.rng.random()) ** 4)
        if luck < _STALL_CHANCE and hop in self._faults.stalls:
            seconds += world.plan.hop_seconds * 40 * world.rng.random()
        if self._faults.left > 0 and (kind := self._faults.strikes(["slow", *_OF_SERVERS], weight)):
            long = self.long_delay()
            world.trace(self, f"is struck: {kind}, {long:.3f} s")
            if kind == "slow":
                return seconds + long
            self._strike(kind, long)
        return seconds

    def long_delay(self):
        """From a few hops to several leases."""
        least = 3 * self._world.plan.hop_seconds
        return least * (_LONGEST_SECONDS / least) ** self._world.rng.random() ** 1.5

    def to_engine(self, is_batch, has_rows=False):
        hang = self.hangs_until - self._world.now
        hang = hang if hang > 0 and self._world.rng.random() < 0.6 else 0
        hop = f"{'sequencer' if self._server.is_sequencer else 'follower'}-{'batch' if is_batch else 'read'}"
        return self.delay(hop, _BATCH_WEIGHT if has_rows else 1) + hang

    def hop(self, socket):
        if self._faults.strikes(["cut"], weight=3):
            self._world.trace(self, "loses its connection with", socket.other.server.route)
            seconds = [self._world.rng.choice([0, self.delay(), self.long_delay()]) for _ in range(2)]
            self._world.after(self._world.rng.choice([0, self.delay()]), socket.cut, *seconds)
        return self.delay("message")

    def fails_read(self):
        return self._world.now < self._outage_until

    def fate(self, is_empty):
        if self.fails_read():
            return self._world.rng.choice([Fate.REFUSED, Fate.NEVER_LANDS])
        if self._faults.strikes(["uncertain"], weight=3 if is_empty else 10):
            fate = self._world.rng.choice([*Fate, Fate.LANDS_LATE])
            self._world.trace(self, "has a batch fail:", fate.name)
            return fate
        return None

    def heal(self):
        self.parted_until = self._outage_until = self.hangs_until = 0.0
        self._server.loop.pause(0)

    def _strike(self, kind, seconds):
        world, server = self._world, self._server
        if kind == "outage":
            self._outage_until = world.now + seconds
        elif kind == "partition":
            self.parted_until = world.now + seconds
        elif kind == "pause":
            server.loop.pause(seconds)
        elif kind == "clock":
            server.loop.clock_error += world.rng.choice([-seconds, seconds])
        elif kind == "kill":
            world.after(0, server.kill)
        elif kind == "usurp":
            for each in server.fleet.serving:
                if each.is_sequencer and world.rng.random() < 0.6:  # so it is slow to find out
                    each.route.hangs_until = world.now + 200 * world.plan.hop_seconds * world.rng.random()
            world.rng.choice([each for each in server.fleet.serving if not each.is_sequencer] or [server]).usurp()
        else:
            server.stop()
