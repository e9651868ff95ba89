import asyncio
import contextlib
import functools
import gc
import importlib
import os
import pkgutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import click
import uvloop

from benchmarks import report, targets, workloads
from benchmarks.harness import WORKLOADS, Bench
from benchmarks.results import Results
from benchmarks.rota import Rota
from benchmarks.targets import DEV, EMULATOR, MONGODB, POSTGRES, SERVE
from firebrick.model.errors import SetupError

for module in pkgutil.iter_modules(workloads.__path__):
    importlib.import_module(f"{workloads.__name__}.{module.name}")

# Servers, and workloads in order. Memory comes while only the first documents are loaded, and large documents last.
_ORDINARY = "reads queries memory writes one-at-a-time changes load"
GROUPS = {
    "headline": ((DEV, EMULATOR), f"{_ORDINARY} import ycsb ycsb-scans listened-writes shapes"),
    "serve": ((SERVE,), f"{_ORDINARY} end-users ycsb ycsb-scans"),
    "databases": ((MONGODB, POSTGRES), "ycsb ycsb-scans disk"),
    "more": ((DEV, EMULATOR), "filters vectors shape-reads transactions"),
}


@click.command(epilog=f"Groups: {', '.join(GROUPS)}\n\nWorkloads: {', '.join(WORKLOADS)}")
@click.argument("names", nargs=-1, type=click.Choice([*GROUPS, *WORKLOADS]), metavar="[GROUP|WORKLOAD]...")
@click.option("--documents", default=100_000, show_default=True, help="Size of the data; other sizes follow it.")
@click.option("--seconds", default=1.0, show_default=True, help="Length of each timing; limits on warm-ups follow it.")
@click.option("--runs", default=3, show_default=True, help="Timings of which each figure is the median.")
@click.option(
    "--on", multiple=True, type=click.Choice(list(targets.SERVERS)), help="Time this server. Can be repeated."
)
@click.option("--address", "addresses", multiple=True, metavar="HOST:PORT", help="Time a Firestore that is running.")
@click.option("--json", "json_file", type=Path, help="Keep results in this file, in place of its older ones.")
def main(names, documents, seconds, runs, on, addresses, json_file):
    """Time workloads (by default, all but the long ones) on `dev` and Google's emulator, and check their answers."""
    if not __debug__:
        sys.exit("the checks are assertions: do not run with -O")
    os.environ.update(METADATA_SERVER_DETECTION="none", NO_GCE_CHECK="true")  # or Google's libraries probe for a cloud
    subprocess.run([sys.executable, "-m", "firebrick", "--version"], check=True)  # it says whether it is compiled
    plan = _plan(names or [name for name, workload in WORKLOADS.items() if workload.default], (*on, *addresses))
    results = Results(json_file)
    gc.disable()  # a collection in the client would be charged to the server
    failed = uvloop.run(_run(plan, functools.partial(Bench, documents, seconds, runs, results)))
    print(*filter(None, report.tables(results).values()), sep="\n\n")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


def _plan(names: list[str], chosen: tuple[str, ...]) -> dict[str, list[str | None]]:
    """The servers' names or addresses for each workload. One that starts its own has None."""
    plan: dict[str, list[str | None]] = {}
    for name in names:
        servers, members = GROUPS.get(name, (None, name))
        for member in members.split():
            able = WORKLOADS[member].on
            usual = servers or [server for server in able if server in (DEV, EMULATOR)] or able
            fit = [s for s in chosen or usual if (s if s in targets.SERVERS else EMULATOR) in able] if able else [None]
            plan[member] = list(dict.fromkeys([*plan.get(member, ()), *fit]))
    return plan


async def _start(server: str | None, stack: contextlib.AsyncExitStack) -> targets.Target | None:
    """It is left suspended, until it has a turn."""
    if server not in targets.SERVERS:
        return server and targets.Target(server, server)
    target = await stack.enter_async_context(targets.SERVERS[server]())
    stack.callback(target.resume)
    target.suspend()
    return target


async def _run(plan: dict[str, list[str | None]], new_bench) -> list[str]:
    """Returns the workloads that failed."""
    failed, began = [], time.perf_counter()
    started, skipped = {}, set()

    async def run(name: str, bench: Bench) -> None:
        title = f"{name} on {bench.target.name}" if bench.target else name
        try:
            async with bench.rota.join(bench.target), bench.cleanup:
                await WORKLOADS[name].run(bench)
        except Exception:
            traceback.print_exc()
            failed.append(title)

    async with contextlib.AsyncExitStack() as stack:
        for name, servers in plan.items():
            for server in servers:
                if server not in started and server not in skipped:
                    try:
                        started[server] = await _start(server, stack)
                    except SetupError as error:
                        print(f"skipped {server}: {error}")
                        skipped.add(server)
            print(f"{name}, after {time.perf_counter() - began:.0f} s", flush=True)
            rota = Rota()
            await asyncio.gather(*(run(name, new_bench(started[s], rota)) for s in servers if s in started))
            gc.collect()
    return failed


main()
