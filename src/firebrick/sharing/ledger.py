"""A server's quotas, and the accounts of its callers."""

from time import perf_counter
from typing import Final

from firebrick.model.caller import Caller
from firebrick.model.errors import ResourceExhausted
from firebrick.model.limits import KIB, MIB
from firebrick.settings import Settings
from firebrick.sharing.board import Board, Count
from firebrick.sharing.quotas import Account, Quota
from firebrick.sharing.turns import Turns

_BURST_SECONDS: Final = 2  # a caller who has been quiet may spend this much of its rate at once
_BYTES_PER_REQUEST: Final = 4 * KIB  # a large request counts as one for each so many bytes, which take as long to parse
_BUFFERED_PER_USER: Final = 64 * MIB  # the largest request, but too little to crowd other users out
_USERS_TO_FILL_MEMORY: Final = 8
_TRANSACTIONS_PER_USER: Final = 100  # the web and mobile SDKs open none
# Every write to a collection is checked against each query that open transactions have made of it.
_RANGES_PER_USER: Final = 20
_USERS_RANGES: Final = 128
_FORGETTING_SECONDS: Final = 5
_FIXED: Final = "a fixed quota"


class Ledger:
    def __init__(self, settings: Settings, board: Board | None = None) -> None:
        self.board = board
        self.turns = Turns()
        memory, per_caller = settings.memory_mib * MIB, settings.max_streams_per_caller
        self.memory = Quota("memory", memory, "--max-memory-mib", memory // _USERS_TO_FILL_MEMORY, in_bytes=True)
        self.buffered = Quota(
            "large requests and responses", settings.max_buffered_mib * MIB, "--max-buffered-mib", _BUFFERED_PER_USER,
            in_bytes=True,
        )  # fmt: skip
        self.listeners = Quota(
            "listeners", settings.max_listeners, "--max-listeners",
            settings.max_listeners_per_caller, "--max-listeners-per-caller",
        )  # fmt: skip
        # What these two hold is counted by whoever keeps the calls.
        self.calls = Quota("calls", settings.max_calls, "--max-calls", per_caller, "--max-streams-per-caller")
        self.streams = Quota("streams", settings.max_streams, "--max-streams", per_caller, "--max-streams-per-caller")
        if board:
            self.memory.tally, self.buffered.tally = board.tally(Count.MEMORY), board.tally(Count.BUFFERED)
            self.listeners.tally, self.calls.tally = board.tally(Count.LISTENERS), board.tally(Count.CALLS)
            self.streams.tally = board.tally(Count.STREAMS, by_caller=Count.CALLS)
        self.common = Account(self.turns, self.memory, False)
        """Takes the turns of work that callers share."""
        self.accounts: dict[str, Account] = {}
        self._by_database: dict[str, tuple[Quota, Quota]] = {}
        self._max_transactions = settings.max_transactions
        self._has_users = settings.production
        self._rate = settings.max_rate_per_caller
        self._request_seconds = 1 / self._rate
        self._forgot_at = 0.0

    def account_of(self, caller: Caller) -> Account:
        account = self.accounts.get(caller.identity)
        if account is None:
            is_backend = caller.admin or not self._has_users
            account = self.accounts[caller.identity] = Account(self.turns, self.memory, is_backend)
            if self.board is not None and not is_backend:
                account.places = self.board.places_of(caller.identity)
        return account

    def buffer(self, caller: Caller, change: int) -> None:
        """Note more or fewer bytes of requests that belong to no call yet. Raises ResourceExhausted."""
        self.buffered.change(self.account_of(caller), change)

    def quotas_of(self, database: str) -> tuple[Quota, Quota]:
        """Those for its open transactions, and for the queries that end users have made in them."""
        if database not in self._by_database:
            self._by_database[database] = (
                Quota(
                    "open transactions", self._max_transactions, "--max-transactions", _TRANSACTIONS_PER_USER, _FIXED
                ),
                Quota("queries in open transactions", _USERS_RANGES, _FIXED, _RANGES_PER_USER),
            )
        return self._by_database[database]

    def forget_idle(self) -> None:
        """Call this often. It drops the accounts that are as good as new."""
        now = perf_counter()
        if now > self._forgot_at + _FORGETTING_SECONDS:
            self._forgot_at = now
            self.accounts = {
                identity: account
                for identity, account in self.accounts.items()
                if account.is_backend or account.calls or account.held or account.paid_until > now - _BURST_SECONDS
            }

    # An end user's rate

    def spend(self, account: Account, now: float) -> None:
        """Count a request. Raises ResourceExhausted."""
        mark = max(self._paid_until(account), now) + self._request_seconds
        if mark > now + _BURST_SECONDS:
            raise ResourceExhausted(
                f"You are making more than {self._rate} requests a second (--max-rate-per-caller). Slow down."
            )
        self._pay_until(account, mark)

    def refund(self, account: Account) -> None:
        self._pay_until(account, self._paid_until(account) - self._request_seconds)

    def borrow(self, account: Account, requests: float = 1) -> float:
        """Count requests whether or not the rate has room for them. Returns the seconds until it has."""
        now = perf_counter()
        self._pay_until(account, max(self._paid_until(account), now) + requests * self._request_seconds)
        return account.paid_until - now - _BURST_SECONDS

    def borrow_for_bytes(self, account: Account, size: int) -> None:
        self.borrow(account, size / _BYTES_PER_REQUEST)

    def _paid_until(self, account: Account) -> float:
        return self.board.paid_until(account.places) if self.board and account.places else account.paid_until

    def _pay_until(self, account: Account, time: float) -> None:
        account.paid_until = time
        if self.board and account.places:
            self.board.pay_until(account.places, time)
