import pytest

from tests.support.kubernetes import PODS, is_gated
from tests.support.manifests import GATE, deployment, named, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubernetes

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def where(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": [*values]}]}


async def test_caps_and_holds_keep_pods_waiting_and_kubectl_says_why(site, kube, plane):
    await site.racks(cards=8)
    await site.front_end()
    await site.client.hold({"domain": "rack:r1", "reason": "coolant leak"})
    await kube.create(deployment("web", 5, 4))
    assert {kube.racks[node] for node in (await kube.running("web", 2)).values()} == {"r0"}
    message = await kube.told("web", "rack r1 is held: coolant leak", count=3)
    assert "rack r0 would draw 10.4 kW, over its 7.6 kW limit" in message
    await eventually(lambda: kube.events("WattshedWaiting"))
    described = plane.run("kubectl", "describe", "pods").stdout
    assert "Normal  WattshedWaiting" in described
    assert f"Message:          {message}" in described

    await site.client.lift("rack:r1")
    running = await kube.running("web", 4)

    async def all_are_ready_and_say_nothing():
        said = [(await kube.pod(name))["status"].get("reason") for name in running]
        return not any(said) and sum(d.ready for d in await site.client.workloads()) == 4

    await eventually(all_are_ready_and_say_nothing)
    await kube.patch(f"{PODS}/{next(iter(running))}/status", {"status": {"phase": "Failed"}})
    await eventually(lambda: kube.running("web", 4))
    await kube.http.delete("/apis/apps/v1/namespaces/default/deployments/web")
    await site.books({})
    assert kube.most_cards == {"r0": 8, "r1": 8}


async def test_a_pod_keeps_to_its_own_rules_and_keeps_its_age_when_they_open_a_node(site, kube):
    await site.racks()
    taint = {"key": "team", "value": "other", "effect": "NoSchedule"}
    await kube.patch("/api/v1/nodes/n0", {"spec": {"unschedulable": True}})
    await kube.patch("/api/v1/nodes/n1", {"spec": {"taints": [taint]}})
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/data"},
        "nodeAffinity": {
            "required": {"nodeSelectorTerms": [where("kubernetes.io/hostname", "n3")]}
        },
    }
    size = {"requests": volume["capacity"]}
    claim = {"accessModes": volume["accessModes"], "resources": size, "volumeName": "disk"}
    await kube.create(named("v1", "PersistentVolume", "disk", spec=volume))
    await kube.create(named("v1", "PersistentVolumeClaim", "data", spec=claim))
    await site.front_end()

    terms = [where("wattshed.io/rack", "r0"), where("wattshed.io/rack", "r9")]
    in_r0 = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    await kube.create(
        pod("stored", 1, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]),
        pod("tolerant", 1, affinity=in_r0, tolerations=[{"key": "team", "operator": "Exists"}]),
        pod("picky", 1, nodeSelector={"wattshed.io/rack": "r0"}),
    )
    await kube.running("stored", 1, on=["n3"])
    await kube.running("tolerant", 1, on=["n1"])
    pinned = (await kube.pod("tolerant"))["spec"]["affinity"]["nodeAffinity"][REQUIRED]
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    assert pinned["nodeSelectorTerms"] == [term | pin for term in terms]

    message = await kube.told("picky", "it cannot have 2 nodes not matching its nodeSelector")
    assert "1 node cordoned" in message
    assert "1 node tainted team" in message
    (waiting,) = await site.client.queue()
    await kube.patch("/api/v1/nodes/n0", {"spec": {"unschedulable": False}})
    await kube.running("picky", 1, on=["n0"])
    assert (await site.client.explain("default/picky")).uid == waiting.uid


async def test_what_else_is_on_a_node_never_leaves_a_pod_pinned_in_vain(site, kube):
    await kube.add_node("n0", "r0", **{"rdma/ib": "1"})
    await kube.add_node("n1", "r0", **{"rdma/ib": "1"})
    await kube.create(pod("hog", gated=False, nodeName="n0", limits={"cpu": "60"}))
    front = await site.front_end()
    assert [node.cpus for node in await site.client.nodes()] == [4, 64]
    await kube.create(pod("cores", 1, limits={"cpu": "8"}))
    await kube.running("cores", 1, on=["n1"])

    term = {"labelSelector": {"matchLabels": {"app": "shy"}}}
    apart = {"podAntiAffinity": {REQUIRED: [term | {"topologyKey": "kubernetes.io/hostname"}]}}
    await kube.create(deployment("nic", 3, 1, limits={"rdma/ib": "1"}))
    await kube.create(deployment("shy", 3, 1, affinity=apart))
    await kube.running("nic", 2, on=["n0", "n1"])
    await kube.running("shy", 2, on=["n0", "n1"])
    await kube.told("nic", "2 nodes with too little free rdma/ib")
    await kube.told("shy", "2 nodes ruled out by anti-affinity")
    assert front.counts["pinned"] == 5


async def test_a_mistake_is_an_event_on_its_pod_and_holds_up_no_other(site, kube):
    await site.racks(teams={"vision": {"limit": {"gpus": 8}}})
    await site.front_end()
    await kube.create(
        pod("typo", 1, say={"time-limt": "1h"}),
        pod("value", 1, say={"watts": "lots\x85"}),
        pod("huge", 1, limits={"cpu": "1e400"}),
        pod("team", 1, say={"team": "visoin"}),
        pod("second", 1, schedulingGates=[{"name": GATE}, {"name": "example.org/quota"}]),
        deployment("good", 2, 8, say={"team": "vision", "user": "ops", "watts": "4kW"}),
    )
    await kube.running("good", 1)
    await kube.told("good", "the team vision may use 8")
    await kube.told("second", "still behind the gate example.org/quota")

    async def refusals():
        return len(events := await kube.events("WattshedRefused")) == 4 and events

    events = await eventually(refusals)
    assert events["typo"].endswith("is not one of Wattshed's keys; did you mean time-limit?")
    assert events["value"].startswith("wattshed.io/watts: cannot read 'lots'")
    assert "did you mean vision? A pod's team is its namespace" in events["team"]
    assert events["huge"].startswith("cpus: ")
    assert all(map(is_gated, [await kube.pod(name) for name in events]))

    mended = {"wattshed.io/time-limt": None, "wattshed.io/time-limit": "1h"}
    await kube.patch(f"{PODS}/typo", {"metadata": {"annotations": mended}})
    await kube.patch(f"{PODS}/second", {"spec": {"schedulingGates": [{"name": GATE}]}})
    await kube.running("typo", 1)
    await kube.running("second", 1)
    assert (await site.client.explain("default/typo")).deadline
    await site.caps(cards=16, teams={"vision": {"limit": {"gpus": 8}}, "visoin": {}})
    await kube.running("team", 1)


async def test_a_pod_that_came_with_no_gate_counts_whatever_it_says(site, kube):
    await site.racks(cards=8, teams={"vision": {}})
    await kube.create(
        pod("old", 4, gated=False, nodeName="n0", say={"team": "nobody"}),
        pod("odd", 4, gated=False, nodeName="n1", say={"watts": "lots"}),
        pod("big", 8, gated=False, nodeName="n2", limits={"cpu": "100"}),
        pod("new", 1),
    )
    await site.front_end()
    await kube.told("new", "kW")
    adopted = {"default/old": [("n0", 4)], "default/odd": [("n1", 4)], "default/big": [("n2", 8)]}
    await site.books(adopted | {"default/new": []})
    assert set(await kube.events("WattshedAdopted")) == {"old", "odd", "big"}
    await site.client.release("default/big")
    await kube.delete_pod("old")
    assert kube.racks[(await kube.running("new", 1))["new"]] == "r0"
    assert (await site.booked())["default/big"] == [("n2", 8)]
