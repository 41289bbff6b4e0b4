import asyncio
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.collector import series
from tests.support.engine import Cell, node
from tests.support.examples import HALL, ROOT, until_hall_is_heard
from tests.support.waiting import eventually
from wattshed import Budget, Facility, Hold, InvalidRequest, Reading, subjects
from wattshed.messages import Draws
from wattshed_services.allocator import metrics
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.history.service import HistoryService
from wattshed_services.runtime.metrics import exposition
from wattshed_services.runtime.monitor import Monitor

ALERTS = ROOT / "deploy/prometheus/alerts.yaml"


async def text_of(allocator):
    monitor = Monitor()
    monitor.service = allocator
    return (await exposition(await monitor.gather())).decode()


@pytest.fixture
async def leader(start, client, connect):
    """In a hall with every trouble: over a limit, a stale meter, and a blocked drain."""
    await start(FacilityService)
    await start(prepare(cluster=HALL))
    leader = await start(Allocator)
    await until_hall_is_heard(client)
    await client.place({"name": "stuck", "gpus": 1, "selector": {"rack": "r2"}})
    await client.apply(Facility(budgets={"rack:r1": Budget("4kW")}))
    readings = Reading(domain="rack:r1", watts=5000, age=7), Reading("n9", watts=1, age="1h")
    await (await connect()).request(subjects.DRAW, Draws(tuple(r.draw() for r in readings)), "", 30)
    await client.hold(Hold("rack:r2", drain=True))
    return leader


async def test_the_leader_tells_of_the_hall_and_a_standby_does_not(leader, start):
    scraped = series(await text_of(leader))
    expected = {
        ("leader",): 1,
        ("workloads",): 1,
        ("nodes", "ready"): 9,
        ("nodes", "lost"): 0,
        ("meters", "fresh"): 1,
        ("meters", "stale"): 1,
        ("domain_planned_watts", "rack:r1"): 2700,
        ("domain_measured_watts", "rack:r1"): 5000,
        ("domain_counted_watts", "rack:r1"): 5000,
        ("domain_limit_watts", "rack:r1"): 3600,
        ("domain_limit_watts", "rack:r2"): None,
        ("domain_stale", "rack:r1"): None,
        ("domain_stale", "rack:r3"): 1,
        ("domain_held", "rack:r2"): 1,
        ("domain_drain_replicas", "rack:r2"): 1,
        ("domain_drain_blocked", "rack:r2"): 1,
    }
    assert {k: scraped.get((f"wattshed_{k[0]}", *k[1:])) for k in expected} == expected
    assert 7 <= scraped["wattshed_domain_reading_age_seconds", "rack:r1"] < 120

    standby = await start(Allocator)
    await eventually(standby.ready.is_set)
    scraped = series(await text_of(standby))
    assert scraped["wattshed_leader",] == 0
    assert not [key for key in scraped if "domain" in key[0] or "meters" in key[0]]


async def test_each_decision_counts_once_under_what_stopped_its_nearest_nodes(leader, client):
    await client.place({"name": "a", "gpus": 1, "selector": {"rack": "r1"}})
    await client.place({"name": "b", "gpus": 8, "replicas": 4})
    await client.place({"name": "c", "gpus": 9}, dry_run=True)
    await client.scale("stuck", 2)
    await client.ready("stuck")
    with pytest.raises(InvalidRequest):
        await client.place({"name": "stuck", "gpus": 2})
    scraped = series(await text_of(leader))
    scraped.pop(("wattshed_decisions_total", "place", "error", "starting"), None)
    assert {k[1:]: n for k, n in scraped.items() if n and k[0] == "wattshed_decisions_total"} == {
        ("place", "accepted", ""): 1,
        ("place", "refused", "power_cap"): 2,
        ("place", "error", "conflict"): 1,
        ("dry_run", "refused", "gpu"): 1,
        ("scale", "refused", "held"): 1,
    }
    assert scraped["wattshed_request_duration_seconds_count", "workload.scale"] == 1


async def test_every_metric_of_the_alerts_and_the_manual_is_exposed(leader, start):
    text = await text_of(leader) + await text_of(await start(HistoryService))
    exposed = set(re.findall(r"# TYPE (wattshed_\w+)", text))
    exposed |= {family.name for family in await leader.metrics() if not family.samples}
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    alerted = {
        name for rule in group["rules"] for name in re.findall(r"wattshed_\w+", rule["expr"])
    }
    assert set() < alerted <= exposed
    manual = (ROOT / "docs/observability.md").read_text()
    assert set(re.findall(r"wattshed_\w+", manual)) - {"wattshed_message_faults_total"} == exposed


async def test_prometheus_accepts_the_metrics_and_the_alerts(leader):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not on the PATH; it comes with Prometheus")
    text = await text_of(leader)
    for words in (
        ["check", "metrics"],
        ["check", "rules", ALERTS],
        ["test", "rules", ALERTS.with_suffix(".test.yaml")],
    ):
        done = await asyncio.to_thread(
            subprocess.run, ["promtool", *words], input=text, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


async def test_a_large_hall_is_read_in_turns_and_whole():
    cell = Cell(*(node(f"n{i}", 0, rack=f"r{i}") for i in range(450)))
    reading, turns = asyncio.create_task(metrics.of_domains(cell.engine.leader)), 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    planned, *_ = reading.result()
    assert len({sample.labels["domain"] for sample in planned.samples}) == 450
    assert turns > 3
