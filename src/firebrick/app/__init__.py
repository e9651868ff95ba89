"""A whole server: `Node` puts the layers together, and each module of `features` plugs one feature in."""

from firebrick.app.node import Node

__all__ = ["Node"]
