import json
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from tests.support.hardware import smi_xml
from tests.support.waiting import eventually
from wattshed import InvalidRequest, subjects
from wattshed.messages import Event, RollCall
from wattshed_services.discovery import identity, service
from wattshed_services.discovery.host import Host
from wattshed_services.discovery.service import Discovery, prepare
from wattshed_services.hardware.gpus import Gpu, Scanner


@pytest.fixture(autouse=True)
def no_beats(monkeypatch):
    """So that a beat cannot pass for the announcement that a test waits for."""
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 100_000)


@pytest.fixture
async def bus(connect):
    return await connect()


@pytest.fixture
async def heard(bus):
    inventories = []

    async def note(delivery):
        bus.check_sender(subjects.INVENTORY, delivery, delivery.message.node)
        inventories.append(delivery.message)

    async with bus.listen(subjects.INVENTORY, note):
        await bus.check_subscribed(subjects.INVENTORY)
        yield inventories


@pytest.fixture
def cluster(tmp_path):
    def cluster(count):
        nodes = [{"name": f"n{i}.example.org", "gpus": {"count": 2}} for i in range(count)]
        (tmp_path / "cluster.json").write_text(json.dumps({"nodes": nodes}))
        return prepare(cluster=tmp_path / "cluster.json")

    return cluster


def counts(heard):
    return Counter(inventory.node for inventory in heard)


async def test_every_host_is_announced_at_the_start_and_on_a_roll_call(start, bus, heard, cluster):
    await start(cluster(600))
    await eventually(lambda: len(heard) == 600)
    await bus.publish(subjects.ROLL_CALL, RollCall())
    await eventually(lambda: len(heard) == 1200)
    assert counts(heard) == {f"n{i}.example.org": 2 for i in range(600)}


async def test_every_host_keeps_beating(start, heard, cluster, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.1)
    await start(cluster(73))
    await eventually(lambda: sum(beats > 2 for beats in counts(heard).values()) == 73)


async def test_a_reconnect_announces_again(start, connect, heard, cluster):
    own, make = await connect(), cluster(1)
    await start(lambda _: make(own))
    await eventually(lambda: heard)
    await own.nats.force_reconnect()
    await eventually(lambda: len(heard) == 2)


async def test_a_change_is_announced_and_a_half_written_file_is_not(start, heard, tmp_path):
    config, saved = tmp_path / "host.toml", tmp_path / "cards.xml"
    config.write_text('scan.interval = "10ms"\nnode = { name = "n1", labels.rack = "r1" }')
    saved.write_text(smi_xml(0, 1))
    with capture_logs() as lines:
        await start(prepare(config, None, saved))
        saved.write_text(smi_xml(1)[:90])
        await eventually(lambda: any("inventory stands" in str(line) for line in lines))
    saved.write_text(smi_xml(1))
    await eventually(lambda: len(heard) == 2)
    assert [[card.name for card in i.cards] for i in heard] == [["cuda0", "cuda1"], ["cuda1"]]
    assert heard[-1].labels == {"rack": "r1"}


async def test_heartbeats_go_on_while_the_driver_hangs(start, heard, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_SECONDS", 0.02)
    answering, stuck = threading.Event(), threading.Event()

    def driver(_timeout_seconds):
        if not answering.is_set():
            stuck.set()
            answering.wait()
        return [Gpu(vendor="nvidia", index=0, uuid="GPU-0")]

    (tmp_path / "host.toml").write_text(f'[scan]\ninterval = "1ms"\nstate-dir = "{tmp_path}"')
    answering.set()
    host = Host(tmp_path / "host.toml", None, Scanner({"nvidia": [driver]}))
    answering.clear()
    await start(lambda bus: Discovery(bus, host))
    await eventually(stuck.is_set)
    heard.clear()
    await eventually(lambda: len(heard) >= 3)
    answering.set()
    assert [card.id for card in heard[-1].cards] == ["GPU-0"]


async def test_the_host_id_outlasts_a_restart_and_differs_between_clones(
    start, heard, cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(identity, "_BOOT_ID", tmp_path / "boot_id")
    for count, boot in enumerate(["one", "one", "two"], 1):
        (tmp_path / "boot_id").write_text(boot)
        await start(cluster(1))
        await eventually(lambda count=count: len(heard) == count)
    assert heard[0].host_id == heard[1].host_id != heard[2].host_id


async def test_a_conflict_over_our_name_is_logged(start, bus, heard, cluster):
    await start(cluster(1))
    await eventually(lambda: heard)
    with capture_logs() as lines:
        for node in ("another", "n0.example.org"):
            event = Event("node.conflict", datetime.now(UTC), domain=f"node:{node}")
            await bus.publish(subjects.EVENT, event, event.kind)
        await eventually(lambda: lines)
    assert [(line["log_level"], line["node"]) for line in lines] == [("error", "n0.example.org")]


def test_files_that_cannot_work_are_refused_before_any_bus(cluster, tmp_path):
    with pytest.raises(InvalidRequest, match="has no nodes"):
        cluster(0)
    with pytest.raises(InvalidRequest, match="takes no --config"):
        prepare(tmp_path / "host.toml", tmp_path / "cluster.json")
