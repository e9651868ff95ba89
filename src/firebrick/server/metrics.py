"""Counts of calls, and Prometheus's view of them.

A call pays for two list increments here. prometheus_client's own counters take a lock each, so the library is used
only to write the page.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any, Final

from firebrick.model.caller import Caller
from firebrick.model.errors import Code

_BUCKET_SECONDS: Final = [
    1e-4,
    2.5e-4,
    5e-4,
    1e-3,
    2.5e-3,
    5e-3,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    10.0,
    60.0,
]

logger = logging.getLogger("firebrick.calls")


class _Tally:
    __slots__ = ("buckets", "codes", "seconds")

    def __init__(self) -> None:
        self.codes = [0] * len(Code)
        self.buckets = [0] * (len(_BUCKET_SECONDS) + 1)
        self.seconds = 0.0


class Metrics:
    def __init__(self) -> None:
        self._methods: dict[str, _Tally] = {}
        self._gauges: list[tuple[str, str, Callable[[], float]]] = []
        self._counters: list[tuple[str, str, Callable[[], float]]] = []
        self._labelled: list[tuple[str, str, str, Callable[[], Mapping[str, float]]]] = []
        self.before_page: list[Callable[[], Awaitable[None]]] = []
        """Awaited at each scrape, to fetch what a gauge needs from storage."""
        self._logs_calls = logger.isEnabledFor(logging.DEBUG)

    def record(self, path: str, code: Code, seconds: float, caller: Caller | None) -> None:
        tally, bucket = self._methods.get(path) or self._methods.setdefault(path, _Tally()), 0
        for bound in _BUCKET_SECONDS:
            if seconds <= bound:
                break
            bucket += 1
        tally.codes[code] += 1
        tally.buckets[bucket] += 1
        tally.seconds += seconds
        if self._logs_calls:  # never an error's message, which may quote a document
            fields = {"method": path, "code": code.name, "seconds": seconds, "caller": caller and caller.identity}
            logger.debug(
                "%s %s in %.1f ms", path.rpartition("/")[2], code.name, seconds * 1e3, extra={"fields": fields}
            )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Publish `firebrick_<name>`, which is read at each scrape."""
        self._gauges.append((name, meaning, read))

    def counter(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """The same for a number that only rises, as `firebrick_<name>_total`."""
        self._counters.append((name, meaning, read))

    def gauges(self, name: str, meaning: str, label: str, read: Callable[[], Mapping[str, float]]) -> None:
        """A gauge with a value for each value of a label."""
        self._labelled.append((name, meaning, label, read))

    def page(self) -> bytes:
        import prometheus_client

        return prometheus_client.generate_latest(self.registry())

    def registry(self) -> Any:
        import prometheus_client

        registry = prometheus_client.CollectorRegistry()
        registry.register(self)
        prometheus_client.ProcessCollector(registry=registry)
        return registry

    def collect(self) -> Iterator[Any]:
        from prometheus_client import core

        calls = core.CounterMetricFamily("firebrick_calls", "Finished calls.", labels=["method", "code"])
        times = core.HistogramMetricFamily("firebrick_call_seconds", "How long calls took.", labels=["method"])
        bounds = [*(f"{bound:g}" for bound in _BUCKET_SECONDS), "+Inf"]
        for path, tally in self._methods.items():
            method = path.rpartition("/")[2]
            for code in Code:
                if tally.codes[code]:
                    calls.add_metric([method, code.name], tally.codes[code])
            times.add_metric([method], list(zip(bounds, accumulate(tally.buckets), strict=True)), tally.seconds)
        yield calls
        yield times
        for name, meaning, read in self._counters:
            yield core.CounterMetricFamily(f"firebrick_{name}", meaning, read())
        for name, meaning, read in self._gauges:
            yield core.GaugeMetricFamily(f"firebrick_{name}", meaning, read())
        for name, meaning, label, read_each in self._labelled:
            family = core.GaugeMetricFamily(f"firebrick_{name}", meaning, labels=[label])
            for key, value in read_each().items():
                family.add_metric([key], value)
            yield family
