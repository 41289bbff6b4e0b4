"""What an observability stack sees of one cell, whose services are real processes."""

import asyncio
import json
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.collector import Collector, answers, plain, scrape
from tests.support.examples import HALL, until_hall_is_heard
from tests.support.processes import WATTSHED, NatsServer, Process, clean_environment, free_port
from tests.support.waiting import eventually
from wattshed import Budget, BusOptions, Client, Facility, Hold, Reading, subjects
from wattshed._transport.bus import Bus

SEND, PROCESS = (f"{step} wattshed.v1.workload.place" for step in ("send", "process"))
SERVICES = {"allocator": [], "facility": [], "telemetry": [], "discovery": ["--cluster", HALL]}


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("observed")
    server = NatsServer(folder).start()
    with Collector() as collector:
        env = {
            "WATTSHED_NATS": server.url,
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-api-key=hunter2",
            "OTEL_RESOURCE_ATTRIBUTES": "site=north",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
        }
        ports = {name: free_port() for name in SERVICES}
        processes = {
            name: Process(
                [WATTSHED, "serve", name, *more, "--monitor", ports[name]], folder / name, env
            ).start()
            for name, more in SERVICES.items()
        }
        yield SimpleNamespace(url=server.url, env=env, otlp=collector, ports=ports, of=processes)
        for process in (*processes.values(), server):
            process.kill()


@pytest.fixture
async def client(cell):
    """Any test may be the first, and a raw request is not retried while a service starts."""
    for port in cell.ports.values():
        await eventually(partial(answers, port, "/readyz"), 90)
    async with Client(cell.url, timeout=60) as client:
        await until_hall_is_heard(client)
        yield client


@pytest.fixture
async def bus(cell):
    bus = Bus(BusOptions(nats=cell.url), "test")
    await bus.open(wait=False)
    yield bus
    await bus.close()


async def traced(cell, trace_id, *names):
    await eventually(lambda: cell.otlp.trace(trace_id).keys() >= set(names))
    return [cell.otlp.trace(trace_id)[name] for name in names]


async def logged(cell, trace_id):
    def lines():
        every = map(json.loads, cell.of["allocator"].output().splitlines())
        return [line for line in every if line["trace_id"] == trace_id]

    return await eventually(lines)


async def test_one_trace_runs_from_the_request_through_the_append_to_the_event(cell, client, bus):
    events = await bus.nats.subscribe("wattshed.v1.event.workload.placed")
    await bus.check_subscribed(subjects.EVENT)
    done = await asyncio.to_thread(
        subprocess.run,
        [WATTSHED, "place", "traced", "--gpus", "2", "-o", "json"],
        env=clean_environment(**cell.env, OTEL_SERVICE_NAME="my-controller"),
        capture_output=True,
    )
    (decision,) = json.loads(done.stdout)
    trace_id = decision["trace_id"]
    sent, decided, appended, told = await traced(
        cell, trace_id, SEND, PROCESS, "append ledger", "send wattshed.v1.event.workload.placed"
    )

    assert decided.raw.parent_span_id == sent.raw.span_id
    assert appended.raw.parent_span_id == told.raw.parent_span_id == decided.raw.span_id
    assert (sent.raw.kind, decided.raw.kind) == (Span.SPAN_KIND_PRODUCER, Span.SPAN_KIND_CONSUMER)
    assert appended.raw.start_time_unix_nano < appended.raw.end_time_unix_nano
    assert appended.raw.end_time_unix_nano <= told.raw.start_time_unix_nano
    assert appended.attributes["wattshed.ledger.records"] >= 1
    assert decided.attributes == {
        "messaging.system": "nats",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "wattshed.v1.workload.place",
        "wattshed.workload": "traced",
        "wattshed.uid": decision["uid"],
        "wattshed.outcome": "accepted",
        "wattshed.reasons": [],
        "wattshed.domains": [],
        "wattshed.nodes": [decision["replicas"][0]["shards"][0]["node"]],
        "wattshed.watts": 1400,
    }
    assert [span.resource["service.name"] for span in (sent, decided)] == [
        "my-controller",
        "wattshed-allocator",
    ]
    assert decided.resource["site"] == "north"
    assert {headers["x-api-key"] for headers in cell.otlp.headers} == {"hunter2"}

    event = await events.next_msg(30)
    assert event.headers["traceparent"].split("-")[1:3] == [trace_id, told.raw.span_id.hex()]
    assert [line["event"] for line in await logged(cell, trace_id)] == ["workload.placed"]
    await client.release("traced")


async def test_a_refusal_links_to_the_hold_and_the_reading_that_decided_it(cell, client):
    await client.apply(Facility(budgets={"rack:r1": Budget("10kW")}))
    await client.hold(Hold("rack:r2", "cooling"))
    await client.hold(Hold("rack:r3", "cabling"))
    assert (await client.push(Reading(domain="rack:r1", watts=8700))).counted
    refusal = await client.place({"name": "late", "gpus": 1})
    (decided,) = await traced(cell, refusal.trace_id, PROCESS)

    expected = {
        "outcome": "refused",
        "reason": "power_cap",
        "reasons": ["power_cap", "held"],
        "domains": ["rack:r1", "rack:r2", "rack:r3"],
        "power.domain": "rack:r1",
        "power.cap_watts": 10_000,
        "power.limit_watts": 9_000,
        "power.planned_watts": 2_700,
        "power.excess_watts": 6_000,
        "power.shard_watts": 700,
    }
    assert {key: decided.attributes[f"wattshed.{key}"] for key in expected} == expected
    assert decided.raw.status.code == Status.STATUS_CODE_UNSET
    sentences = [plain(event.attributes)["wattshed.message"] for event in decided.raw.events]
    assert sentences == [rejection.message for rejection in refusal.rejections]

    def linked():
        names = {span.raw.span_id: span.raw.name for span in cell.otlp.spans}
        return {
            plain(link.attributes)["wattshed.domain"]: names.get(link.span_id)
            for link in decided.raw.links
        }

    await eventually(lambda: all(linked().values()))
    assert linked() == {
        "rack:r1": "process wattshed.v1.power.domain.*",
        "rack:r2": "process wattshed.v1.facility.hold",
        "rack:r3": "process wattshed.v1.facility.hold",
    }

    scraped = await scrape(cell.ports["allocator"])
    assert scraped["wattshed_decisions_total", "place", "refused", "power_cap"] == 1
    assert scraped["wattshed_domain_measured_watts", "rack:r1"] == 8700
    await client.apply(Facility())
    for domain in ("rack:r2", "rack:r3"):
        await client.lift(domain)


async def test_a_malformed_request_is_a_failed_span_a_log_line_and_a_count(cell, client, bus):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    headers = {"Traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    await bus.ask(subjects.PLACE.subject("wattshed"), b"{", headers, 30)
    (span,) = await traced(cell, trace_id, PROCESS)
    assert span.raw.status.code == Status.STATUS_CODE_ERROR
    assert span.attributes["error.type"] == "invalid"
    assert [line["event"] for line in await logged(cell, trace_id)] == ["bad message"]
    assert (await scrape(cell.ports["allocator"]))["wattshed_message_faults_total", "invalid"] == 1


async def test_a_trace_that_its_sender_does_not_sample_has_an_id_and_no_spans(cell, client, bus):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-00"}
    request = b'{"name": "quiet", "gpus": 99}'
    answer = await bus.ask(subjects.PLACE.subject("wattshed"), request, headers, 30)
    assert json.loads(answer.data)["trace_id"] == trace_id
    later = await client.place({"name": "loud", "gpus": 99})
    await traced(cell, later.trace_id, PROCESS)
    assert not cell.otlp.trace(trace_id)


async def test_otlp_carries_the_metrics_that_prometheus_scrapes(cell, client):
    await client.place({"name": "probe", "gpus": 1}, dry_run=True)

    def point(name, kind, **labels):
        metric = cell.otlp.metrics.get(("wattshed-allocator", f"wattshed_{name}"))
        points = getattr(metric, kind).data_points if metric else ()
        return next((p for p in points if labels.items() <= plain(p.attributes).items()), None)

    latency = await eventually(
        lambda: point("request_duration_seconds", "histogram", subject="workload.dry_run")
    )
    scraped = await scrape(cell.ports["allocator"])
    assert latency.sum == scraped["wattshed_request_duration_seconds_sum", "workload.dry_run"]
    assert latency.count == sum(latency.bucket_counts) == 1
    assert len(latency.bucket_counts) == len(latency.explicit_bounds) + 1
    accepted = {"operation": "dry_run", "outcome": "accepted"}
    assert await eventually(lambda: point("decisions", "sum", **accepted).as_double) == 1
    assert point("domain_planned_watts", "gauge", domain="rack:r3").as_double >= 2700
    assert cell.otlp.metrics["wattshed-allocator", "wattshed_domain_planned_watts"].unit == "W"


@pytest.mark.parametrize("service", SERVICES)
async def test_each_service_tells_its_health(cell, service):
    port = cell.ports[service]
    await eventually(lambda: answers(port, "/readyz"))
    assert await answers(port, "/healthz")
    assert (await scrape(port))["wattshed_ready",] == 1
    await eventually(lambda: (f"wattshed-{service}", "wattshed_ready") in cell.otlp.metrics)
