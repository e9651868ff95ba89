"""The benchmarks run, warm a JIT for long enough, and report the right ratios. No speed is asserted."""

import asyncio
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks import harness, report
from benchmarks.results import Result, Results
from benchmarks.rota import Rota
from benchmarks.targets import Target


async def test_a_steady_rate_does_not_cut_the_first_warm_up_short():
    bench = harness.Bench(documents=5000, seconds=10, runs=3, results=Results(), target=Target("emulator", ""))
    calls = []

    async def operation(number):
        calls.append(number)

    result = await bench.measure("Reads", operation, kind="get", calls=100)
    assert 100 * len(result.warm_up) >= bench.scale(harness.WARM_CALLS)
    assert len(result.runs) == 3 and calls == list(range(100 * (len(result.warm_up) + 3)))


async def test_servers_take_turns_and_only_one_runs_at_a_time():
    running, turns, rota = set(), [], Rota()

    async def time(name):
        target = SimpleNamespace(resume=lambda: running.add(name), suspend=lambda: running.remove(name))
        async with rota.join(target):
            for _ in range(3):
                await rota.give_way()
                await asyncio.sleep(0)
                turns.append(set(running))

    await asyncio.gather(time("dev"), time("emulator"))
    assert turns == [{"dev"}, {"emulator"}] * 3 and not running


def test_ratios_are_to_the_best_peer_and_from_the_newest_figures(tmp_path):
    for target, rate, disk in (("dev", 1, 1), ("mongodb", 100, 40), ("postgres", 200, 50), ("dev", 300, 80)):
        results = Results(tmp_path / "results.json")
        results.add(Result("YCSB C", target, rate, "/s", per_cpu_second=rate + 200))
        results.add(Result("YCSB: disk", target, disk, "MiB"))
    tables = report.tables(Results(tmp_path / "results.json"))
    assert tables["ycsb-wall"].splitlines()[2:] == [
        "| YCSB C | 300/s | 100/s | 200/s | 1.5x |",
        "| YCSB: disk | 80 MiB | 40 MiB | 50 MiB | 0.50x |",
    ]
    assert tables["ycsb-cpu"].splitlines()[2:] == ["| YCSB C | 500 | 300 | 400 | 1.2x |"]


@pytest.mark.long
def test_the_headline_workloads_pass_their_checks(tmp_path):
    sizes = ["--documents", "500", "--seconds", "0.02", "--runs", "1", "--json", tmp_path / "results.json"]
    command = [sys.executable, "-m", "benchmarks", "headline", "end-users", "--on", "dev", "--on", "serve", *sizes]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    results = Results(tmp_path / "results.json")
    assert results.get("Deletes", "dev").value and results.get("Single writes by an end user", "serve").value
