"""Vector and text indexes, in files of this server's own."""

from firebrick.app import Node
from firebrick.model.limits import MIB
from firebrick.search.shelf import Shelves


def install(node: Node) -> None:
    settings = node.settings
    folder = None if settings.ephemeral else settings.data / "search"
    shelves = Shelves(node.databases, folder, settings.search_memory_mib * MIB, on_first_use=not settings.production)
    node.spawn(shelves.look_forever())
    node.on_stop.append(shelves.close)
    node.on_close.append(shelves.close)  # the start may have failed
