"""OpenTelemetry's SDK, set to send OTLP over HTTP. It reads its own `OTEL_*` variables."""

import functools
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import pairwise
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import export as otel
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

if TYPE_CHECKING:
    from prometheus_client import Metric

_UNITS = {"seconds": "s", "watts": "W", "bytes": "By"}
_CUMULATIVE = otel.AggregationTemporality.CUMULATIVE


def export_spans(service: str) -> Callable[[], None]:
    """Record spans from now on, and give the way to send the last of them."""
    provider = TracerProvider(resource=_resource(service), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider.shutdown


class MetricSender:
    """Sends Prometheus's families under their own names, so that one set of rules fits both."""

    def __init__(self, service: str) -> None:
        self._resource = _resource(service)
        self._exporter = OTLPMetricExporter()
        self._started_ns = time.time_ns()

    def send(self, families: Iterable["Metric"]) -> None:
        """This blocks. The exporter logs a failure."""
        now = time.time_ns()
        metrics = [
            otel.Metric(
                family.name,
                family.documentation,
                _UNITS.get(family.name.rpartition("_")[2], ""),
                self._data(family, now),
            )
            for family in families
            if family.samples
        ]
        scope = otel.ScopeMetrics(InstrumentationScope("wattshed"), metrics, "")
        self._exporter.export(otel.MetricsData([otel.ResourceMetrics(self._resource, [scope], "")]))

    def _data(self, family: "Metric", now: int) -> otel.Gauge | otel.Sum | otel.Histogram:
        if family.type == "histogram":
            return otel.Histogram(list(self._histograms(family, now)), _CUMULATIVE)
        points = [
            otel.NumberDataPoint(sample.labels, self._started_ns, now, float(sample.value))
            for sample in family.samples
        ]
        if family.type == "counter":
            return otel.Sum(points, _CUMULATIVE, is_monotonic=True)
        return otel.Gauge(points)

    def _histograms(self, family: "Metric", now: int) -> Iterator[otel.HistogramDataPoint]:
        """A series is its running buckets, the last of them unbounded, then its count and sum."""
        bounds: list[float] = []
        totals = [0]
        for sample in family.samples:
            if sample.name.endswith("_bucket"):
                bounds.append(float(sample.labels["le"]))
                totals.append(int(sample.value))
            elif sample.name.endswith("_sum"):
                yield otel.HistogramDataPoint(
                    attributes=sample.labels,
                    start_time_unix_nano=self._started_ns,
                    time_unix_nano=now,
                    count=totals[-1],
                    sum=sample.value,
                    bucket_counts=[after - before for before, after in pairwise(totals)],
                    explicit_bounds=bounds[:-1],
                    min=None,
                    max=None,
                )
                bounds, totals = [], [0]


@functools.cache
def _resource(service: str) -> Resource:
    ours = {
        "service.name": f"wattshed-{service}",
        "service.version": version("wattshed"),
        "service.instance.id": str(uuid.uuid4()),
        "host.name": socket.gethostname(),
    }
    return Resource.create({**ours, **OTELResourceDetector().detect().attributes})
