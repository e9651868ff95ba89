"""Joins the other servers on a shared engine. On the embedded one, only the status endpoint is added."""

from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from firebrick.app import Node

if TYPE_CHECKING:
    from firebrick.cluster.cluster import Cluster


def install(node: Node) -> "Cluster | None":
    cluster = _join(node) if node.store.shared else None

    async def show(request: Request) -> Response:
        caller = await node.app.admin(request)
        found = await status(node, cluster)
        if caller.project:  # range boundaries are keys, and so may name any project's documents
            own = f"projects/{caller.project}/"
            found["databases"] = [database for database in found["databases"] if database["name"].startswith(own)]
            hidden = {"start": "", "from": "another project"}
            found["ranges"] = [
                span if span["from"].startswith(own) or not span["start"] else span | hidden for span in found["ranges"]
            ]
        return JSONResponse(found)

    node.app.routes.append(Route("/firebrick/v1/cluster", show))
    return cluster


async def status(node: Node, cluster: "Cluster | None") -> dict[str, Any]:
    if cluster:
        return await cluster.status()
    from firebrick.cluster import identity, status

    alone = identity.describe_self(node.settings, node.port.number, member_id="")  # as the embedded Head names it
    return await status.gather(node.store, [alone], lambda member_id: True)


def _join(node: Node) -> "Cluster":
    from firebrick.cluster import identity, link
    from firebrick.cluster.cluster import Cluster

    me = identity.describe_self(node.settings, node.port.number)
    cluster = Cluster(node.service, me, lambda: identity.certificate(node.settings))

    async def join() -> None:
        cluster.forwarding.take_over_methods()
        node.app.sockets[link.PATH] = await cluster.join()
        node.notes["Cluster"] = f"joined as {me.address}"

    node.on_join.append(join)
    node.on_drain.append(cluster.hand_over_all)
    node.on_close.append(cluster.leave)
    return cluster
