"""Metrics as plain numbers, which cost next to nothing until someone asks for them.

Prometheus's metric families are the one model: /metrics prints them, and OTLP is made from them.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Protocol, runtime_checkable

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

Gather = Callable[[], Awaitable[list[Metric]]]

_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SAMPLES_IN_A_TURN = 250


@runtime_checkable
class Measured(Protocol):
    """A service with metrics of its own."""

    async def metrics(self) -> list[Metric]:
        """Called on the service's event loop, which it must not hold for long."""


class Durations:
    """One series of a histogram."""

    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS_SECONDS) + 1)
        self.sum_seconds = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS_SECONDS, seconds)] += 1
        self.sum_seconds += seconds


def gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"wattshed_{name}", text, float(value))


def gauges(name: str, text: str, label: str) -> GaugeMetricFamily:
    """To be filled with `add_metric`."""
    return GaugeMetricFamily(f"wattshed_{name}", text, labels=[label])


def counters(
    name: str, text: str, labels: Sequence[str], counts: Iterable[tuple[Sequence[str], int]]
) -> Metric:
    family = CounterMetricFamily(f"wattshed_{name}", text, labels=labels)
    for values, count in counts:
        family.add_metric(values, count)
    return family


def histograms(name: str, text: str, label: str | None, series: Mapping[str, Durations]) -> Metric:
    family = HistogramMetricFamily(f"wattshed_{name}", text, labels=[label] if label else [])
    bounds = [*(str(float(bound)) for bound in _BOUNDS_SECONDS), "+Inf"]
    for value, durations in series.items():
        buckets = list(zip(bounds, accumulate(durations.counts), strict=True))
        family.add_metric([value] if label else [], buckets, durations.sum_seconds)
    return family


async def exposition(families: Iterable[Metric]) -> bytes:
    """Prometheus's text format, made a slice at a time so that the event loop gets its turns."""
    parts = []
    for family in families:
        for start in range(0, len(family.samples), _SAMPLES_IN_A_TURN):
            text = generate_latest(_Slice(family, start))
            # Only a family's first slice keeps the two lines of HELP and TYPE.
            parts.append(text.split(b"\n", 2)[2] if start else text)
            await asyncio.sleep(0)
    return b"".join(parts)


class _Slice:
    """A collector of some of a family's samples."""

    def __init__(self, family: Metric, start: int) -> None:
        self._part = Metric(family.name, family.documentation, family.type)
        self._part.samples = family.samples[start : start + _SAMPLES_IN_A_TURN]

    def collect(self) -> list[Metric]:
        return [self._part]
