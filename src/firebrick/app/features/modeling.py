"""Derived fields and triggers."""

from firebrick.app import Node
from firebrick.modeling.keeper import Keeper
from firebrick.server import modeling


def install(node: Node) -> Keeper:
    keeper = Keeper(node.settings, node.databases)
    node.on_close.append(keeper.close)
    node.app.routes += modeling.routes(node.app, node.service, keeper)
    if not node.settings.production:
        node.app.routes += modeling.emulator_routes(keeper, node.settings.functions_emulator)
    if keeper.declarations or keeper.triggers:
        node.notes["Model"] = f"declarations: {len(keeper.declarations)}, triggers: {len(keeper.triggers)}"
    return keeper
