import time
from typing import Any

import click

from firebrick.cli.client import Target, target_options
from firebrick.model.errors import SetupError

_PROJECT = "demo-traffic"


@click.command()
@target_options
@click.option("--seconds", type=click.FloatRange(0, 3600), default=90, show_default=True, help="How long to run.")
def demo(target: Target, seconds: float) -> None:
    """Send traffic that draws patterns in the Key Visualizer.

    It goes to the project demo-traffic unless you name another, and never to a database that holds other data.
    """
    from urllib.parse import quote

    from firebrick.console.demo import MARKER, TICKS_PER_SECOND, Demo

    target.chosen_project = target.chosen_project or _PROJECT

    def post(method: str, body: dict[str, Any]) -> Any:
        return target.call("POST", f"{target.documents()}:{method}", body)

    occupied = post("listCollectionIds", {"pageSize": 1}).get("collectionIds")
    if occupied and "found" not in post("batchGet", {"documents": [f"{target.name}/documents/{MARKER}"]})[0]:
        raise SetupError(f"{target.name} holds other data; name an empty database with --project or --database")
    traffic = Demo(target.name, post)
    traffic.seed()
    click.echo(f"Sending traffic for {seconds:g} seconds. Watch it at")
    click.echo(f"  {target.url}/console/#/keys?db={quote(target.name)}")
    began = due = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        traffic.tick(elapsed / seconds)
        due = max(due + 1 / TICKS_PER_SECOND, time.monotonic() - 0.5)  # after a stall, catch up only a little
        time.sleep(max(0, due - time.monotonic()))
    click.echo(f"Done. Now try: firebrick doctor --server {target.url} --project {target.project}")
