"""Judging a run.

Commit times claim to be the serial order. So each commit that reached the engine must be what one call, or the deriver,
would have done to the state before it. Every read must show the state at its time. And a call that began after another
had ended must not come before it. Together that is strict serializability, with each call applied at most once.
"""

from firebrick.model.errors import Code
from tests.simulation import schema
from tests.simulation.world import Violation

_CONDITIONS = (Code.NOT_FOUND, Code.ALREADY_EXISTS)
_TRANSIENT = (Code.UNKNOWN, Code.UNAVAILABLE)


def require(condition, problem, *evidence):
    if not condition:
        raise Violation("\n    ".join([problem, *map(repr, evidence)]))


def check(record, truth, plan, has_had_faults):
    timeline = truth.timeline
    for call in record.calls:
        _check_outcome(call, plan, has_had_faults)
        for seen in call.seen:
            true = seen.subject.result(timeline.at(seen.time))
            require(seen.documents == true, "a read differs from the state at its time", call.name, seen, true)
    authors = _find_authors(record.calls, truth)
    _check_real_time(record.calls, truth, authors)
    _check_unique(truth)
    if not has_had_faults:
        _check_server_times(truth, authors)
    if "cascades" in plan.work:
        _check_cascades(truth, authors)
    if "counts" in plan.work:
        _check_totals(truth, authors)
    if "triggers" in plan.work:
        _check_events(record.events, truth)


def _check_outcome(call, plan, has_had_faults):
    allowed, forgets = [Code.OK, *(_CONDITIONS if call.writes else ())], plan.clears or plan.retention_seconds < 60
    if call.name.startswith("transaction") or (call.writes and has_had_faults):  # it may give up waiting for a lock
        allowed.append(Code.ABORTED)
    if call.name.startswith("transaction") and has_had_faults:  # a Commit that was refused, and then sent again
        allowed.append(Code.INVALID_ARGUMENT)
    if call.name.startswith("read") and (forgets or not call.is_strong):  # too old, or yet to come
        allowed += [Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT]
    if has_had_faults or forgets or call.name.startswith("listen"):
        allowed += _TRANSIENT
    require(call.outcome in allowed, "a call failed for no reason", call)


def _plain(fields):
    return fields and {name: value for name, value in fields.items() if name not in (schema.DERIVED, schema.STAMP)}


def _perform(call, state):
    """What a call's writes change, how each fails, and what its increments return."""
    changes, failures, counts = {}, [], []
    for write in call.writes:
        old = _plain(state[write.path].fields) if write.path in state else None
        failures.append(write.failure(old))
        if not failures[-1] and (new := write.result(old)) != old:
            changes[write.path] = new
            counts += [new["n"]] if write.kind == "increment" else []
    return {} if call.is_atomic and any(failures) else changes, failures, counts


def _find_authors(calls, truth):
    """The call that made each commit, by time. The deriver's have none."""
    timeline, authors = truth.timeline, {}
    for call in calls:
        if call.outcome is Code.OK and (call.writes or call.seen):
            state = timeline.at(call.time - 1)
            if call.time in truth.commits and _perform(call, state)[0]:
                require(authors.setdefault(call.time, call) is call, "two calls have one time", call)
            else:
                state = timeline.at(call.time)
            changes, failures, counts = _perform(call, state)
            require(not changes or authors.get(call.time) is call, "an acknowledged write is lost", call)
            require(failures == (call.failures or [None] * len(failures)), "a precondition was misjudged", call, state)
            require(counts == call.counts, "an increment returned a wrong number", call, counts)
            _check_reads_hold(call, state)

    by_name = {call.name: call for call in calls}
    unsure = [call for call in calls if call.outcome is Code.UNKNOWN and call.writes]
    for time, state in zip(timeline.times, timeline.states, strict=False):
        changes = {path: _plain(fields) for path, fields in truth.commits[time].items()}
        if time not in authors:
            if all(_is_derived(path, fields, state, truth, time) for path, fields in changes.items()):
                continue
            named = [by_name[fields["by"]] for fields in changes.values() if fields and "by" in fields]
            for call in named[:1]:
                require(call.outcome in (Code.OK, Code.UNKNOWN), "a call that failed was applied", call, time)
                require(call in unsure, "a call was applied twice", call, time)
            fitting = named or [call for call in unsure if _perform(call, state)[0] == changes]
            require(fitting, "nobody asked for a commit", time, changes)
            unsure.remove(call := next((each for each in fitting if _reads_hold(each, state)), fitting[0]))
            _check_reads_hold(call, state)
            authors[time] = call
        wanted = _perform(authors[time], state)[0]
        require(changes == wanted, "a commit differs from its serial replay", authors[time], time, changes, wanted)
    return authors


def _reads_hold(call, state):
    return all(seen.documents == seen.subject.result(state) for seen in call.seen)


def _check_reads_hold(call, state):
    require(_reads_hold(call, state), "a transaction committed after what it read had changed", call, state)


def _is_derived(path, fields, state, truth, time):
    """Whether the deriver may have made a change: to a count alone, or by deleting a note that outlived its post."""
    if fields or "/notes/" not in path:
        return path.startswith("posts/") and path in state and _plain(state[path].fields) == fields
    timeline = truth.timeline
    for place in range(timeline.place_of(time) - 1, 0, -1):
        if path not in timeline.states[place]:
            break
        if truth.commits[timeline.times[place - 1]].get(path.partition("/notes/")[0], True) is None:
            return True
    return False


def _check_real_time(calls, truth, authors):
    """Go through the beginnings and ends in order, keeping count of the commits that some answer has reflected."""
    timeline, times = truth.timeline, {call: time for time, call in authors.items()}
    steps = sorted(
        [(call.began, n) for n, call in enumerate(calls)] + [(call.ended, n) for n, call in enumerate(calls)]
    )
    known, places = 0, {}
    for step, number in steps:
        call = calls[number]
        if step == call.ended:
            known = max(known, places.get(call, 0))
        elif call.outcome in _CONDITIONS:
            later = range(known, timeline.place_of(call.landed) + 1)
            places[call] = next((place for place in later if _is_refused(call, timeline.states[place], truth)), None)
            require(places[call] is not None, "a call was refused for a state that did not hold", call)
        elif call.time or (call in times and any("by" in (write.fields or ()) for write in call.writes)):
            places[call] = timeline.place_of(call.time or times[call])
            is_in_order = places[call] - (call in times) >= known or not call.is_strong
            require(
                is_in_order, "a call comes before one that had ended when it began", call, timeline.times[known - 1 :]
            )


def _is_refused(call, state, truth):
    changes, failures, _ = _perform(call, state)
    if any(failures):
        return call.outcome in failures
    is_guarded = any(index.spec.unique for config in truth.configs.values() for index in config.indexes)
    after = {path: version.fields for path, version in state.items()} | changes
    return call.outcome is Code.ALREADY_EXISTS and is_guarded and schema.has_duplicates(after)


def _check_server_times(truth, authors):
    """Under one sequencer they follow real time and precede their commits, however wrong the other clocks are."""
    stamps = [
        (fields[schema.STAMP].micros, time, call)
        for time, call in authors.items()
        for fields in truth.commits[time].values()
        if fields and schema.STAMP in fields
    ]
    for stamp, time, call in stamps:
        earlier = max((other for other, _, before in stamps if before.ended < call.began), default=0)
        require(earlier <= stamp <= time, "a server timestamp is out of order", call, earlier, stamp, time)


def _check_unique(truth):
    is_enforced = False
    for time in sorted([*truth.configs, *truth.commits]):
        if config := truth.configs.get(time):
            is_enforced = any(index.spec.unique and index.ready_at and not index.dropped for index in config.indexes)
        if is_enforced:
            documents = {path: version.fields for path, version in truth.timeline.at(time).items()}
            require(not schema.has_duplicates(documents), "a unique index has let a duplicate in", time, documents)


def _check_cascades(truth, authors):
    doomed = {}  # notes that nobody has written since their post was deleted, and the call that deleted it
    for time, state in zip(truth.timeline.times, truth.timeline.states, strict=False):
        if not (changes := truth.commits[time]):
            doomed.clear()
        for path, fields in changes.items():
            if (deletion := doomed.pop(path, None)) and fields:
                require(authors[time].began < deletion.ended, "a write slipped past a cascade", authors[time], deletion)
        for path in state.keys() - changes.keys():
            if "/notes/" in path and changes.get(path.partition("/notes/")[0], True) is None:
                doomed.setdefault(path, authors[time])
    require(not doomed, "a cascade left a document behind", doomed)


def _check_totals(truth, authors):
    for time, call in authors.items():
        for path in truth.commits[time].keys() & {"posts/0", "posts/1"}:
            old, new = truth.timeline.at(time - 1).get(path), truth.commits[time][path]
            total = new and new.get(schema.DERIVED)
            is_right = total is not None and (not old or old.fields[schema.DERIVED] == total)
            require(not new or is_right, "a client's write was not given its derived field", call, old, new)
    state = truth.timeline.states[-1]
    liked = [version.fields["post"] for path, version in state.items() if path.startswith("likes/")]
    for post in "01":
        if version := state.get(f"posts/{post}"):
            require(version.fields.get(schema.DERIVED) == liked.count(post), "a total differs from a recount", state)


def events_owed(events, truth):
    owed = {(path, time) for time, changes in truth.commits.items() for path in changes if path.startswith("items/")}
    return owed - {(event.change.path, event.time) for event in events}


def _check_events(events, truth):
    """They may be sent again, but each is first sent after its document's earlier ones."""
    sent = set()
    for time, change in ((event.time, event.change) for event in events):
        before, after = (truth.timeline.at(moment).get(change.path) for moment in (time - 1, time))
        told = [side and schema.Version(side.commit_time, side.fields) for side in (change.old, change.new)]
        require(before != after and told == [before, after], "a trigger was told of no such change", time, told)
        require(before is None or (change.path, before.time) in sent, "a trigger skipped a commit", change.path, before)
        sent.add((change.path, time))
