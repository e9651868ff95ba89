"""Bounds on what callers hold. Each is divided in the same way:

    0                              1/2                  3/4                  all
    | any end user, up to a limit   | end users who      | backends only      |
    | of their own                  | hold little        |                    |

So a crowd shuts out neither backends nor the ordinary user. In `dev`, every caller counts as a backend.
"""

import asyncio
import math
from typing import Final

from firebrick.model.errors import ResourceExhausted
from firebrick.model.limits import MIB
from firebrick.sharing.board import Places, Tally
from firebrick.sharing.turns import Lane, Turns

_ANY_USERS_SHARE: Final = 0.5
_USERS_SHARE: Final = 0.75
_LITTLE: Final = 1 / 16  # of what one end user may hold


class Account:
    """One user, signed-out address or key."""

    def __init__(self, turns: Turns, memory: "Quota", is_backend: bool) -> None:
        self.lane = Lane(turns, is_backend)
        self.memory = memory
        self.is_backend = is_backend
        self.held: dict[Quota, int] = {}
        self.gates: dict[object, asyncio.Lock] = {}  # by executor
        self.calls = 0  # in progress, with streams
        self.paid_until = 0.0  # each request moves this ahead in time, by the caller's rate
        self.places: Places = ()  # on the board, for an end user of a worker


class Quota:
    """`things` and the two settings are for the text of a refusal. With `in_bytes`, that gives the limits in MiB."""

    def __init__(
        self, things: str, total: int, setting: str, per_user: int, user_setting: str = "", in_bytes: bool = False
    ) -> None:
        self.held = 0
        self.tally: Tally | None = None  # in a worker
        self._things = things
        self._total = total
        self._setting = setting
        self._per_user = per_user
        self._user_setting = user_setting or setting
        self._in_bytes = in_bytes
        self._any_users = math.ceil(total * _ANY_USERS_SHARE)
        self._users = math.ceil(total * _USERS_SHARE)
        self._little = max(math.ceil(per_user * _LITTLE), min(per_user, 4))

    def allows(self, account: Account, own: int, held: int) -> bool:
        """Whether the caller may hold `own`, when that makes `held` in all. Other workers' are added to both."""
        if self.tally is not None:
            own, held = own + self.tally.elsewhere_of(account.places), held + self.tally.elsewhere()
        if account.is_backend:
            return held <= self._total
        return own <= self._per_user and held <= (self._users if own <= self._little else self._any_users)

    def check(self, account: Account, own: int, held: int) -> None:
        if self.allows(account, own, held):
            return
        if self.tally is not None:
            own += self.tally.elsewhere_of(account.places)
        if own > self._per_user and not account.is_backend:
            limit = f"{self._per_user / MIB:g} MiB" if self._in_bytes else str(self._per_user)
            raise ResourceExhausted(
                f"You have reached your limit of {limit} for {self._things} ({self._user_setting})."
            )
        raise self.refusal()

    def refusal(self) -> ResourceExhausted:
        return ResourceExhausted(
            f"The server has no more room for {self._things} ({self._setting}). Try again with back-off."
        )

    def change(self, account: Account, amount: int) -> None:
        """Take more, or give some back. Raises ResourceExhausted."""
        own = account.held.get(self, 0) + amount
        if amount > 0:
            self.check(account, own, self.held + amount)
        self.held += amount
        if self.tally is not None:
            self.tally.add(account.places, amount)
        if own:
            account.held[self] = own
        else:
            account.held.pop(self, None)


class Tab:
    """What one call, transaction or listener holds on its caller's account, to be given back all at once."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self._held: dict[Quota, int] = {}
        self._is_closed = False

    def add(self, quota: Quota, amount: int) -> None:
        """Raises ResourceExhausted, and then holds what it did before."""
        if amount and not self._is_closed:
            quota.change(self.account, amount)
            self._held[quota] = self.amount_of(quota) + amount

    def amount_of(self, quota: Quota) -> int:
        return self._held.get(quota, 0)

    def set(self, quota: Quota, amount: int) -> None:
        self.add(quota, amount - self.amount_of(quota))

    def set_memory(self, size: int) -> None:
        self.set(self.account.memory, size)

    def close(self) -> None:
        """Whatever is added later is free: what it would have paid for has gone."""
        self._is_closed = True
        while self._held:
            quota, amount = self._held.popitem()
            quota.change(self.account, -amount)
