"""The web console, at /console."""

import dataclasses
import functools
from typing import Any

from firebrick.app import Node
from firebrick.app.features import insight, rules
from firebrick.console import browsing, index_links, reports, site
from firebrick.console.api import Api, Nothing
from firebrick.database import Database


def install(node: Node) -> None:
    api = Api(node.settings, node.app, node.service)
    browsing.register(api)
    reports.register(api, node.use(insight.install))
    index_links.register(api, node.databases.hooks)
    guard = node.use(rules.install)

    async def decisions(database: Database, _: Nothing) -> dict[str, Any]:
        await database.strong_time()
        return guard.report(database)

    api.add("GET", "rules", Nothing, decisions)
    node.app.routes += site.ROUTES

    url = node.notes["Console"] = f"{node.url}/console"
    link = functools.partial(index_links.link, url)
    node.databases.options = dataclasses.replace(node.databases.options, index_link=link)
