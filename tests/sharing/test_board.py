"""The ledgers of several workers, over one board."""

import contextlib

import pytest

from firebrick.model.caller import OWNER, Caller
from firebrick.model.errors import ResourceExhausted
from firebrick.settings import Settings
from firebrick.sharing.board import Board, Count
from firebrick.sharing.ledger import Ledger
from firebrick.sharing.quotas import Tab

ANN, BOB = Caller(identity="ann"), Caller(identity="bob")


def ledgers(**settings):
    board = Board(3)
    return board, [Ledger(Settings(production=True, **settings), board) for board.me in range(3)]


def take_listeners(workers, caller):
    """As many as the caller can get from them in turn. Returns a tab for each."""
    tabs = []
    with contextlib.suppress(ResourceExhausted):
        while True:
            ledger = workers[len(tabs) % len(workers)]
            (tab := Tab(ledger.account_of(caller))).add(ledger.listeners, 1)
            tabs.append(tab)
    return tabs


def test_a_caller_gets_the_same_from_one_worker_as_from_all():
    _, workers = ledgers(max_listeners=1000, max_listeners_per_caller=100)
    anns = take_listeners(workers, ANN)
    assert (len(anns), len(take_listeners(workers[:1], BOB)), len(take_listeners(workers, OWNER))) == (100, 100, 800)
    for tab in anns[:7]:
        tab.close()
    assert len(take_listeners(workers[1:2], OWNER)) == 7


def test_a_refusal_names_the_callers_own_limit():
    _, workers = ledgers(max_listeners_per_caller=5)
    take_listeners(workers[:1], ANN)
    with pytest.raises(ResourceExhausted, match="your limit of 5 for listeners"):
        workers[1].listeners.change(workers[1].account_of(ANN), 1)


def test_what_a_dead_worker_held_is_free_again():
    board, workers = ledgers(max_listeners_per_caller=30)
    take_listeners(workers, ANN)
    board.wipe(1)
    assert board.totals(Count.LISTENERS) == [10, 0, 10]
    assert len(take_listeners(workers[:1], ANN)) == 10


def test_a_rate_is_spent_over_all_workers():
    _, workers = ledgers(max_rate_per_caller=8)

    def requests(caller):
        for n in range(100):
            try:
                workers[n % 3].spend(workers[n % 3].account_of(caller), 1000.0)
            except ResourceExhausted:
                return n
        return None

    assert (requests(ANN), requests(BOB), requests(ANN)) == (16, 16, 0)
    workers[2].refund(workers[2].account_of(ANN))
    assert requests(ANN) == 1


def test_a_crowd_at_its_limits_is_hardly_ever_taken_for_a_bystander():
    _, workers = ledgers(max_listeners=10**9, max_listeners_per_caller=100)
    for n in range(500):
        workers[0].listeners.change(workers[0].account_of(Caller(identity=f"greedy {n}")), 100)
    bystanders = [workers[1].account_of(Caller(identity=f"user {n}")) for n in range(5000)]
    assert sum(not workers[1].listeners.allows(account, 1, 1) for account in bystanders) < 10  # 0.3 on average
