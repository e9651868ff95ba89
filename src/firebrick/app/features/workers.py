"""A worker's part in its machine: it tells the others how it is, and takes over from the one that it replaces."""

import asyncio
from typing import TYPE_CHECKING

from firebrick.app import Node
from firebrick.sharing.board import State

if TYPE_CHECKING:
    from firebrick.app.machine import Machine

_POST_SECONDS = 1


def install(node: Node) -> None:
    if node.machine:
        _join(node, node.machine)


def _join(node: Node, machine: "Machine") -> None:
    from firebrick.cluster import addresses
    from firebrick.cluster.members import MEMBER_PREFIX
    from firebrick.server.machine_metrics import MachineMetrics

    board, cluster = machine.board, node.cluster
    assert cluster, "workers share an engine"
    metrics = MachineMetrics(node.calls.metrics, machine.posts, board)
    node.calls.metrics.gauge("workers", "Workers that are serving.", lambda: 1)
    board.states[board.me] = State.STARTING

    async def bury_predecessor() -> None:
        """It is surely dead, so nobody need wait for it to miss its beats."""
        me = cluster.members.me
        for member in list(cluster.members.known.values()):
            if member.address == me.address and member.id != me.id:
                await node.databases.system.put(MEMBER_PREFIX + member.id, None)
        await cluster.members.refresh()
        node.notes["Cluster"] = f"joined as {addresses.machine_of(me.address)}, with {board.workers} workers"

    async def post_forever() -> None:
        board.states[board.me] = State.READY
        while True:
            metrics.post()
            await asyncio.sleep(_POST_SECONDS)

    async def start() -> None:
        node.spawn(post_forever())

    async def drain() -> None:
        board.states[board.me] = State.STOPPING
        if not node.outdated.is_set():
            machine.sockets.stop_listening()

    async def close() -> None:
        if machine.posts.counts[board.me]:
            metrics.post()

    node.on_join.append(bury_predecessor)
    node.on_start.append(start)
    node.on_drain.insert(0, drain)
    node.on_close.append(close)
    node.metrics_page = metrics.page
