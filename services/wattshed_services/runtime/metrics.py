"""Metrics as plain numbers, which cost next to nothing until someone asks for them.

A service gives them as Prometheus's metric families, for /metrics and for OTLP alike.
"""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import accumulate
from typing import Protocol, runtime_checkable

from opentelemetry.metrics import get_meter
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

Gather = Callable[[], Awaitable[list[Metric]]]

METER = "wattshed"

_UNITS = {"seconds": "s", "watts": "W", "bytes": "By"}
_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SAMPLES_IN_A_TURN = 250


@runtime_checkable
class Measured(Protocol):
    """A service with metrics of its own."""

    async def metrics(self) -> list[Metric]:
        """Called on the service's event loop, which it must not hold for long."""


class Durations:
    """A histogram of seconds, with at most one label."""

    def __init__(
        self,
        name: str,
        text: str,
        label: str | None = None,
        bounds: Sequence[float] = _BOUNDS_SECONDS,
    ) -> None:
        self._name, self._text, self._bounds = f"wattshed_{name}", text, bounds
        self._label_names = [label] if label else []
        self._series: dict[tuple[str, ...], _Series] = {} if label else {(): _Series({}, bounds)}
        # OpenTelemetry cannot observe a finished histogram, so it is given each value too. Its
        # instrument does nothing unless metrics are exported.
        self._exported = get_meter(METER).create_histogram(
            self._name, unit_of(name), text, explicit_bucket_boundaries_advisory=bounds
        )

    def add(self, seconds: float, *labels: str) -> None:
        if (series := self._series.get(labels)) is None:
            series = _Series(dict(zip(self._label_names, labels, strict=True)), self._bounds)
            self._series[labels] = series
        series.counts[bisect_left(self._bounds, seconds)] += 1
        series.sum_seconds += seconds
        self._exported.record(seconds, series.attributes)

    def family(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._text, labels=self._label_names)
        bounds = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for labels, series in self._series.items():
            buckets = list(zip(bounds, accumulate(series.counts), strict=True))
            family.add_metric(labels, buckets, series.sum_seconds)
        return family


class _Series:
    def __init__(self, attributes: dict[str, str], bounds: Sequence[float]) -> None:
        self.attributes = attributes
        self.counts = [0] * (len(bounds) + 1)
        self.sum_seconds = 0.0


def unit_of(name: str) -> str:
    """OpenTelemetry's unit for a metric, from the last word of its name."""
    return _UNITS.get(name.rpartition("_")[2], "")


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
