"""Losing Firebrick servers while the engine stays whole. `Workload` checks each history."""

import signal

import pytest

from firebrick.database.layout import FIRST_DATABASE_ID, Layout
from tests.cluster.workload import Workload, spread_over_shards
from tests.support.cluster import sequencer_of, servers_on
from tests.support.engines import SHARED_ENGINES, isolate, storage_url

RESUME_SECONDS = 5

each_engine = pytest.mark.parametrize("engine", SHARED_ENGINES)


def others(servers, *gone):
    return [server for server in servers if server not in gone]


def skewed(url, folder, seconds):
    """A server whose wall clock is off."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        "import time\n"
        "true_ns = time.time_ns\n"
        f"time.time_ns = lambda: true_ns() + {seconds} * 10**9\n"
        "time.time = lambda: time.time_ns() / 1e9\n"
    )
    return ("--storage", url), {"env": {"PYTHONPATH": str(folder)}}


@each_engine
def test_the_sequencer_is_paused_past_its_lease_and_its_successor_is_killed(engine, database):
    with servers_on(*[storage_url(engine)] * 3) as servers, Workload(servers, database) as workload:
        first = sequencer_of(database, servers)
        workload.avoid(first)
        first.process.send_signal(signal.SIGSTOP)
        workload.wait_for_commits()
        second = sequencer_of(database, others(servers, first))
        workload.avoid()  # so that requests are waiting when it wakes, still thinking itself the sequencer
        first.process.send_signal(signal.SIGCONT)
        workload.wait_for_commits()
        assert not workload.unknown_outcomes()

        workload.avoid(second)
        second.kill()
        workload.wait_for_commits()


@each_engine
def test_clocks_an_hour_apart(engine, database, tmp_path):
    url = storage_url(engine)
    with servers_on(skewed(url, tmp_path / "ahead", 3600), skewed(url, tmp_path / "behind", -3600)) as servers:
        ahead, _ = servers
        ahead.client(database.split("/")[1]).document("first/write").set({})
        with Workload(servers, database) as workload:
            assert sequencer_of(database, servers) is ahead
            workload.avoid(ahead)
            ahead.kill()
            workload.wait_for_commits()


def test_a_rolling_restart_fails_nothing_but_open_transactions(database):
    with servers_on(*[storage_url("postgres")] * 2) as servers, Workload(servers, database) as workload:
        for _ in range(2):
            leaving = sequencer_of(database, servers)
            workload.avoid(leaving)
            workload.wait_for_commits()
            assert leaving.stop() == 0
            assert "handed" in leaving.output
            assert "Traceback" not in leaving.output
            leaving.restart()
            workload.avoid()
            workload.wait_for_commits()
        assert {attempt.status for attempt in workload.attempts} <= {"OK", "ABORTED"}


def test_a_range_moves_in_mid_run(database):
    url = storage_url("mongodb")
    layout = Layout(FIRST_DATABASE_ID)
    with servers_on(url, url) as servers, Workload(servers, database) as workload:
        spread_over_shards(url)
        workload.wait_for_commits()
        isolate(url, layout.head, layout.generations)  # the lease and the Changelog
        workload.wait_for_commits()
        assert not workload.unknown_outcomes()


@pytest.mark.long
@each_engine
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
def test_writes_resume_within_five_seconds_time_after_time(engine, database, how):
    with servers_on(*[storage_url(engine)] * 3) as servers:
        for seed in range(5):
            name = database.replace("(default)", f"round-{seed}")
            with Workload(servers, name, seed) as workload:
                victim = sequencer_of(name, servers)
                workload.avoid(victim)
                victim.process.send_signal(how)
                assert workload.wait_for_commits() < RESUME_SECONDS
                victim.restart() if how == signal.SIGKILL else victim.process.send_signal(signal.SIGCONT)
                workload.avoid()
                workload.wait_for_commits()
