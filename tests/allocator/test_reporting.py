"""Spans and ids on the paths that a healthy cell does not take."""

import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from structlog.testing import capture_logs

from tests.allocator.test_metrics import text_of
from tests.allocator.test_power_control import CARDS
from tests.support.collector import series
from tests.support.engine import node
from tests.support.waiting import eventually
from wattshed import Unavailable, Workload, subjects
from wattshed._transport import traces
from wattshed.messages import CardPower, CardReport
from wattshed_services.allocator import term
from wattshed_services.allocator.engine.handlers import power_limits
from wattshed_services.allocator.service import Allocator
from wattshed_services.facility.service import FacilityService
from wattshed_services.runtime.tasks import stop

PROCESS = "process wattshed.v1.workload.place"


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The real provider can be set only once in a process.
    monkeypatch.setattr(traces, "tracer", provider.get_tracer("test"))
    monkeypatch.setattr(traces, "_recording", lambda: True)
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def failures(spans):
    """The error of each placement's span that has ended."""
    return lambda: [span.attributes.get("error.type") for span in spans(PROCESS)]


async def test_a_wait_and_a_preemption_are_in_the_workloads_traces_and_in_the_metrics(
    spans, start, client, connect
):
    allocator = await start(Allocator)
    await client.nodes()
    await (await connect()).publish(subjects.INVENTORY, node("n1"), "n1")
    await eventually(client.nodes)
    low = await client.place({"name": "low", "gpus": 8, "preemptible": True, "team": "lab"})
    urgent = await client.place({"name": "urgent", "gpus": 8, "queue": True, "priority": 1})
    await client.stopped(low)
    await eventually(lambda: spans("wait in line"))
    for name, decision in (("preempted", low), ("preempt", urgent), ("wait in line", urgent)):
        assert [traces.trace_id(span) for span in spans(name)] == [decision.trace_id]

    scraped = series(await text_of(allocator))
    expected = {
        ("wattshed_preemptions_total", "lab"): 1,
        ("wattshed_team_waiting", "lab"): 1,
        ("wattshed_team_used_watts", "default"): 5600,
        ("wattshed_wait_duration_seconds_count", "default"): 1,
    }
    assert {key: scraped.get(key) for key in expected} == expected


async def test_limits_are_traced_and_bad_reports_and_deaf_hosts_are_counted(
    spans, start, client, connect, monkeypatch
):
    monkeypatch.setattr(power_limits, "IGNORING_SECONDS", 0.5)
    await start(FacilityService)
    allocator, bus = await start(Allocator), await connect()
    await client.apply({"budgets": {"node:n1": {"cap_watts": 3000, "control": True}}})
    await bus.publish(subjects.INVENTORY, node("n1", CARDS), "n1")
    sent, *_ = await eventually(lambda: spans("set limits"))
    assert (sent.attributes["wattshed.nodes"], sent.attributes["wattshed.watts"]) == (("n1",), 1400)
    await bus.publish(subjects.CARDS, CardReport("n1", 1, (CardPower("cuda0", 5),)), "n1")

    async def counted():
        scraped = series(await text_of(allocator))
        keys = ("wattshed_bad_card_reports_total",), ("wattshed_limit_hosts", "ignoring")
        return [scraped[key] for key in keys] == [1, 1]

    await eventually(counted)


async def test_a_request_that_is_turned_away_has_one_ended_span(
    failures, start, client, connect, monkeypatch
):
    await start(Allocator)
    await client.nodes()
    monkeypatch.setattr(term, "MOST_QUEUED", 0)
    with pytest.raises(Unavailable, match="overloaded"):
        await (await connect()).request(subjects.PLACE, Workload("w", gpus=1), "", 30)
    assert await eventually(failures) == ["overloaded"]


async def test_a_request_that_its_leader_never_answers_has_an_ended_span(
    failures, client, connect, monkeypatch
):
    monkeypatch.setattr(Allocator, "deliver", lambda *_: asyncio.sleep(0))
    allocator, bus = Allocator(await connect()), await connect()
    running = asyncio.create_task(allocator.run())

    async def asked():
        await bus.publish(subjects.PLACE, Workload("w", gpus=1))
        return allocator._recorded

    await eventually(asked)
    await stop(running)
    assert set(failures()) == {"unavailable"}


async def test_with_no_exporter_replies_events_and_log_lines_share_a_trace_id(
    start, client, connect
):
    bus = await connect()
    events = await bus.nats.subscribe("wattshed.v1.event.*.*")
    with capture_logs() as lines:
        await start(Allocator)
        await client.nodes()
        await bus.publish(subjects.INVENTORY, node("n1"), "n1")
        decision = await client.place({"name": "w", "gpus": 1})
        heard = joined, placed = [await events.next_msg(30) for _ in range(2)]
    ids = [event.headers["traceparent"].split("-")[1] for event in heard]
    assert ids == [json.loads(joined.data)["trace_id"], decision.trace_id]
    assert ids[0] != ids[1] == json.loads(placed.data)["trace_id"]
    assert ids == [line["trace_id"] for line in lines if "text" in line]
