"""Every scalar function, in one table. Each module adds its family to `FUNCTIONS` when it is imported."""

from firebrick.pipeline.functions import arithmetic, arrays, distances, logic, maps, references, strings, times
from firebrick.pipeline.functions.table import FUNCTIONS, Function

__all__ = [
    "FUNCTIONS",
    "Function",
    "arithmetic",
    "arrays",
    "distances",
    "logic",
    "maps",
    "references",
    "strings",
    "times",
]
