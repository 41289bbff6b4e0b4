import asyncio
import json
import re

import httpx2
import pytest

from tests.support.chart import CHART, GATED
from tests.support.command import command
from tests.support.kubernetes import collection, is_gated
from tests.support.manifests import GATE, deployment, named, pod
from tests.support.processes import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubernetes

ENFORCING = "--set=observe=false", "--set=gate.namespaces={a,b}", "--set=telemetry.configSecret=s"


def test_it_passes_lint_and_a_server_side_dry_run_under_the_restricted_standard(plane):
    plane.run("helm", "lint", "--strict", CHART)
    plane.run("kubectl", "create", "namespace", "trial")
    plane.run("kubectl", "label", "ns", "trial", "pod-security.kubernetes.io/warn=restricted")
    made = plane.run("helm", "template", "trial", CHART, "-ntrial", "--dry-run=server", *ENFORCING)
    words = "apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-"
    accepted = plane.run("kubectl", *words, given=made.stdout).stdout
    for kind in (
        "daemonset",
        "statefulset",
        "mutatingadmissionpolicy",
        "validatingadmissionpolicy",
    ):
        assert f"\n{kind}." in accepted


def test_a_mistyped_value_and_a_missing_api_are_refused(plane):
    typo = plane.run("helm", "template", CHART, "--set=gate.namespace=a", check=False)
    assert "'namespace' not allowed" in typo.stderr
    with_no_cluster = plane.run("helm", "template", CHART, *ENFORCING, check=False)
    assert "set gate.add=false" in with_no_cluster.stderr


def test_an_upgrade_keeps_the_passwords(observing):
    before = observing.get("secret", "day-one-passwords")["data"]
    observing.upgrade("console.replicas=2")
    assert observing.get("secret", "day-one-passwords")["data"] == before


async def test_the_policies_add_and_require_the_gate_in_their_namespaces(release, kube):
    await kube.create(named("v1", "Namespace", GATED))
    pods = collection("v1", "Pod", GATED)

    async def tried(made, path=pods):
        answer = await kube.http.post(path, json=made, params={"dryRun": "All"})
        return answer.json()["spec"].get("schedulingGates") if answer.is_success else answer.text

    async def is_in_force():
        named_node = await tried(pod("p", 1, gated=False, nodeName="n0"))
        added = await tried(pod("p", 1, gated=False))
        return "is placed by Wattshed" in (named_node or "") and added == [{"name": GATE}]

    await eventually(is_in_force)
    ours, other = {"name": GATE}, {"name": "example.org/quota"}
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    for made in (
        pod("p", 1),
        pod("p", gated=False, limits={"nvidia.com/mig-1g.10gb": "1"}),
        pod(
            "p", gated=False, initContainers=[pod("p", 1)["spec"]["containers"][0] | {"name": "i"}]
        ),
        pod("p", gated=False, gang=("train", 2)),
        pod("p", gated=False, resourceClaims=claims),
    ):
        assert await tried(made) == [ours]
    both = await tried(pod("p", 1, schedulingGates=[other]))
    assert sorted(both, key=str) == [other, ours]
    assert await tried(pod("p", gated=False, limits={"cpu": "1", "amd.com/gpu": "0"})) is None
    assert await tried(pod("p", 1, gated=False), collection("v1", "Pod")) is None

    await kube.create(pod("p", 1, gated=False), namespace=GATED)
    kubectl = release.plane.run
    kubectl("kubectl", "-n", GATED, "create", "role", "own", "--verb=*", "--resource=pods")
    kubectl("kubectl", "-n", GATED, "create", "rolebinding", "own", "--role=own", "--user=tenant")

    async def patched(user, changes):
        headers = {"Impersonate-User": user, "Content-Type": "application/merge-patch+json"}
        return await kube.http.patch(f"{pods}/p", content=json.dumps(changes), headers=headers)

    lift = {"spec": {"schedulingGates": None}}
    assert (await patched("tenant", {"metadata": {"labels": {"still": "mine"}}})).is_success
    assert "only Wattshed lifts" in (await patched("tenant", lift)).text
    assert (await patched("system:serviceaccount:wattshed:wattshed-kubernetes", lift)).is_success


async def test_the_charts_commands_show_a_racks_power_and_change_no_pod(
    site, observing, kube, tmp_path
):
    await site.racks()
    await site.stop(*site.cell)
    await kube.create(pod("runs", 4, gated=False, nodeName="n0", say={"time-limit": "1s"}))
    await kube.create(pod("waits", 1))
    await kube.running("runs", 1)
    before = await kube.pods()
    for name, text in observing.get("configmap", "day-one-discovery")["data"].items():
        (tmp_path / name).write_text(text)
    probes = {}
    for maker in observing.get("deployments,daemonsets")["items"]:
        for container in maker["spec"]["template"]["spec"]["containers"]:
            port, probe = free_port(), container["readinessProbe"]["httpGet"]
            words = " ".join(container["command"][1:]).replace("/etc/wattshed", str(tmp_path))
            words = words.replace(f"0.0.0.0:{probe['port']}", f"127.0.0.1:{port}")
            env = {one["name"]: one.get("value") for one in container["env"]}
            user = re.match(r"nats://(\w+):\$\(BUS_PASSWORD\)@day-one-nats:", env["WATTSHED_NATS"])
            own = {"WATTSHED_NODE": "a-host", "STATE_DIRECTORY": str(tmp_path)}
            if container["name"] == "kubernetes":
                words += f" --kubeconfig={observing.kubeconfig()}"
            probes[f"http://127.0.0.1:{port}{probe['path']}"] = container["name"]
            site.spawn(*words.split(), user=user[1], env=own)
    assert len(probes) == 8

    async with httpx2.AsyncClient(trust_env=False) as http:

        async def are_ready():
            answers = await asyncio.gather(*map(http.get, probes), return_exceptions=True)
            return all(isinstance(one, httpx2.Response) and one.is_success for one in answers)

        await eventually(are_ready, 120)
        await site.books({"default/runs": [("n0", 4)]})
        (front,) = (url for url, name in probes.items() if name == "kubernetes")
        metrics = (await http.get(front.replace("readyz", "metrics"))).text
    assert 'wattshed_kubernetes_pods{state="gated"} 1.0' in metrics
    assert "failed" not in metrics
    watts = {one.domain: one.counted_watts for one in (await site.client.facility()).domains}
    assert (watts["rack:r0"], watts["rack:r1"]) == (4800, 2000)
    assert not (await site.client.explain("default/runs")).deadline
    assert await kube.pods() == before
    account = "--as=system:serviceaccount:day-one:day-one-kubernetes"
    assert (
        observing.plane.run(
            "kubectl", "auth", "can-i", "patch", "pods", account, check=False
        ).stdout
        == "no\n"
    )


async def test_the_way_out_leaves_no_pod_gated(site, kube, plane):
    await site.racks()
    await site.client.hold({"domain": "rack:r0"})
    await site.client.hold({"domain": "rack:r1"})
    front = await site.front_end()
    other = {"name": "example.org/quota"}
    await kube.create(deployment("web", 2, 8), pod("both", schedulingGates=[{"name": GATE}, other]))
    await kube.told("web", "is held", count=2)
    await site.stop(front)

    words = "ungate", "--kubeconfig", plane.kubeconfig
    listed = json.loads((await command(site.nats, *words, "--dry-run", "-o", "json")).out)
    assert (len(listed["pods"]), listed["templates"]) == (3, ["Deployment default/web"])
    assert all(map(is_gated, await kube.pods()))
    done = await command(site.nats, *words)
    assert (done.status, done.out.splitlines()[-1]) == (0, "3 pods ungated")
    assert "Deployment default/web has the gate in its template" in done.err
    await kube.running("web", 2)
    assert not any("message" in one["status"] for one in await kube.pods())
    assert (await kube.pod("both"))["spec"]["schedulingGates"] == [other]
