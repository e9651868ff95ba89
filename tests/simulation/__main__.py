"""The command that runs a range of seeds."""

import argparse
import collections
import itertools
import os
import random
import subprocess
import sys
import time
import traceback

from tests.simulation import sabotage

_REPORT_EVERY = 1000


def seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.simulation", description="Simulate a cluster, once for each seed."
    )
    parser.add_argument("seeds", type=seeds, help="a seed, or FIRST-LAST")
    parser.add_argument("--trace", action="store_true", help="tell everything that happens")
    parser.add_argument("--digests", action="store_true", help="print a digest of each run")
    parser.add_argument("--keep-going", action="store_true", help="go on after a seed has failed")
    parser.add_argument("--having", default="", metavar="TRAIT,...", help="run only the seeds whose plans have these")
    parser.add_argument("--most", type=int, metavar="N", help="stop once so many seeds have run")
    parser.add_argument("--break", dest="broken", choices=sabotage.SABOTAGE, metavar="NAME", help="see sabotage.py")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":  # the order of a set of strings must be the same in every process
        return subprocess.call([sys.executable, *sys.orig_argv[1:]], env=os.environ | {"PYTHONHASHSEED": "0"})
    sys.path.insert(0, str(sabotage.SOURCE))  # compiled modules could not be patched
    if options.broken:
        sabotage.commit(options.broken)

    from tests.simulation import isolation
    from tests.simulation.plan import Plan
    from tests.simulation.run import run

    isolation.install(options.trace)
    began, count, failures = time.process_time(), 0, 0
    totals = collections.Counter()

    def report():
        each = 1000 * (time.process_time() - began) / (count or 1)
        print(f"{count} seeds from {options.seeds.start}, {failures} failed, {each:.1f} ms of CPU each:", end=" ")
        print(", ".join(f"{total} {what}" for what, total in totals.items()), flush=True)

    traits = set(filter(None, options.having.split(",")))
    chosen = (seed for seed in options.seeds if traits <= Plan.draw(random.Random(seed)).traits)
    for seed in itertools.islice(chosen, options.most):
        count += 1
        try:
            result = run(seed, options.trace)
        except Exception as error:
            failures += 1
            traceback.print_exception(error, limit=0 if type(error).__name__ == "Violation" else None, file=sys.stdout)
            broken = f" --break {options.broken}" if options.broken else ""
            print(f"Seed {seed} failed. To replay it: python -m tests.simulation {seed} --trace{broken}", flush=True)
            if not options.keep_going:
                break
        else:
            totals.update(result.counts)
            if options.digests:
                print(seed, result.digest)
        if count % _REPORT_EVERY == 0 and seed != options.seeds[-1]:
            report()
    report()
    return 1 if failures else 0


sys.exit(main())
