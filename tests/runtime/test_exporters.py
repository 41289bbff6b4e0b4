import json
import socket
import subprocess
import sys

import pytest

from tests.support.collector import Collector, answers
from tests.support.processes import clean_environment, free_port
from tests.support.waiting import eventually
from wattshed_services.runtime import exporters

ONE_SPAN = """
import sys
from wattshed_services.runtime import exporters, logs
from wattshed._transport import traces

logs.configure("probe")
exporters.configure("probe")
with traces.working("work"):
    logs.get_logger("probe").info("worked", sdk="opentelemetry.sdk.trace" in sys.modules)
"""
ENDPOINT = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


def lines_of_one_span(**settings):
    env = clean_environment(**{f"OTEL_{name}": value for name, value in settings.items()})
    done = subprocess.run(
        [sys.executable, "-c", ONE_SPAN], env=env, capture_output=True, timeout=60, check=True
    )
    return [json.loads(line) for line in done.stderr.splitlines()]


@pytest.fixture
def wanted(monkeypatch):
    """The signals that some settings ask for, and the errors that they get."""

    def wanted(settings):
        errors = []
        monkeypatch.setattr(exporters.log, "error", errors.append, raising=False)
        monkeypatch.setattr("os.environ", {f"OTEL_{k}": value for k, value in settings.items()})
        signals = [signal for signal in ("TRACES", "METRICS") if exporters._is_wanted(signal)]
        monkeypatch.undo()
        return signals, errors

    return wanted


@pytest.mark.parametrize(
    ("settings", "signals"),
    [
        ({}, []),
        (ENDPOINT, ["TRACES", "METRICS"]),
        (ENDPOINT | {"SDK_DISABLED": "TRUE"}, []),
        (ENDPOINT | {"SDK_DISABLED": "false", "TRACES_EXPORTER": "none"}, ["METRICS"]),
        (ENDPOINT | {"METRICS_EXPORTER": "None", "TRACES_EXPORTER": ""}, ["TRACES"]),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1/v1/traces"}, ["TRACES"]),
        ({"METRICS_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, ["METRICS"]),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, []),
    ],
)
def test_the_standard_variables_choose_what_is_sent(wanted, settings, signals):
    assert wanted(settings) == (signals, [])


@pytest.mark.parametrize(
    ("settings", "signals", "said"),
    [
        ({"EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, ["METRICS"], "'grpc' is not supported; set"),
        ({"METRICS_EXPORTER": "prometheus"}, ["TRACES"], "prometheus is not supported; use"),
        ({"TRACES_EXPORTER": "zipkin, otlp"}, ["TRACES", "METRICS"], "zipkin is not supported"),
    ],
)
def test_what_is_not_supported_is_said(wanted, settings, signals, said):
    sent, (error,) = wanted(ENDPOINT | settings)
    assert (sent, said in error) == (signals, True)


def test_with_no_exporter_lines_have_a_trace_id_and_the_sdk_is_not_loaded():
    (line,) = lines_of_one_span()
    assert (len(line["trace_id"]), line["sdk"]) == (32, False)


@pytest.mark.parametrize(("sampler", "spans"), [("always_on", 1), ("always_off", 0)])
def test_the_last_spans_leave_at_exit_as_the_sampler_says(sampler, spans):
    with Collector() as collector:
        (line,) = lines_of_one_span(
            EXPORTER_OTLP_ENDPOINT=collector.url,
            TRACES_SAMPLER=sampler,
            RESOURCE_ATTRIBUTES="service.name=mine",
        )
    names = [span.resource["service.name"] for span in collector.trace(line["trace_id"]).values()]
    assert names == ["mine"] * spans


def test_a_setting_that_the_sdk_refuses_stops_nothing():
    complaint, line = lines_of_one_span(**ENDPOINT, BSP_MAX_QUEUE_SIZE="-1")
    assert "max_queue_size" in complaint["cause"]
    assert line["trace_id"]


@pytest.mark.parametrize("collector", ["gone", "silent"])
def test_a_process_exits_without_waiting_out_a_dead_collector(collector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if collector == "silent" else free_port()
        lines = lines_of_one_span(
            EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}", EXPORTER_OTLP_TIMEOUT="1000000"
        )
    assert lines[0]["event"] == "worked"
    assert len(lines) <= 2, "the exporter was left to retry"


async def test_a_service_sends_its_metrics_once_more_as_it_stops(spawn):
    port = free_port()
    with Collector() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_METRIC_EXPORT_INTERVAL": "999999",
        }
        service = spawn("serve", "facility", "--monitor", port, env=env)
        await eventually(lambda: answers(port, "/healthz"))
        assert service.stop() == 0
    assert ("wattshed-facility", "wattshed_ready") in collector.metrics
