import json
import re
import sys

import pytest

from tests.support.cells import LiveCell
from tests.support.command import command
from tests.support.examples import EXAMPLES, start_hall
from tests.support.jetstream import stream_api
from tests.support.limits import listening
from tests.support.processes import Process
from tests.support.waiting import eventually
from wattshed import Hold, subjects
from wattshed.messages import Limits
from wattshed_services.allocator.service import Allocator
from wattshed_services.telemetry.service import Telemetry


@pytest.fixture
def example(nats_server, tmp_path):
    started = []

    def example(name, *args):
        argv, log = [sys.executable, EXAMPLES / name, *args], tmp_path / "example.log"
        started.append(Process(argv, log, {"WATTSHED_NATS": nats_server.url}).start())
        return started[-1]

    yield example
    for process in started:
        process.kill()
    print(started[-1].output())


async def test_the_controller_finishes_a_drain_that_it_was_killed_in(
    start, client, example, tmp_path
):
    await start_hall(start, client)

    def controller(warm_up):
        return example("controller.py", "web", "--folder", tmp_path, "--warm-up", warm_up)

    async def reaches(*states):
        async def replicas():
            listed = [r for decision in await client.workloads() for r in decision.replicas]
            running = {path.stem for path in tmp_path.glob("*.replica")}
            in_step = running == {replica.id for replica in listed}
            return in_step and tuple(replica.state for replica in listed) == states and listed

        return await eventually(replicas)

    first = controller(0)
    old, kept = await reaches("ready", "ready")
    first.kill()

    slow = controller(600)
    await client.hold(Hold(f"node:{old.shards[0].node}", drain=True))
    *_, new = await reaches("ready", "ready", "placed")
    slow.kill()

    last = controller(0)
    assert [replica.id for replica in await reaches("ready", "ready")] == [kept.id, new.id]
    assert [d.drain.state for d in (await client.facility()).domains if d.drain] == ["drained"]

    await client.release("web")
    await eventually(lambda: last.child.poll() is not None)
    assert last.child.returncode == 0
    steps = [tuple(line.split()[:2]) for line in last.output().splitlines()]
    assert steps[2:4] == [("started", new.id), ("stopped", old.id)]
    assert sorted(steps) == sorted(
        (step, replica.id) for step in ("started", "stopped") for replica in (old, kept, new)
    )


async def test_the_controller_stops_nothing_that_a_restored_cell_has_forgotten(
    nats_server, client, example, tmp_path
):
    async def ready():
        return [r.id for d in await client.workloads() for r in d.replicas if r.state == "ready"]

    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        assert (await command(nats_server, "backup", tmp_path / "empty")).status == 0
        words = "web", "--replicas", 1, "--folder", tmp_path, "--warm-up", 0
        controller = example("controller.py", *words)
        running = await eventually(ready)

        await cell.stop("allocator", "facility")
        for stream in ("WATTSHED_LEDGER", "WATTSHED_FACILITY"):
            await stream_api(cell.bus, "DELETE", stream)
        assert (await command(nats_server, "restore", tmp_path / "empty", "--paused")).status == 0
        await cell.start_services()
        await eventually(lambda: controller.child.poll() is not None)

    listing = tmp_path / "listing.json"
    assert controller.child.returncode == 1
    assert f"wattshed adopt -f {listing}" in controller.output()
    assert [path.stem for path in tmp_path.glob("*.replica")] == running
    (saved,) = json.loads(listing.read_text())
    assert [replica["id"] for replica in saved["replicas"]] == running


async def test_the_agents_node_takes_placements_and_its_reading_counts(start, client, example):
    await start(Allocator)
    await eventually((await start(Telemetry)).ready.is_set)
    example("agent.py")
    (meter,) = await eventually(client.meters)
    assert (meter.domain, meter.watts, meter.excess_watts) == ("node:gpu1", 480, 80)
    decision = await client.place({"name": "w", "gpus": 2, "gpu_models": ["L4"]})
    assert decision.replicas[0].shards[0].env == {"CUDA_VISIBLE_DEVICES": "GPU-0,GPU-1"}


async def test_the_controller_waits_for_room_gives_way_and_comes_back(
    start, client, example, tmp_path
):
    await start_hall(start, client)
    await client.apply({"budgets": {"room:hall": {"cap_watts": "16kW"}}})  # for one whole server
    other = await client.place({"name": "other", "gpus": 8})
    flags = ("--replicas", "1", "--gpus", "8", "--queue", "--preemptible", "--warm-up", "0")
    controller = example("controller.py", "sweep", *flags, "--folder", tmp_path)

    async def has_said(*words):
        await eventually(lambda: [*words] == re.findall(r"^\w+", controller.output(), re.M))

    await has_said("waiting")
    await client.release(other)
    await has_said("waiting", "started")
    urgent = await client.place({"name": "urgent", "gpus": 8, "queue": True, "priority": 1})
    await client.release(await client.wait_for_start(urgent))
    await has_said("waiting", "started", "stopped", "started")


async def test_the_agent_obeys_the_newest_limits_within_its_range(bus, example):
    async with listening(bus) as heard:
        example("agent.py")
        await eventually(lambda: heard.reports)
        for revision, limits in ((5, {"GPU-0": 50}), (4, {"GPU-0": 60}), (6, {"GPU-1": 10})):
            await bus.publish(subjects.LIMITS, Limits("gpu1", revision, limits), "gpu1")
        await eventually(lambda: heard.last() == (6, {"GPU-0": 50, "GPU-1": 72}))
    assert heard.inventories[0].cards[0].limit_range_watts == (40, 72)
