"""The Listen and Write streams, over gRPC and WebChannel."""

from firebrick.app import Node
from firebrick.realtime import lineage
from firebrick.realtime.hub import Hubs
from firebrick.server.webchannel.endpoint import PATHS, WebChannels
from firebrick.service import listen, write_stream


def install(node: Node) -> Hubs:
    hubs = Hubs()
    node.databases.duties.on_lead.append(lineage.begin)
    listen.register(node.service, hubs)
    write_stream.register(node.service)
    channels = WebChannels(node.service, node.calls, node.cluster)
    node.app.handlers.update(dict.fromkeys(PATHS, channels.serve))
    node.on_drain.append(channels.drain)
    return hubs
