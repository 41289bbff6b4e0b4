import asyncio
import json

import pytest

from tests.support.manifests import pod
from tests.support.waiting import eventually
from wattshed import subjects
from wattshed_services.front_end import heartbeats

pytestmark = pytest.mark.kubernetes


class Host:
    """Discovery on a node, which knows its cards and not its rack."""

    def __init__(self, bus, name, count=8, **traits):
        cards = [{"id": f"GPU-{name}-{i}", "limit_watts": 500} | traits for i in range(count)]
        agent = {"id": name, "cpus": 64, "memory_bytes": 1 << 39, "gpus": cards}
        self._inventory = {"node": name, "agents": [agent], "host_id": name}
        self._bus, self._subject = bus, subjects.INVENTORY.subject("wattshed", name)

    async def run(self):
        while True:
            await self._bus.send(self._subject, json.dumps(self._inventory).encode())
            await asyncio.sleep(0.1)


async def test_discovery_takes_a_node_over_with_its_rack_and_its_pods(site, kube, monkeypatch):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_SECONDS", 0.25)
    await site.caps(cards=16, lost_after="1s")
    await kube.add_node("n0", "r0", labels={"llmgw.io/row": "a"})
    await site.front_end()
    await kube.create(pod("early", 6))
    await kube.running("early", 1)
    await site.start("agents", lambda bus: Host(bus, "n0"))

    async def is_taken_over():
        (node,) = await site.client.nodes()
        return [card.id[:4] for card in node.gpus if card.workloads] == ["GPU-"] * 6 and node

    node = await eventually(is_taken_over)
    assert (node.labels["rack"], node.labels["row"], node.planned_watts) == ("r0", "a", 4000)
    await kube.create(pod("late", 4))
    await kube.told("late", "has 2")

    moved = {"labels": {"wattshed.io/rack": "r1", "llmgw.io/row": None}}
    moved["annotations"] = {"wattshed.io/pdu": "a, b"}
    await kube.patch("/api/v1/nodes/n0", {"metadata": moved})

    async def has_moved():
        labels = (await site.client.nodes())[0].labels
        return [labels.get(key) for key in ("rack", "row", "pdu")] == ["r1", None, "a,b"]

    await eventually(has_moved)
    assert not await kube.events("WattshedEvicted")


async def test_it_warns_where_discovery_differs_and_keeps_power_control_safe(site, kube):
    await site.start("agents", lambda bus: Host(bus, "n0", count=4))
    await site.start("agents", lambda bus: Host(bus, "n1", limit_range_watts=[200, 500]))
    await site.start("agents", lambda bus: Host(bus, "bare-metal"))
    await kube.add_node("n0", "r0")
    await kube.add_node("n1", "r0")

    async def are_listed():
        return len(await site.client.nodes()) == 3

    await eventually(are_listed)
    await site.front_end()
    await kube.create(pod("some", 6))
    message = await kube.told("some", "1 node under power control, which needs DRA or all of")
    assert "1 node outside this cluster" in message
    await kube.create(pod("all", 8))
    await kube.running("all", 1, on=["n1"])
    warnings = await kube.events("WattshedNode")
    assert warnings["n0"].startswith("discovery finds 4 cards and Kubernetes offers 8")
    assert "only pods that take all its cards are placed here" in warnings["n1"]
    assert not any(node.warnings for node in await site.client.nodes())


async def test_nodes_come_and_go_and_slices_are_placed(site, kube):
    await kube.add_node("old", "r0")
    await site.front_end()
    await kube.create(pod("slice", limits={"nvidia.com/mig-1g.10gb": "2"}))
    await kube.create(pod("amd", limits={"amd.com/gpu": "1"}))
    await kube.told("amd", "1 node with too little amd.com/gpu")
    await kube.add_node("cut", "r0", gpus=0, **{"nvidia.com/mig-1g.10gb": "7"})
    await kube.add_node("red", "r0", gpus=0, **{"amd.com/gpu": "8"})
    await kube.running("slice", 1, on=["cut"])
    await kube.running("amd", 1, on=["red"])
    await kube.http.delete("/api/v1/nodes/old")

    async def names():
        return [node.name for node in await site.client.nodes()] == ["cut", "red"]

    await eventually(names)
