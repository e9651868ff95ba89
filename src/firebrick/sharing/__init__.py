"""Sharing one server between callers, so that none can hurt the rest.

Each caller has an `Account`, in the server's `Ledger` (`ledger.py`). Two things are charged to it.

- **What it holds** (`quotas.py`): memory, calls, streams, listeners, transactions and their locks. Every quota keeps a
  reserve for backends, and another for end users who hold little. Past a quota, the answer is a quick refusal.
- **The time that it takes** (`turns.py`). Work that is long, or whose caller has been busy, waits for a turn. Whoever
  has had the least time lately goes next, so a thousand calls from one caller get the share of one.

The workers of one machine have a ledger each, and count what the others hold too (`board.py`).

`waiting.py` is how work waits, for a turn or for a thread. It finds the account by the present task. A task that a call
starts, such as the journal's, does not inherit the account, so the server's own work never waits behind a caller's.
"""
