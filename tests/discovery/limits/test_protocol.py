"""Real and simulated hosts, against a stand-in for the allocator."""

import asyncio
import threading

import pytest

from tests.support.limits import Cards, listening
from tests.support.processes import free_port
from tests.support.waiting import eventually
from wattshed import BusOptions, InvalidRequest, subjects
from wattshed.messages import Limits, RollCall
from wattshed_services.discovery import service
from wattshed_services.discovery.limits import host_limits
from wattshed_services.discovery.service import Prepared, prepare
from wattshed_services.runtime import metrics
from wattshed_services.runtime.monitor import Monitor
from wattshed_services.runtime.service import _for_ever
from wattshed_services.runtime.tasks import stop

CLUSTER = """
nodes:
  - {name: n1, gpus: {count: 2, limit_watts: 300, limit_range_watts: [100W, 0.4kW]}}
  - name: n2
    gpus:
      - {id: s0, parent: g, mig: 1g.10gb, limit_range_watts: [100, 400]}
      - {id: s1, parent: g, mig: 1g.10gb, limit_range_watts: [100, 400]}
  - {name: n3, gpus: {count: 1, limit_watts: 300}}
"""


@pytest.fixture(autouse=True)
def no_repeats(monkeypatch):
    """So that a regular report cannot pass for the answer that a test waits for."""
    monkeypatch.setattr(host_limits, "REPORT_SECONDS", 100_000)


@pytest.fixture
async def heard(bus):
    async with listening(bus) as heard:
        yield heard


@pytest.fixture
def cards():
    return Cards(a=300, b=300)


async def command(bus, revision, node="n.1", **limits):
    await bus.publish(subjects.LIMITS, Limits(node, revision, limits), node)


def offers(inventory):
    return [(card.limit_watts, card.limit_range_watts) for card in inventory.cards]


async def lower_once(cards, folder):
    host = cards.host(folder)
    host.limits.ask(Limits("n.1", 1, {"a": 150}))
    rounds = host.keep_limits()
    await anext(rounds)
    await rounds.aclose()


async def test_a_host_obeys_answers_a_stale_command_and_keeps_its_full_limit(
    start, bus, heard, cards, tmp_path
):
    host = cards.host(tmp_path)
    discovery = await start(Prepared(host))
    await discovery.ready.wait()
    await command(bus, 7, a=150, b=200)
    await eventually(lambda: heard.last() == (7, {"a": 150, "b": 200}))
    await host.rescan()
    for ask in (command(bus, 6, a=300), bus.publish(subjects.ROLL_CALL, RollCall())):
        heard.reports.clear()
        await ask
        await eventually(lambda: heard.last() == (7, {"a": 150, "b": 200}))
    for inventory in (*heard.inventories, host.inventory):
        assert offers(inventory) == [(300, (100, 300))] * 2
    exposed = (await metrics.exposition(await discovery.metrics())).decode()
    assert 'wattshed_card_limit_watts{card="a"} 150.0' in exposed
    assert 'wattshed_host_limit_commands_total{outcome="stale"} 1.0' in exposed


async def test_a_slow_driver_stops_no_heartbeat_and_no_report_runs_ahead_of_it(
    start, bus, heard, cards, tmp_path, monkeypatch
):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(host_limits, "REPORT_SECONDS", 0.01)
    stuck, answering = threading.Event(), threading.Event()
    cards.before_set = lambda: (stuck.set(), answering.wait())
    await (await start(Prepared(cards.host(tmp_path)))).ready.wait()
    await command(bus, 1, a=110, b=110)
    await eventually(stuck.is_set)
    for revision in (3, 2):
        await command(bus, revision, a=100 + 10 * revision, b=100 + 10 * revision)
    heard.inventories.clear()
    await eventually(lambda: len(heard.inventories) > 3)
    answering.set()
    await eventually(lambda: heard.all().count((3, {"a": 130, "b": 130})) > 2)
    for revision, limits in heard.all():
        assert set(limits.values()) == {100 + 10 * revision if revision else 300}


async def test_a_command_about_another_node_is_dropped(start, bus, heard, cards, tmp_path):
    await (await start(Prepared(cards.host(tmp_path)))).ready.wait()
    await bus.publish(subjects.LIMITS, Limits("n2", 9, {"a": 100}), "n.1")
    await command(bus, 1, b=200)
    await eventually(lambda: heard.last() == (1, {"a": 300, "b": 200}))


async def test_a_host_that_did_not_opt_in_sets_nothing(start, bus, heard, cards, tmp_path):
    await (await start(Prepared(cards.host(tmp_path, "")))).ready.wait()
    await command(bus, 1, a=150)
    await bus.publish(subjects.ROLL_CALL, RollCall())
    await eventually(lambda: len(heard.inventories) > 1)
    assert (offers(heard.inventories[-1]), heard.reports) == ([(300, None)] * 2, [])
    assert (cards.changes, list(tmp_path.glob("*limits*"))) == ([], [])


async def test_a_host_that_opts_out_gives_the_full_limits_back(start, heard, cards, tmp_path):
    await lower_once(cards, tmp_path)
    await start(Prepared(cards.host(tmp_path, "power.set-limits = false")))
    await eventually(lambda: heard.inventories)
    assert cards.changes == [("a", 150), ("a", 300)]
    assert (offers(heard.inventories[0]), heard.reports) == ([(300, None)] * 2, [])


async def test_a_card_that_no_agent_has_is_left_alone(start, bus, heard, cards, tmp_path):
    manual = 'allocation-mode = "manual"\nallocations.devices.cuda = ["a"]'
    host = cards.host(tmp_path, f"power.set-limits = true\n[resource]\n{manual}")
    await (await start(Prepared(host))).ready.wait()
    await command(bus, 1, a=150, b=150)
    await eventually(lambda: heard.last() == (1, {"a": 150}))
    assert cards.limits["b"] == 300


async def test_stored_limits_are_set_while_the_bus_is_down(cards, tmp_path):
    await lower_once(cards, tmp_path)
    cards.limits["a"] = 300
    options = BusOptions(nats=f"nats://127.0.0.1:{free_port()}")
    make = Prepared(cards.host(tmp_path))
    running = asyncio.create_task(_for_ever("discovery", options, make, Monitor()))
    try:
        await eventually(lambda: cards.limits["a"] == 150)
    finally:
        await stop(running)


async def test_a_survey_shows_the_ranges_and_changes_nothing(cards, tmp_path):
    await lower_once(cards, tmp_path)
    cards.limits["a"] = 200
    host = cards.host(tmp_path)
    await host.survey_limits()
    assert (offers(host.inventory), cards.limits["a"]) == ([(300, (100, 300))] * 2, 200)


async def test_simulated_hosts_obey_by_board(start, bus, heard, tmp_path):
    (tmp_path / "hall.yaml").write_text(CLUSTER)
    await (await start(prepare(cluster=tmp_path / "hall.yaml"))).ready.wait()
    await command(bus, 2, "n1", cuda0=150, cuda1=350)
    await command(bus, 1, "n1", cuda0=300)
    await command(bus, 1, "n3", cuda0=150)
    await command(bus, 1, "n2", g=120)
    await eventually(lambda: heard.last("n2") == (1, {"g": 120}))
    await eventually(lambda: heard.last("n1") == (2, {"cuda0": 150, "cuda1": 300}))
    assert heard.last("n3") is None
    assert all(card.watts == card.limit_watts for r in heard.reports for card in r.cards)
    assert [offers(inventory)[0] for inventory in heard.inventories[:3]] == [
        (300, (100, 300)),
        (400, (100, 400)),
        (300, None),
    ]


async def test_simulated_hosts_keep_reporting(start, heard, tmp_path, monkeypatch):
    monkeypatch.setattr(host_limits, "REPORT_SECONDS", 0.02)
    (tmp_path / "hall.yaml").write_text(CLUSTER)
    await start(prepare(cluster=tmp_path / "hall.yaml"))
    await eventually(lambda: min(len(heard.all(node)) for node in ("n1", "n2")) > 2)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("[400, 100]", "the least and then the most"),
        ("100", "the least and then the most"),
        ("[100, 200]", "300 is outside limit_range_watts"),
        ("[0, 300]", "out of range"),
        ("[low, 300]", "cannot read 'low'"),
    ],
)
def test_a_bad_range_in_a_cluster_file_is_named(tmp_path, written, words):
    (tmp_path / "hall.yaml").write_text(CLUSTER.replace("[100W, 0.4kW]", written))
    with pytest.raises(InvalidRequest, match=words):
        prepare(cluster=tmp_path / "hall.yaml")
