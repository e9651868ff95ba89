"""Distances between vectors, and between points on the Earth."""

import math
from collections.abc import Callable
from typing import Any

from firebrick.model.values import GeoPoint, Value, Vector
from firebrick.pipeline.functions.table import GEOPOINT, VECTOR, define
from firebrick.pipeline.values import Failure

_EARTH_RADIUS_METRES = 6_371_008.8  # the mean radius


def _as_array(vector: Vector) -> Any:
    import numpy

    return numpy.frombuffer(vector.packed)


def _measure(run: Callable[[Any, Any], Value]) -> Callable[[Any, Any], float]:
    def measure(a: Any, b: Any) -> float:
        import numpy

        if len(a) != len(b):
            raise Failure(f"the vectors have {len(a)} and {len(b)} dimensions")
        with numpy.errstate(all="ignore"):
            return float(run(a, b))

    return measure


def _cosine(a: Any, b: Any) -> Value:
    magnitude = math.sqrt(a.dot(a) * b.dot(b))
    if magnitude == 0:
        raise Failure("it is undefined for a vector of zeros")
    return min(max(1 - a.dot(b) / magnitude, 0.0), 2.0)  # rounding must not leave the range


def _geo_distance(a: GeoPoint, b: GeoPoint) -> float:
    """Metres along the surface, by the haversine formula."""
    north, east = math.radians(b.latitude - a.latitude), math.radians(b.longitude - a.longitude)
    scale = math.cos(math.radians(a.latitude)) * math.cos(math.radians(b.latitude))
    haversine = math.sin(north / 2) ** 2 + scale * math.sin(east / 2) ** 2
    return 2 * _EARTH_RADIUS_METRES * math.asin(math.sqrt(min(haversine, 1)))


_NUMBERS = VECTOR.prepared(_as_array)

define("cosine_distance", _measure(_cosine), _NUMBERS, _NUMBERS)
define("dot_product", _measure(lambda a, b: a.dot(b)), _NUMBERS, _NUMBERS)
define("euclidean_distance", _measure(lambda a, b: math.sqrt((gap := a - b).dot(gap))), _NUMBERS, _NUMBERS)
define("manhattan_distance", _measure(lambda a, b: abs(a - b).sum()), _NUMBERS, _NUMBERS)
define("vector_length", lambda vector: vector.dimension, VECTOR)
define("geo_distance", _geo_distance, GEOPOINT, GEOPOINT, mismatch=None)
