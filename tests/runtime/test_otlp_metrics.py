"""In a process of its own, as OpenTelemetry's provider can be set only once."""

import subprocess
import sys

from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE

from tests.support.collector import Collector, plain
from tests.support.processes import clean_environment

PRELUDE = """
from wattshed_services.runtime.metrics import Durations, counters, gauges
from wattshed_services.runtime.otlp_metrics import MetricSender

def watts(name, domains):
    family = gauges(f"{name}_watts", "Draw.", "domain")
    for domain in domains:
        family.add_metric([str(domain)], 5)
    return family

send = MetricSender("probe").send
"""


def received(program, **settings):
    """The last of each metric that was sent, by its name."""
    with Collector() as collector:
        env = clean_environment(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **settings)
        subprocess.run([sys.executable, "-c", PRELUDE + program], env=env, check=True)
    return {name.removeprefix("wattshed_"): m for (_, name), m in collector.metrics.items()}


def domains(metric):
    return [plain(point.attributes)["domain"] for point in metric.gauge.data_points]


def test_every_domain_of_a_large_hall_keeps_its_own_series():
    metric = received("send([watts('planned', range(2_500))])")["planned_watts"]
    assert (metric.unit, domains(metric)) == ("W", [str(number) for number in range(2_500)])


def test_a_series_or_a_family_that_has_gone_is_no_longer_sent():
    program = """
leader = watts('leader', 'a')
send([watts('held', 'ab'), leader])
leader.add_metric(['sent again'], 1)
send([watts('held', 'bc')])
"""
    metrics = received(program)
    assert domains(metrics["held_watts"]) == ["b", "c"]
    assert domains(metrics["leader_watts"]) == ["a"]


def test_counters_and_histograms_are_cumulative_with_prometheuss_buckets():
    program = """
waits = Durations('wait_seconds', 'Waits.', 'subject')
for count, seconds in [(3, 0.001), (4, 99)]:
    waits.add(seconds, 'place')
    send([counters('faults', 'Faults.', ['cause'], [(['denied'], count)]), waits.family()])
"""
    metrics = received(program, OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="delta")
    faults, waits = metrics["faults"].sum, metrics["wait_seconds"].histogram
    for data in (faults, waits):
        assert data.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE
    assert (faults.is_monotonic, faults.data_points[0].as_double) == (True, 4)
    (point,) = waits.data_points
    assert (plain(point.attributes), metrics["wait_seconds"].unit) == ({"subject": "place"}, "s")
    assert point.explicit_bounds[:2] == [0.0005, 0.001]
    assert point.bucket_counts == [0, 1, *[0] * 12, 1]
