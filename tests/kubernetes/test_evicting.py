import pytest

from tests.support.kubernetes import is_gated
from tests.support.manifests import deployment, named, pod, template
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubernetes

BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"


async def test_preemption_takes_watts_from_another_node_and_waits_for_the_victim(site, kube):
    await site.racks(cards=8)
    await site.client.hold({"domain": "rack:r1"})
    front = await site.front_end()
    await kube.create(named("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
    await kube.create(deployment("batch", 1, 8, say={"preemptible": "true"}))
    ((victim, node),) = (await kube.running("batch", 1)).items()
    other = {"n0": "n1", "n1": "n0"}[node]

    kube.stops_pods = False
    elsewhere = {"kubernetes.io/hostname": other}
    await kube.create(pod("urgent", 8, priorityClassName="urgent", nodeSelector=elsewhere))
    evicted = await eventually(lambda: kube.events("WattshedEvicted"))
    assert evicted == {victim: "it is evicted, as it is preempted by default/urgent"}
    await kube.told("urgent", f"it starts once default/{victim} has stopped")
    await site.sweeps(front)
    assert is_gated(await kube.pod("urgent"))

    kube.stops_pods = True
    await kube.running("urgent", 1, on=[other])
    await kube.told("batch", "kW")
    await kube.delete_pod("urgent")
    await kube.running("batch", 1)
    assert kube.most_cards == {"r0": 8}


async def test_a_drain_keeps_to_the_disruption_budget_and_can_be_called_off(site, kube):
    await site.racks(gpus=9, cards=18)
    await site.client.hold({"domain": "rack:r1"})
    front = await site.front_end()
    of_n0 = template("agent", 1, nodeSelector={"kubernetes.io/hostname": "n0"})
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": of_n0}
    await kube.create(named("apps/v1", "DaemonSet", "agent", spec=spec), deployment("web", 2, 8))
    before, agent = await kube.running("web", 2), await kube.running("agent", 1)
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 2}
    await kube.create(named("policy/v1", "PodDisruptionBudget", "web", spec=spec))
    booked = await site.booked()

    await site.client.lift("rack:r1")
    await site.client.hold({"domain": "rack:r0", "drain": True, "reason": "new PDU"})
    blocked = await eventually(lambda: kube.events("WattshedEvictionBlocked"))
    assert "rack:r0 is being drained: new PDU" in next(iter(blocked.values()))
    await site.client.lift("rack:r0")
    await site.books(booked)
    await kube.patch(BUDGET, {"spec": {"minAvailable": 1}})
    await site.sweeps(front)
    assert await kube.running("web", 2) == before

    await site.client.hold({"domain": "rack:r0", "drain": True})
    after = await kube.running("web", 2, on=["n2", "n3"])
    cards = {name: [(node, 1 if name in agent else 8)] for name, node in (after | agent).items()}
    await site.books({f"default/{name}": shards for name, shards in cards.items()})


async def test_a_timed_cap_sheds_only_what_is_preemptible(site, kube):
    await site.racks()
    await site.client.hold({"domain": "rack:r1"})
    await site.front_end()
    await kube.create(pod("service", 8), deployment("batch", 1, 8, say={"preemptible": "true"}))
    service, (victim,) = await kube.running("service", 1), await kube.running("batch", 1)
    await site.client.cap({"domain": "rack:r0", "watts": 7600})
    await kube.told("batch", "kW")
    evicted = await eventually(lambda: kube.events("WattshedEvicted"))
    assert evicted == {victim: "it is evicted, as the timed cap on rack:r0 needs its watts"}
    await site.client.lift("rack:r0")
    await kube.running("batch", 1)
    assert await kube.running("service", 1) == service


async def test_a_pod_is_evicted_at_its_time_limit(site, kube):
    await site.racks()
    await site.front_end()
    await kube.create(pod("brief", 1, say={"time-limit": "3s"}))
    evicted = await eventually(lambda: kube.events("WattshedEvicted"))
    assert evicted == {"brief": "it is evicted, as it has reached its time limit"}
    await site.books({})


async def test_a_pinned_pod_that_cannot_bind_is_evicted_and_its_successor_goes_elsewhere(
    site, kube
):
    await kube.add_node("n0", "r0")
    await kube.add_node("n1", "r0")
    await kube.create(pod("cache", gated=False, nodeName="n1"))
    await site.client.hold({"domain": "node:n1"})
    await site.front_end(bind_seconds=1)
    near = {"labelSelector": {"matchLabels": {"app": "cache"}}}
    near["topologyKey"] = "kubernetes.io/hostname"
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    await kube.create(deployment("web", 1, 8, affinity=affinity))
    (message,) = (await eventually(lambda: kube.events("WattshedEvicted"))).values()
    assert "could not be bound to n0 within 1 s" in message
    assert "pod affinity" in message
    await kube.told("web", "1 node where the scheduler could not bind")
    await site.client.lift("node:n1")
    (name,) = await kube.running("web", 1, on=["n1"])
    await site.books({f"default/{name}": [("n1", 8)]})
