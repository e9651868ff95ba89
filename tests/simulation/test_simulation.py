import re
import subprocess
import sys

import pytest

from tests.simulation.sabotage import RARE, SABOTAGE, SOURCE


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    return subprocess.run(command, cwd=SOURCE.parent, capture_output=True, text=True)


@pytest.mark.parametrize(
    "seeds",
    ["0-49", pytest.param("50-399", marks=pytest.mark.slow), pytest.param("400-2999", marks=pytest.mark.long)],
)
def test_every_promise_is_kept(seeds):
    result = simulate(seeds)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r" [1-9]\d* commits by ticket, [1-9]\d* faults, [1-9]\d* changes of sequencer", result.stdout)


@pytest.mark.slow
def test_a_seed_runs_the_same_whatever_ran_before_and_whether_or_not_it_is_traced():
    def digests(*arguments):
        return re.findall(r"^\d+ [0-9a-f]{16}$", simulate(*arguments, "--digests").stdout, re.MULTILINE)

    first = digests("0-59")
    assert len(set(first)) == 60
    assert digests("20-59", "--trace") == first[20:]


def test_each_sabotage_still_applies_and_each_invariant_has_one():
    office = (SOURCE / "firebrick/database/office.py").read_text(encoding="utf-8")
    numbers = set(re.findall(r"^(\d+)\. ", office, re.MULTILINE))
    assert numbers == {name.partition("-")[0] for name in SABOTAGE.keys() - RARE}
    for edit in SABOTAGE.values():
        compile(edit.source(), edit.module, "exec")


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.long] * (n in RARE)) for n in SABOTAGE])
def test_a_broken_product_is_caught(name):
    result = simulate("0-99999999", "--break", name, "--having", SABOTAGE[name].having)
    assert re.search("Violation|AssertionError", result.stdout), result.stdout + result.stderr


@pytest.mark.slow
def test_a_failure_says_how_to_replay_it():
    found = simulate("0-9999", "--break", next(iter(SABOTAGE))).stdout
    violation, command = re.search(
        r"(Violation.*) To replay it: python -m tests.simulation (.*?)\n", found, re.S
    ).groups()
    assert violation in simulate(*command.split()).stdout
