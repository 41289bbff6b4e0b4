"""Whatever fails, nothing leaks, nothing is booked twice, and no running pod is harmed."""

import asyncio
import shutil
import signal

import pytest

from tests.support.kubernetes import collection, is_gated
from tests.support.manifests import (
    deployment,
    device_class,
    dra,
    gpu_requests,
    pod,
    resource_slice,
)
from tests.support.real_cell import logged
from tests.support.routes import Route
from tests.support.waiting import eventually
from wattshed import subjects
from wattshed._transport.bus import Bus
from wattshed.options import BusOptions
from wattshed_services.front_end import heartbeats
from wattshed_services.kubernetes.acting import Actor
from wattshed_services.kubernetes.api import GONE, Api, ApiError
from wattshed_services.kubernetes.inventory import inventory_of
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.steps import Pin

pytestmark = pytest.mark.kubernetes


@pytest.fixture
async def full(site, kube):
    """Two racks, with watts for one pod each."""
    site.has_faults = True
    await site.racks(cards=8)
    await kube.create(pod("stays", 8), pod("goes", 8))


async def swap_pods(kube):
    await kube.delete_pod("goes")
    await kube.create(pod("comes", 8))


async def all_is_well(site, kube, stays):
    comes = await kube.running("comes", 1)
    assert await kube.running("stays", 1) == stays
    await site.books({f"default/{name}": [(node, 8)] for name, node in (stays | comes).items()})
    assert kube.most_cards == {"r0": 8, "r1": 8}
    assert not await kube.events("WattshedEvicted")


def before_pins(monkeypatch, meddle):
    """`meddle` runs between the plan and the patch. If it returns true, the patch is not sent."""
    take = Actor.take

    async def meddling(actor, step):
        if not (isinstance(step, Pin) and await meddle(step)):
            await take(actor, step)

    monkeypatch.setattr(Actor, "take", meddling)


async def test_the_api_server_goes_away(full, site, kube, plane):
    route = Route(lambda: plane.port)
    front = await site.front_end(site.release.kubeconfig(route.address.partition(":")[2]))
    try:
        stays, _ = await kube.running("stays", 1), await kube.running("goes", 1)
        before = await site.booked()
        route.cut()
        route.mend()  # which hangs up
        route.cut()
        await eventually(lambda: not front.ready.is_set())
        await swap_pods(kube)
        assert await site.booked() == before
        route.mend()
        await all_is_well(site, kube, stays)
        await site.stop(front)
    finally:
        route.close()


@pytest.mark.parametrize("is_wiped", [False, True], ids=["restarted", "wiped"])
async def test_the_bus_goes_away(full, site, kube, is_wiped):
    await site.front_end()
    stays, _ = await kube.running("stays", 1), await kube.running("goes", 1)
    await site.stop(*site.cell)
    site.nats.kill()
    await swap_pods(kube)
    if is_wiped:
        shutil.rmtree(site.nats.folder / "jetstream")
        await kube.delete_pod("comes")  # until the caps are set again
    site.nats.start()
    await site.start_cell()
    if is_wiped:
        await site.caps(cards=8)
        await kube.create(pod("comes", 8))
    await all_is_well(site, kube, stays)


async def test_a_watch_expires(full, site, kube, monkeypatch):
    watch, has_fallen_behind, statuses = Api.watch, asyncio.Event(), []

    async def expiring(api, kind, version):
        """The first watch of pods ends, and the next asks for what the server has forgotten."""
        if kind is Pod and not statuses and has_fallen_behind.is_set():
            await swap_pods(kube)
            version = "1"
        try:
            async for change in watch(api, kind, version):
                if kind is Pod and not statuses and has_fallen_behind.is_set():
                    return
                yield change
        except ApiError as error:
            statuses.append(error.status)
            raise

    monkeypatch.setattr(Api, "watch", expiring)
    await site.front_end()
    stays, _ = await kube.running("stays", 1), await kube.running("goes", 1)
    has_fallen_behind.set()
    await kube.create(pod("any-change", gated=False))
    await all_is_well(site, kube, stays)
    assert statuses == [GONE]


async def test_two_copies_run_and_the_leader_freezes_and_wakes(site, kube):
    await site.racks(cards=8)
    words = "serve", "kubernetes", "--kubeconfig", site.release.kubeconfig(), "--lease-seconds=3"
    copies = [site.spawn(*words) for _ in range(2)]
    await kube.create(deployment("first", 4, 2))
    first = await kube.running("first", 4)
    await eventually(lambda: all(logged(c, "leading") or logged(c, "standing by") for c in copies))

    def turns(copy):
        return [(line["timestamp"]) for line in logged(copy, "leading")]

    standby, leader = sorted(copies, key=lambda copy: max(turns(copy), default=""))
    leader.signal(signal.SIGSTOP)
    await kube.delete_pod(next(iter(first)))
    await kube.create(deployment("second", 8, 2))
    await eventually(lambda: max(turns(standby), default="") > max(turns(leader)), 60)
    leader.signal(signal.SIGCONT)
    await kube.told(None, "kW", count=4)
    running = await kube.running(None, 8)
    waiting = {p["metadata"]["name"]: None for p in await kube.pods() if is_gated(p)}
    shards = {name: [(node, 2)] if node else [] for name, node in (running | waiting).items()}
    await site.books({f"default/{name}": booked for name, booked in shards.items()})
    assert kube.most_cards == {"r0": 8, "r1": 8}
    assert [copy.stop() for copy in copies] == [0, 0]
    assert "Traceback" not in leader.output() + standby.output()


async def test_a_pod_is_deleted_mid_grant_and_its_namesake_asks_for_more(site, kube, monkeypatch):
    await site.racks()

    async def replace_the_small_one(step):
        if step.pod.plugin_cards == {"nvidia.com/gpu": 1}:
            await kube.delete_pod("db-0")
            await kube.create(pod("db-0", 8))

    before_pins(monkeypatch, replace_the_small_one)
    front = await site.front_end()
    await kube.create(pod("db-0", 1))
    nodes = await kube.running("db-0", 1)
    await site.books({"default/db-0": [(nodes["db-0"], 8)]})
    assert front.counts["pinned"] == 1


async def test_devices_are_freed_when_a_grant_is_lost_between_allocation_and_pin(
    site, kube, monkeypatch
):
    await kube.add_node("n0", "r0", gpus=0)
    claims = [dra("ResourceClaim", name, devices=gpu_requests(1)) for name in ("deleted", "held")]
    await kube.create(device_class(), resource_slice("n0"), *claims)
    stalled = set()

    async def stall(step):
        stalled.add(step.pod.metadata.name)
        return True

    async def allocations():
        listed = await kube.get(collection("resource.k8s.io/v1", "ResourceClaim"))
        return [claim["status"] for claim in listed["items"] if claim["status"]]

    before_pins(monkeypatch, stall)
    await site.front_end()
    for name in ("deleted", "held"):
        await kube.create(pod(name, resourceClaims=[{"name": "gpu", "resourceClaimName": name}]))
    await eventually(lambda: len(stalled) == 2)
    assert len(await allocations()) == 2
    await kube.delete_pod("deleted")
    await site.client.hold({"domain": "rack:r0"})
    await site.books({"default/held": []})

    async def are_free():
        return not await allocations()

    await eventually(are_free)


async def test_it_dies_halfway_through_a_gangs_pins(site, kube, monkeypatch):
    await site.racks()

    async def only_a(step):
        return step.pod.metadata.name != "a"

    before_pins(monkeypatch, only_a)
    front = await site.front_end()
    await kube.create(*(pod(name, 8, app="train", gang=("train", 3)) for name in "abc"))
    await kube.running("train", 1)
    await site.stop(front)
    monkeypatch.undo()
    before = await site.booked()
    await site.front_end()
    nodes = await kube.running("train", 3)
    assert {"default/gang/train": [(node, 8) for node in sorted(nodes.values())]} == before
    assert await site.booked() == before


async def test_a_grant_made_while_it_was_down_yields_to_what_began_meanwhile(site, kube):
    await site.racks(cards=8)
    await site.client.hold({"domain": "rack:r0"})
    await site.client.hold({"domain": "rack:r1"})
    front = await site.front_end()
    await kube.create(pod("polite", 8))
    await kube.told("polite", "is held")
    await site.stop(front)
    await site.client.lift("rack:r0")
    granted = (await site.client.wait_for_start("default/polite")).replicas[0].shards[0].node
    other = {"n0": "n1", "n1": "n0"}[granted]
    await kube.create(pod("rude", 8, gated=False, nodeName=other))
    await site.front_end()
    await kube.told("polite", "kW")
    await site.books({"default/rude": [(other, 8)], "default/polite": []})
    assert kube.most_cards == {"r0": 8}


async def test_a_node_that_is_lost_costs_no_pod_and_no_room(site, kube, monkeypatch):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_SECONDS", 0.25)
    await kube.add_node("n0", "r0")
    front = await site.front_end()
    await kube.create(pod("stays", 8))
    await kube.running("stays", 1)
    await kube.add_node("n1", "r0")
    await eventually(lambda: front.view.hall.is_heard("n1"))
    await site.stop(front)
    await site.caps(cards=16, lost_after="1s", replace_after="0s")
    n1 = inventory_of(front.view.cluster, front.view.cluster.nodes.items["n1"], "kubernetes")
    bus = Bus(BusOptions(nats=site.release.url(site.nats, "agents")), "test")
    await bus.open(wait=False)

    async def is_replaced():
        await bus.publish(subjects.INVENTORY, n1, "n1")
        return await site.booked() == {"default/stays": [("n0", 8), ("n1", 8)]}

    await eventually(is_replaced)
    await bus.close()
    await site.front_end()
    await site.books({"default/stays": [("n0", 8)]})

    silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await kube.patch("/api/v1/nodes/n0/status", silent)

    async def is_held_in_place():
        return "selector" in (await site.client.explain("default/stays")).spec

    await eventually(is_held_in_place)
    await kube.create(pod("comes", 8))
    await kube.running("comes", 1, on=["n1"])
    await site.books({"default/stays": [("n0", 8)], "default/comes": [("n1", 8)]})
    assert "deletionTimestamp" not in (await kube.pod("stays"))["metadata"]
