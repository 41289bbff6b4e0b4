import pytest

from tests.support.kubernetes import PODS, is_gated
from tests.support.manifests import job, pod

pytestmark = pytest.mark.kubernetes


def member(name, gpus=8, size=2, **more):
    return pod(name, gpus, app="train", gang=("train", size), **more)


async def test_a_gang_with_a_launcher_starts_whole_and_may_share_nodes(site, kube):
    await site.racks()
    await site.client.hold({"domain": "rack:r1"})
    await site.client.hold({"domain": "node:n1"})
    await site.front_end()
    await kube.create(*(member(f"worker-{i}", 4, size=5) for i in range(4)))
    await kube.told("train", "its gang train has 4 of its 5 pods", count=4)
    await kube.create(member("launcher", 0, size=5, limits={"cpu": "2"}))
    await kube.told("train", "Waiting in Wattshed's line", count=5)

    await kube.delete_pod("worker-3")
    await kube.told("train", "has 4 of its 5 pods", count=4)
    await site.books({})
    await site.client.lift("node:n1")
    await kube.create(member("worker-4", 4, size=5))
    nodes = await kube.running("train", 5)
    workers = [("n0", 4), ("n0", 4), ("n1", 4), ("n1", 4)]
    await site.books({"default/gang/train": sorted([(nodes["launcher"], 0), *workers])})
    await kube.create(member("extra", 1, size=5))
    await kube.told("train", "its gang has its 5 pods already")


async def test_a_lost_members_room_is_kept_for_its_replacement_and_then_freed(site, kube):
    await kube.add_node("n0", "r0")
    await kube.add_node("n1", "r0")
    front = await site.front_end()
    await kube.create(member("a"), member("b"))
    nodes = await kube.running("train", 2)
    await kube.create(pod("rival", 8))
    await kube.told("rival", "position 1")
    await kube.delete_pod("b")
    await site.sweeps(front)
    await kube.create(member("c"))
    assert await kube.running("train", 2) == {"a": nodes["a"], "c": nodes["b"]}
    assert is_gated(await kube.pod("rival"))

    await site.stop(front)
    await site.front_end(gang_grace_seconds=0.5)
    await kube.patch(f"{PODS}/c/status", {"status": {"phase": "Failed"}})
    await kube.running("rival", 1, on=[nodes["b"]])
    await kube.create(member("d"))
    await kube.told("train", "position 1")
    await kube.delete_pod("rival")
    await kube.running("train", 2)
    await site.books({"default/gang/train": [(nodes["a"], 8)], "default/d": [(nodes["b"], 8)]})


async def test_a_drain_of_one_node_moves_a_jobs_whole_gang(site, kube):
    await site.racks()
    await site.client.hold({"domain": "rack:r1"})
    await site.front_end()
    train = job("train", 2, 8, say={"keep-within": "rack"})
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    train["spec"] |= {"backoffLimit": 0, "podFailurePolicy": {"rules": [disrupted]}}
    await kube.create(train)
    await kube.running("train", 2, on=["n0", "n1"])
    await site.client.lift("rack:r1")
    await site.client.hold({"domain": "node:n0", "drain": True})
    await kube.running("train", 2, on=["n2", "n3"])
    await site.books({"default/gang/train": [("n2", 8), ("n3", 8)]})
