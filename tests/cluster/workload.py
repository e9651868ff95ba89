"""List-append transactions from several clients through several servers, with listeners, and the checks on them.

Each call goes to a server picked at random, even within a transaction. The clients never retry a write, so a write
that is applied twice is Firebrick's doing: each append also increments a counter, which must equal the list's length.

The lists are contended, so most writes to them are forwarded. Each client also increments counters of its own, for
which followers get tickets.
"""

import contextlib
import itertools
import queue
import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from firebrick.database.layout import FIRST_DATABASE_ID, Layout
from firebrick.model import clock, protos
from tests.support import history
from tests.support.engines import isolate
from tests.support.servers import wait_until
from tests.support.tickets import increment

KEYS = "abcxyz"
_CLIENTS = 4
_PAUSE_SECONDS = 0.02  # between a client's attempts, to keep the lists short
_CLEAN_FAILURES = (grpc.StatusCode.ABORTED, grpc.StatusCode.UNAVAILABLE)
_LOST_CALLS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN, grpc.StatusCode.DEADLINE_EXCEEDED)
_EXPECTED_FAILURES = (*_CLEAN_FAILURES, *_LOST_CALLS)


def spread_over_shards(url):
    """Move half of the lists of a store's first database to another shard, so that commits take two phases."""
    layout = Layout(FIRST_DATABASE_ID)
    isolate(url, layout.document("lists/x"), layout.history)


def _elements(document):
    elements = [value.string_value for value in document.fields["list"].array_value.values]
    assert document.fields["appends"].integer_value == len(elements), "a write was applied twice"
    return elements


class Workload:
    """Runs during a `with` block, and checks the history at its end."""

    def __init__(self, servers, database, seed=0):
        self.servers = list(servers)
        self.database = database
        self.attempts = []
        self.views = []  # what listeners were told: a read time, and every list
        self._stubs = {server: server.grpc(options=[("grpc.max_reconnect_backoff_ms", 500)]) for server in servers}
        self._avoided = set()
        self._harmed = set()
        self._seed = seed
        self._numbers = itertools.count()
        self._writing = self._listening = True
        self._latest = {}
        self._counts = {}  # by path: the least and the most that each can be
        self._threads = ThreadPoolExecutor(3 * _CLIENTS + len(servers))

    def __enter__(self):
        self._clients = [self._threads.submit(self._run_client, self._seed + number) for number in range(_CLIENTS)]
        self._listeners = [self._threads.submit(self._listen, number) for number in range(len(self.servers))]
        try:
            self.wait_for_commits()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure, *_):
        self._writing = False
        try:
            if failure is None:
                self._check()
        finally:
            self._listening = False
            for stub in self._stubs.values():
                stub.close()
            self._threads.shutdown()

    def avoid(self, *servers):
        """Take servers out of the load balancer. Clients that are stuck on them are replaced."""
        self._avoided = set(servers)
        self._harmed.update(servers)
        if servers:
            seeds = range(self._seed + len(self._clients), self._seed + len(self._clients) + _CLIENTS // 2)
            self._clients += [self._threads.submit(self._run_client, seed) for seed in seeds]

    def wait_for_commits(self, count=15):
        """Wait for writes that began after this call, and return how many seconds the first took to come."""
        since = time.monotonic()

        def ends():
            for client in self._clients:
                assert not client.done(), client.exception()
            found = [a.ended for a in list(self.attempts) if a.appends and a.outcome == "committed" and a.began > since]
            return found if len(found) >= count else None

        return min(wait_until(ends, "writes to go through")) - since

    def read_through(self, servers):
        """Add to the history a strong read through each of these servers, if it answers soon."""
        for server in servers:
            attempt = history.Attempt(f"e{next(self._numbers)}", time.monotonic(), {}, [], "committed")
            with contextlib.suppress(grpc.RpcError):
                attempt.reads, attempt.time = self._get(server, KEYS, timeout=2)
                attempt.ended = time.monotonic()
                self.attempts.append(attempt)

    def _name(self, key):
        return f"{self.database}/documents/lists/{key}"

    def _pick(self, rng):
        return rng.choice([server for server in self.servers if server not in self._avoided])

    def _run_client(self, seed):
        rng = random.Random(seed)
        while self._writing:
            attempt = history.Attempt(f"e{next(self._numbers)}", time.monotonic(), {}, [], "failed")
            attempt.status = "OK"
            try:
                rng.choice([self._read, self._append, self._transact])(attempt, rng)
            except grpc.RpcError as error:
                if not self._listening:
                    return
                attempt.status = error.code().name
                assert error.code() in _EXPECTED_FAILURES, error
            attempt.ended = time.monotonic()
            self.attempts.append(attempt)
            with contextlib.suppress(grpc.RpcError):
                self._count(seed, self._pick(rng))
            time.sleep(_PAUSE_SECONDS)

    def _count(self, seed, server):
        """After a failure, which may yet be applied, it goes on with a new counter."""
        path = f"counters/{seed}-{self.servers.index(server)}"
        while (bounds := self._counts.get(path, (0, 0)))[0] != bounds[1]:
            path += "+"
        count = bounds[0] + 1
        self._counts[path] = count - 1, count
        response = self._stubs[server].Commit(database=self.database, writes=[increment(self.database, path)])
        assert response.write_results[0].transform_results[0].integer_value == count, "a write was lost or repeated"
        self._counts[path] = count, count

    def _get(self, server, keys, **selector):
        names = [self._name(key) for key in keys]
        found = list(self._stubs[server].BatchGetDocuments(database=self.database, documents=names, **selector))
        lists = {(one.found.name or one.missing).rpartition("/")[2]: _elements(one.found) for one in found}
        return lists, clock.from_proto(found[0].read_time)

    def _read(self, attempt, rng):
        attempt.reads, attempt.time = self._get(self._pick(rng), rng.sample(KEYS, 3))
        attempt.outcome = "committed"

    def _transact(self, attempt, rng):
        transaction = self._stubs[self._pick(rng)].BeginTransaction(database=self.database).transaction
        try:
            attempt.reads, _ = self._get(self._pick(rng), rng.sample(KEYS, 2), transaction=transaction)
            self._append(attempt, rng, transaction)
        except grpc.RpcError:
            self._roll_back(transaction, rng)
            raise

    def _roll_back(self, transaction, rng):
        """Until a server takes it. An abandoned transaction would keep its locks for two minutes."""
        while self._writing:
            try:
                return self._stubs[self._pick(rng)].Rollback(database=self.database, transaction=transaction)
            except grpc.RpcError as error:
                if error.code() not in _LOST_CALLS:
                    raise
            time.sleep(_PAUSE_SECONDS)
        return None

    def _append(self, attempt, rng, transaction=b""):
        keys = rng.sample(KEYS, 2)
        transforms = [
            {"field_path": "list", "append_missing_elements": {"values": [{"string_value": attempt.element}]}},
            {"field_path": "appends", "increment": {"integer_value": 1}},
        ]
        writes = [
            {"update": {"name": self._name(key)}, "update_mask": {}, "update_transforms": transforms} for key in keys
        ]
        server = self._pick(rng)
        attempt.appends, attempt.outcome = keys, "unknown"
        try:
            response = self._stubs[server].Commit(database=self.database, writes=writes, transaction=transaction)
        except grpc.RpcError as error:
            # A broken connection is UNAVAILABLE too, so only a server that was left alone is taken at its word.
            if error.code() in (_CLEAN_FAILURES[:1] if server in self._harmed else _CLEAN_FAILURES):
                attempt.outcome = "failed"
            raise
        attempt.outcome, attempt.time = "committed", clock.from_proto(response.commit_time)
        attempt.lengths = [result.transform_results[1].integer_value for result in response.write_results]

    def _listen(self, number):
        """Start on one server, and resume on another whenever the stream breaks."""
        server, token, lists = self.servers[number], b"", {}
        query = {"parent": f"{self.database}/documents", "structured_query": {"from_": [{"collection_id": "lists"}]}}
        while self._listening:
            requests = queue.SimpleQueue()
            target = {"query": query, "target_id": 1, **({"resume_token": token} if token else {})}
            requests.put(protos.ListenRequest(database=self.database, add_target=target))
            pending, current = dict(lists), False
            try:
                for response in self._stubs[server].Listen(iter(requests.get, None), timeout=None):
                    change = response.target_change
                    if response.HasField("document_change"):
                        document = response.document_change.document
                        pending[document.name.rpartition("/")[2]] = _elements(document)
                    elif change.target_change_type == change.RESET:
                        pending = {}
                    elif change.target_change_type == change.CURRENT:
                        current = True
                    elif current and change.HasField("read_time") and not change.target_ids:
                        token, lists = change.resume_token or token, dict(pending)
                        self.views.append((clock.from_proto(change.read_time), lists))
                        self._latest[number] = lists
                    assert not change.cause.code or change.cause.code == 14, change.cause
            except (grpc.RpcError, ValueError):  # the second: the channel was closed
                time.sleep(0.1)
            finally:
                requests.put(None)
            server = self._pick(random)

    def _check(self):
        for client in self._clients:
            client.result()

        def read_all():
            try:
                return self._get(self._pick(random), KEYS)[0]
            except grpc.RpcError:
                return None

        final = wait_until(read_all, "a last read")
        history.check(self.attempts, final)
        for path, (least, most) in self._counts.items():
            found = wait_until(lambda path=path: self._read_count(path), "a last read")
            assert least <= found[0].found.fields["n"].integer_value <= most, "a write was lost or repeated"
        committed = [attempt for attempt in self.attempts if attempt.appends and attempt.outcome == "committed"]
        for attempt in committed:
            assert [final[key][n - 1] for key, n in zip(attempt.appends, attempt.lengths, strict=True)] == [
                attempt.element
            ] * len(attempt.appends), f"answered with the results of something else: {attempt}"

        def caught_up():
            for listener in self._listeners:
                assert not listener.done(), listener.exception()
            whole = {key: elements for key, elements in final.items() if elements}
            return all(self._latest.get(number) == whole for number in range(len(self.servers)))

        wait_until(caught_up, "every listener to hear of the last write")
        times = {attempt.element: attempt.time for attempt in committed}
        for read_time, lists in self.views:
            for key, elements in final.items():
                seen = lists.get(key, [])
                assert seen == elements[: len(seen)], "a listener saw something that was never so"
                assert all(times.get(element, 0) <= read_time for element in seen[-1:]), "a listener ran ahead"
                missed = elements[len(seen) : len(seen) + 1]
                assert all(times.get(element, read_time + 1) > read_time for element in missed), "a listener missed one"

    def _read_count(self, path):
        with contextlib.suppress(grpc.RpcError):
            names = [f"{self.database}/documents/{path}"]
            return list(self._stubs[self._pick(random)].BatchGetDocuments(database=self.database, documents=names))
        return None

    def unknown_outcomes(self):
        return [attempt for attempt in self.attempts if attempt.outcome == "unknown"]
