"""Telling that a follower commits writes itself. It forwards its first few, and any that meet other writes."""

import itertools
import re

from tests.support.servers import wait_until


def ticketed(server, metric="ticketed_commits"):
    with server.rest() as rest:
        return float(re.search(rf"^firebrick_{metric}_total (\S+)", rest.get("/metrics").text, re.M)[1])


def until_ticketed(server, attempt, times=1, metric="ticketed_commits"):
    """Call `attempt` with 0, 1 and so on, until so many calls have made the server commit with a ticket."""
    numbers = itertools.count()

    def is_ticketed():
        before = ticketed(server, metric)
        attempt(next(numbers))
        return ticketed(server, metric) > before

    for _ in range(times):
        wait_until(is_ticketed, "a commit with a ticket")


def increment(database, path):
    transform = {"field_path": "n", "increment": {"integer_value": 1}}
    return {"update": {"name": f"{database}/documents/{path}"}, "update_mask": {}, "update_transforms": [transform]}
