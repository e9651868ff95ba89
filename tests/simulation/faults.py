"""What goes wrong. A fault strikes as a server sends something, since that is when it has the most to lose."""

from tests.simulation.engine import Fate

_OF_SERVERS = ["outage", "pause", "kill", "stop", "partition", "clock"]


class Faults:
    def __init__(self, world):
        self.world = world
        self.left = 0  # how many more may strike
        self.has_struck = False

    def strikes(self, kinds, weight=1):
        """One of these kinds that is to strike now, or None."""
        if self.left <= 0 or self.world.rng.random() >= self.world.plan.strike_chance * weight:
            return None
        kind = self.world.rng.choice(self.world.plan.faults)
        if kind not in kinds:
            return None
        self.left -= 1
        self.has_struck = True
        return kind


class Route:
    """One server's way to the engine and to the others."""

    def __init__(self, server, faults):
        self.parted_until = 0.0  # from the other servers
        self._server = server
        self._faults = faults
        self._world = faults.world
        self._outage_until = 0.0  # of the engine, for this server

    def __str__(self):
        return self._server.loop.name

    def delay(self, weight=1):
        world = self._world
        seconds = world.plan.hop_seconds * (0.2 + 3 * world.rng.random() ** 4)
        if self._faults.left and (kind := self._faults.strikes(["slow", *_OF_SERVERS], weight)):
            long = self.long_delay()
            world.trace(self, f"is struck: {kind}, {long:.3f} s")
            if kind == "slow":
                return seconds + long
            self._strike(kind, long)
        return seconds

    def long_delay(self):
        """From a few hops to several leases."""
        return 0.005 * 1000 ** self._world.rng.random()

    def hop(self, socket):
        if self._faults.strikes(["cut"], weight=3):
            self._world.trace(self, "loses its connection with", socket.other.server.route)
            seconds = [self._world.rng.choice([0, self.delay(), self.long_delay()]) for _ in range(2)]
            self._world.after(self._world.rng.choice([0, self.delay()]), socket.cut, *seconds)
        return self.delay()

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
        self.parted_until = self._outage_until = 0.0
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
        else:
            server.stop()
