"""A cluster as a test sees it: the administrator's calls, and a stand-in for the kubelets."""

import asyncio
import json
from collections import Counter

import httpx2

from tests.support import manifests
from tests.support.waiting import eventually

_OF_THE_CLUSTER = {
    *("Node", "Namespace", "PriorityClass", "PersistentVolume", "DeviceClass", "ResourceSlice")
}
_MADE_BY_TESTS = (
    *(("apps/v1", kind) for kind in ("Deployment", "ReplicaSet", "DaemonSet")),
    ("batch/v1", "Job"),
    ("policy/v1", "PodDisruptionBudget"),
    *(("v1", kind) for kind in ("Pod", "Node", "Event", "PersistentVolumeClaim")),
    *(("resource.k8s.io/v1", f"Resource{kind}") for kind in ("Slice", "Claim", "ClaimTemplate")),
    ("resource.k8s.io/v1", "DeviceClass"),
)
PODS = "/api/v1/namespaces/default/pods"


def collection(version, kind, namespace="default"):
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    within = "" if kind in _OF_THE_CLUSTER else f"/namespaces/{namespace}"
    return f"{root}{within}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def is_gated(pod):
    return bool(pod["spec"].get("schedulingGates"))


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"].get("limits", {}).get("nvidia.com/gpu", 0))


class Kube:
    """While `stops_pods` is false, a deleted pod lingers. `most_cards` is by rack, at any time."""

    def __init__(self, plane):
        self.http = httpx2.AsyncClient(**plane.client_options())
        self.stops_pods, self.is_done = True, False
        self.racks, self.most_cards = {}, Counter()

    async def get(self, path, **query):
        return (await self.http.get(path, params=query)).raise_for_status().json()

    async def create(self, *objects, namespace="default"):
        for one in objects:
            path = collection(one["apiVersion"], one["kind"], namespace)
            answer = await self.http.post(path, json=one)
            assert answer.is_success, answer.text

    async def patch(self, path, changes, check=True):
        media = {"Content-Type": "application/merge-patch+json"}
        answer = await self.http.patch(path, content=json.dumps(changes), headers=media)
        assert answer.is_success or not check, answer.text

    async def delete_pod(self, name, grace=0):
        await self.http.delete(f"{PODS}/{name}", params={"gracePeriodSeconds": grace})

    async def add_node(self, name, rack, gpus=8, labels=None, **room):
        self.racks[name] = rack
        labels = {"wattshed.io/rack": rack} | (labels or {})
        await self.create(manifests.node(name, gpus, labels, **room))
        # The API server taints a new node as not ready.
        await self.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    async def pods(self, app=None):
        return (await self.get(PODS, labelSelector=f"app={app}" if app else ""))["items"]

    async def pod(self, name):
        return await self.get(f"{PODS}/{name}")

    async def running(self, app, count, on=None):
        """Waits until just so many run, if need be `on` these nodes. Gives their nodes by name."""

        async def nodes():
            live = (p for p in await self.pods(app) if "deletionTimestamp" not in p["metadata"])
            running = (p for p in live if p["status"]["phase"] == "Running")
            found = {p["metadata"]["name"]: p["spec"]["nodeName"] for p in running}
            return len(found) == count and on in (None, sorted(found.values())) and found

        return await eventually(nodes, 60)

    async def told(self, app, words, count=1):
        """Waits until so many gated pods have these words in their status. Gives one message."""

        async def messages():
            said = (p["status"].get("message", "") for p in await self.pods(app) if is_gated(p))
            found = [message for message in said if words in message]
            return len(found) == count and found[0]

        return await eventually(messages, 60)

    async def events(self, reason):
        listed = await self.get("/api/v1/namespaces/default/events", fieldSelector=f"{reason=!s}")
        return {event["involvedObject"]["name"]: event["message"] for event in listed["items"]}

    async def be_the_kubelets(self):
        """Until `is_done`, so that no call is cut off midway."""
        while not self.is_done:
            cards = Counter()
            for pod in await self.pods():
                name, phase = pod["metadata"]["name"], pod["status"]["phase"]
                if not (node := pod["spec"].get("nodeName")):
                    continue
                cards[self.racks.get(node)] += gpus_of(pod) * (phase in ("Pending", "Running"))
                same = {"uid": pod["metadata"]["uid"]}
                if "deletionTimestamp" in pod["metadata"]:
                    if self.stops_pods:
                        ended = {"metadata": same, "status": {"phase": "Failed"}}
                        await self.patch(f"{PODS}/{name}/status", ended, check=False)
                        options = {"gracePeriodSeconds": 0, "preconditions": same}
                        await self.http.request("DELETE", f"{PODS}/{name}", json=options)
                elif phase == "Pending":
                    ready = [{"type": "Ready", "status": "True"}]
                    changes = {
                        "metadata": same,
                        "status": {"phase": "Running", "conditions": ready},
                    }
                    await self.patch(f"{PODS}/{name}/status", changes, check=False)
            self.most_cards |= cards
            await asyncio.sleep(0.1)

    async def clear(self):
        async def is_empty():
            left = []
            for version, kind in _MADE_BY_TESTS:
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                answer = await self.http.request("DELETE", collection(version, kind), json=options)
                for item in answer.json().get("items") or () if kind != "Event" else ():
                    left.append(path := f"{answer.url.path}/{item['metadata']['name']}")
                    if item["metadata"].get("finalizers"):
                        await self.patch(path, {"metadata": {"finalizers": None}}, check=False)
            return not left

        await self.http.delete(collection("v1", "Pod", "gated"))
        await eventually(is_empty, 60)
