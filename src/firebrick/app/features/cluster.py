"""Joins the other servers on a shared engine. On the embedded one, only the status endpoint is added."""

from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from firebrick.app import Node

if TYPE_CHECKING:
    from firebrick.cluster.cluster import Cluster


def install(node: Node) -> None:
    if node.cluster:
        _join(node, node.cluster)

    async def show(request: Request) -> Response:
        caller = await node.app.admin(request)
        found = await status(node)
        if caller.project:  # range boundaries are keys, and so may name any project's documents
            own = f"projects/{caller.project}/"
            found["databases"] = [database for database in found["databases"] if database["name"].startswith(own)]
            hidden = {"start": "", "from": "another project"}
            found["ranges"] = [
                span if span["from"].startswith(own) or not span["start"] else span | hidden for span in found["ranges"]
            ]
        return JSONResponse(found)

    node.app.routes.append(Route("/firebrick/v1/cluster", show))


async def status(node: Node) -> dict[str, Any]:
    if node.cluster:
        return await node.cluster.status()
    from firebrick.cluster import identity, status

    alone = identity.describe_self(node.settings, node.port.number, member_id="")  # as the embedded Head names it
    return await status.gather(node.store, [alone], lambda member_id: True)


def _join(node: Node, cluster: "Cluster") -> None:
    from firebrick.cluster import link

    async def join() -> None:
        node.app.sockets[link.PATH] = await cluster.join()
        node.notes["Cluster"] = f"joined as {cluster.members.me.address}"

    opened, metrics = node.databases.opened, node.calls.metrics
    metrics.counter(
        "ticketed_commits",
        "Commits that this server made itself, in databases that another sequences.",
        lambda: sum(database.writer.committed for database in opened.values()),
    )
    metrics.counter(
        "refused_tickets",
        "Commits that this server prepared, and then had to forward.",
        lambda: sum(database.writer.refused for database in opened.values()),
    )
    node.on_join.append(join)
    node.on_drain.append(cluster.hand_over_all)
    node.on_close.append(cluster.leave)
