"""A whole cell on the shipped server, each part with the least role that is meant for it."""

import asyncio
import contextlib

import pytest

from tests.support.access import Certificate, ShippedServer
from tests.support.waiting import eventually
from wattshed import Client, Denied, InvalidRequest, subjects
from wattshed import messages as m
from wattshed._transport.bus import Bus
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery import service as discovery
from wattshed_services.facility.service import FacilityService
from wattshed_services.runtime.tasks import stop
from wattshed_services.telemetry import service as telemetry


@pytest.fixture
async def cell(tmp_path):
    """The buses of the services and of gpu1's agent, and a client for each user."""
    (tmp_path / "host.yaml").write_text("nodes: [{name: gpu1, gpus: {count: 2}}]")
    server = ShippedServer(tmp_path, Certificate(tmp_path, "ca"))
    buses = []
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(server.start().kill)
        for user, make in (
            ("services", Allocator),
            ("services", FacilityService),
            ("services", telemetry.prepare(None)),
            ("agent-gpu1", discovery.prepare(cluster=tmp_path / "host.yaml")),
        ):
            buses.append(bus := Bus(server.options(user), user))
            await bus.open(wait=False)
            stack.push_async_callback(bus.close)
            stack.push_async_callback(stop, asyncio.create_task(make(bus).run()))
        clients = [
            await stack.enter_async_context(Client(server.options(user), timeout=30))
            for user in ("agent-gpu1", "controller", "operator", "observer")
        ]
        await eventually(clients[-1].nodes)
        yield buses, *clients


async def test_each_role_can_do_its_work_and_no_more(cell):
    buses, agent, controller, operator, observer = cell
    workload, hold = m.Workload("w", gpus=1), m.Hold("node:gpu1")

    assert (await agent.push(m.Reading("gpu1", watts=500))).counted
    assert (await observer.place(workload, dry_run=True)).accepted
    assert (await controller.place(workload)).accepted
    async with contextlib.aclosing(observer.watch()) as watch:
        assert list(await anext(watch)) == ["w"]
    for forbidden in (
        agent.push(m.Reading("gpu2", watts=0)),
        observer.release("w"),
        controller.hold(hold),
        controller.label({"gpu1": {"rack": "r9"}}),
    ):
        with pytest.raises(Denied, match="may not publish to"):
            await forbidden
    assert (await operator.hold(hold)).confirmed
    assert not (await controller.place(m.Workload("late", gpus=1))).accepted
    assert (await controller.release("w")).released
    assert [bus.faults["denied"] for bus in buses] == [0] * 4


async def test_an_agent_cannot_speak_of_another_node_on_its_own_subjects(cell):
    (allocator, *_, agent), *_, observer = cell
    await agent.publish(subjects.INVENTORY, m.Inventory("gpu2", (m.Agent("a"),)), "gpu1")
    await eventually(lambda: allocator.faults["invalid"])
    for reading in (m.Reading("gpu2", watts=0), m.Reading(domain="rack:gpu1", watts=0)):
        with pytest.raises(InvalidRequest, match="belongs on"):
            await agent.request(subjects.NODE_READING, reading, "gpu1", 10)
    assert [node.name for node in await observer.nodes()] == ["gpu1"]
    assert await observer.meters() == []
