"""Exact nearest-neighbour search. `segments` explains how a rough index gives exact results."""
