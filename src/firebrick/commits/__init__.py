"""The write path: everything that happens to a write between its request and its answer.

A write passes through these steps, in this order. `Committer` in `committer.py` shows the first three as code.

1. **Route**. In a cluster, a server that does not sequence the database first tries to commit the write itself, with a
   ticket (see below). Failing that, and for any transaction, `forwarding.py` takes the write to the sequencer and tries
   it until its outcome is known. Every later step then runs there. A lone server skips this.

2. **Join its transaction** (`transactions.py`), if it has one. A Commit that is sent again gets its first answer from
   a receipt, and goes no further.

3. **Prepare** (`Committer._steps`, on a `database.draft.Draft`). Read the documents, apply masks and transforms, wait
   for any cascade that is about to delete them, fill in derived fields, ask the rules, and work out the index rows.
   A draft changes nothing but itself, and notes every row that it reads. Any number are prepared at once.

4. **Sequence** (`database/sequencer.py`). With no `await` in between: check that what the draft read still holds, wound
   the transactions in its way, give it the next time, and put its rows in the overlay. If a read has gone stale, or a
   lock must be waited for, go back to step 3. From here on the commit has its place in the serial order, and later
   drafts read its rows from the overlay without waiting for the disk.

5. **Apply** (`database/journal.py`). One batch is in flight at a time. Everything that is sequenced meanwhile forms the
   next, so under load many commits share one sync. A batch holds their documents, index rows, History and one Changelog
   entry, and swaps the Head, which proves that this server still leads. If it fails, so does everything behind it.

6. **Publish** (`database/timeline.py`). Only now does the closed time pass the commit, so that reads see it. Listeners,
   derived fields, triggers and index builds hear of it from the feed, and after them its caller is answered.

Three commits to a counter might overlap like this. B reads A's value from the overlay, and so does C from B's:

    A   prepare  sequence  [ batch 1 ............. ]  publish  answer
    B               prepare  sequence  wait           [ batch 2 ............. ]  publish  answer
    C                           prepare  sequence     [ batch 2 ............. ]  publish  answer

Small commits that arrive together share steps 3 and 4 (`Committer.commit_group`, `database/group.py`): their documents
are read at once, and one pass prepares and sequences them all. A commit that needs anything more leaves the group with
nothing done, and starts again at step 1.

With a ticket (`database/writer.py`), steps 3 and 5 run on the server that the client called, by the same code. For
step 4 it sends only the keys to the sequencer's `database/office.py`, which checks them and hands out times. Many such
batches are in flight at once, and step 6 puts them back in order. A commit that is refused is forwarded.

The server's own bookkeeping (index builds, derived totals, cursors, the Config) needs no policy, and enters at step 3
through `Database.transact`. Imports, TTL and bulk deletes enter there too, with their policies, through
`Committer.transact`.
"""

from firebrick.commits.committer import Committer, Origin
from firebrick.commits.request import Writes

__all__ = ["Committer", "Origin", "Writes"]
