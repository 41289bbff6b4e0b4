import pytest

from tests.support.kubernetes import PODS, is_gated
from tests.support.manifests import deployment, job, pod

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


async def test_a_drain_of_one_node_moves_the_whole_gang_once_all_of_it_has_ended(site, kube):
    await site.racks()
    await site.client.hold({"domain": "rack:r1"})
    await site.front_end()
    await kube.create(deployment("train", 2, 8, gang=("train", 2), say={"keep-within": "rack"}))
    await kube.running("train", 2, on=["n0", "n1"])
    kube.stops_pods = False
    await site.client.lift("rack:r1")
    await site.client.hold({"domain": "node:n0", "drain": True})
    await kube.told("train", "the earlier pods of its gang are being stopped", count=2)
    kube.stops_pods = True
    await kube.running("train", 2, on=["n2", "n3"])
    await site.books({"default/gang/train": [("n2", 8), ("n3", 8)]})


async def test_a_jobs_member_that_comes_again_does_not_wait_for_those_that_succeeded(site, kube):
    await site.racks()
    front = await site.front_end()
    train = job("train", 2, 8)
    train["spec"]["completions"] = 3
    await kube.create(train)
    first = await kube.running("train", 2)
    await site.stop(front)
    for name in first:
        await kube.patch(f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    await site.front_end()
    ((name, node),) = (await kube.running("train", 1)).items()
    await site.books({"default/gang/train": [(node, 8)]})
    await kube.patch(f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    await site.books({})
