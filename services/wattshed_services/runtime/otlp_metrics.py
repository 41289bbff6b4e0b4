"""Sends a service's metrics over OTLP, through OpenTelemetry's SDK."""

import functools
import math
from collections.abc import Callable, Iterable

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import CallbackOptions, Observation, set_meter_provider
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    Histogram,
    MeterProvider,
    ObservableCounter,
)
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import View
from prometheus_client import Metric
from prometheus_client.samples import Sample

from wattshed_services.runtime.metrics import METER, unit_of
from wattshed_services.runtime.otlp import resource

_MOST_SERIES = 1_000_000
"""Of one metric. By default the SDK merges all past 2,000, and a large hall has more domains."""


class MetricSender:
    """Sends metrics under their Prometheus names, so that one set of rules fits both.

    A histogram records into the SDK by itself. Gauges and counters are observed as they are sent.
    """

    def __init__(self, service: str) -> None:
        cumulative = AggregationTemporality.CUMULATIVE
        exporter = OTLPMetricExporter(
            preferred_temporality={Histogram: cumulative, ObservableCounter: cumulative}
        )
        # The caller keeps the time, as the values must first be gathered on the event loop.
        self._reader = PeriodicExportingMetricReader(exporter, export_interval_millis=math.inf)
        provider = MeterProvider(
            [self._reader],
            resource(service),
            exemplar_filter=AlwaysOffExemplarFilter(),
            shutdown_on_exit=False,
            views=[View(instrument_name="*", aggregation_cardinality_limit=_MOST_SERIES)],
        )
        set_meter_provider(provider)
        meter = provider.get_meter(METER)
        self._create: dict[str, Callable[..., object]] = {
            "counter": meter.create_observable_counter,
            "gauge": meter.create_observable_gauge,
        }
        self._samples: dict[str, list[Sample]] = {}

    def send(self, families: Iterable[Metric]) -> None:
        """This blocks. The exporter logs a failure."""
        # A family that has gone, as when a leader steps down, must stop being reported.
        samples: dict[str, list[Sample]] = {name: [] for name in self._samples}
        for family in families:
            if create := self._create.get(family.type):
                if family.name not in samples:
                    observe = functools.partial(self._observe, family.name)
                    create(family.name, [observe], unit_of(family.name), family.documentation)
                samples[family.name] = family.samples
        self._samples = samples
        self._reader.collect()

    def _observe(self, name: str, _: CallbackOptions) -> list[Observation]:
        return [Observation(float(s.value), s.labels) for s in self._samples.get(name, ())]
