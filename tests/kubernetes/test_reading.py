"""How objects are read. None of this needs a control plane."""

import msgspec
import pytest

from tests.support import manifests
from tests.support.command import run_command
from tests.support.engine import Cell
from wattshed import InvalidRequest, subjects
from wattshed.messages import NodeListing
from wattshed_services.cli import kubernetes as command
from wattshed_services.kubernetes import annotations, cel, gpus, inventory, matching
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.dra import Device, ResourceSlice
from wattshed_services.kubernetes.objects import Node, NodeSelector
from wattshed_services.kubernetes.pods import GRANT, Pod
from wattshed_services.kubernetes.settings import Settings

OWN = f"device.attributes['{manifests.DRIVER}']"


def pod(name="p", gpus=1, **more):
    return msgspec.convert(manifests.pod(name, gpus, **more), Pod)


def node(gpus=8, labels=None, **room):
    return msgspec.convert(manifests.node("n", gpus, labels, **room), Node)


def inventory_of(node):
    return inventory.inventory_of(Cluster(None, Settings(), print), node, "kubernetes")


def test_requests_add_up_as_the_scheduler_adds_them():
    def container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}} | more

    first, sidecar, late = container("3"), container("500m", restartPolicy="Always"), container("3")
    parts = {"containers": [container("1"), container("1")], "overhead": {"cpu": "100m"}}
    assert pod(**parts, initContainers=[first, sidecar]).requests["cpu"] == 3100
    assert pod(**parts, initContainers=[sidecar, late]).requests["cpu"] == 3600
    assert pod(**parts, initContainers=[sidecar]).requests["cpu"] == 2600
    assert pod(**parts, resources={"requests": {"cpu": "8"}}).requests["cpu"] == 8100


def test_a_grant_that_was_copied_from_another_pod_is_void():
    made = manifests.pod("p", 1, gated=False)
    grant = '{"pod": "u1", "workload": "default/p", "node": "n", "time": "2030-01-01T00:00:00Z"}'
    nodes = []
    for uid, text in (("u1", grant), ("u2", grant), ("u1", "{")):
        made["metadata"] |= {"uid": uid, "annotations": {GRANT: text}}
        nodes.append(msgspec.convert(made, Pod).node)
    assert nodes == ["n", "", ""]


@pytest.mark.parametrize(
    ("operator", "key", "values", "matches"),
    [
        ("In", "size", ["8", "9"], True),
        ("In", "none", ["8"], False),
        ("NotIn", "size", ["8"], False),
        ("NotIn", "none", ["8"], True),
        ("Exists", "size", [], True),
        ("DoesNotExist", "size", [], False),
        ("Gt", "size", ["7"], True),
        ("Lt", "size", ["10"], True),
        ("Lt", "size", ["8"], False),
        ("Lt", "none", ["8"], False),
    ],
)
def test_node_affinity(operator, key, values, matches):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    selector = msgspec.convert({"nodeSelectorTerms": [{}, term]}, NodeSelector)
    assert matching.selects(selector, node(labels={"size": "8"})) == matches


@pytest.mark.parametrize(
    ("effect", "toleration", "is_open"),
    [
        ("PreferNoSchedule", {"key": "other"}, True),
        ("NoExecute", {"key": "team", "value": "a"}, True),
        ("NoExecute", {"key": "team", "value": "b"}, False),
        ("NoExecute", {"key": "team", "operator": "Exists", "effect": "NoSchedule"}, False),
        ("NoSchedule", {"operator": "Exists"}, True),
    ],
)
def test_taints(effect, toleration, is_open):
    taints = {"spec": {"taints": [{"key": "team", "value": "a", "effect": effect}]}}
    tainted = msgspec.convert(manifests.node("n") | taints, Node)
    assert (matching.untolerated(pod(tolerations=[toleration]), tainted) is None) == is_open


def test_feature_discoverys_labels_name_the_cards_and_a_withdrawn_one_is_unhealthy():
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81559"}
    made = node(labels=labels)
    made.status.allocatable["nvidia.com/gpu"] = "7"
    cards = inventory_of(made).cards
    assert {(c.model, c.memory_bytes) for c in cards} == {("NVIDIA H100 80GB HBM3", 81559 << 20)}
    assert [card.healthy for card in cards] == [True] * 7 + [False]


@pytest.mark.parametrize(
    ("made", "asked", "boards"),
    [
        (node(8, {"nvidia.com/gpu.replicas": "4"}), {}, 2),
        (node(14, {"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}), {}, 2),
        (node(8, {"nvidia.com/gpu.product": "NVIDIA-A30-MIG-1g.6gb"}), {}, 2),
        (node(0, **{"nvidia.com/mig-3g.40gb": "6"}), {"mig": "3g.40gb"}, 3),
        (node(0, **{"nvidia.com/mig-7g.80gb": "2"}), {"mig": "7g.80gb"}, 2),
    ],
)
def test_every_board_that_is_cut_counts_as_busy(made, asked, boards):
    cell = Cell(inventory_of(made), budgets={"node:n": {"cap_watts": 1000 + 300 * boards}})
    slices = sum(int(n) for name, n in made.status.allocatable.items() if "nvidia" in name)
    assert cell.fits(gpus=slices, **asked)
    assert not cell.fits(gpus=slices + 1, **asked)
    assert cell.ask(subjects.NODES, NodeListing()).items[0].planned_watts == 1000 + 300 * boards


def test_a_location_that_cannot_be_read_is_left_out_and_named():
    made = node(labels={"llmgw.io/rack": "old", "wattshed.io/rack": "r1", "llmgw.io/row": "a"})
    made.metadata.annotations |= {"wattshed.io/pdu": "a; b", "wattshed.io/base-watts": "1.200"}
    labels, (fault,) = inventory.location(made)
    assert labels == {"row": "a", "rack": "r1", "pdu": "a,b"}
    assert fault.startswith("wattshed.io/base-watts is ignored: '1.200' could be 1200 W")


def test_a_card_is_offered_once_however_often_its_driver_lists_it():
    devices = [manifests.device("gpu-0", "GPU-0"), manifests.device("vfio-0", "GPU-0", type="vfio")]
    cut = manifests.device("mig-0", "", type="mig", profile="1g.10gb")
    old = manifests.resource_slice("n", generation=1)
    new = manifests.resource_slice("n", devices=[*devices, cut | {"consumesCounters": [{}]}])
    new["spec"]["pool"]["generation"] = 2
    (gpu,) = gpus.offered(msgspec.convert([old, new], list[ResourceSlice]))
    assert (gpu.card().id, gpu.card().memory_bytes) == ("GPU-0", 80 << 30)


@pytest.mark.parametrize(
    ("expression", "holds"),
    [
        (f"{OWN}.productName.lowerAscii().matches('^.*h100.*$')", True),
        (f"{OWN}.cudaComputeCapability.isGreaterThan(semver('8.10.0'))", True),
        (f"{OWN}.cudaComputeCapability.major() == 10", False),
        (f"{OWN}.index in [0, 3]", True),
        ("device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('100G')) > 0", False),
        ("device.capacity['gpu.nvidia.com'].memory == quantity('81920Mi')", True),
        ("has(device.attributes['example.org'].colour)", False),
    ],
)
def test_device_selectors(expression, holds):
    device = manifests.device("gpu-3", "GPU-3")
    device["attributes"] |= {"index": {"int": 3}, "cudaComputeCapability": {"version": "9.0.0"}}
    assert cel.is_selected(expression, manifests.DRIVER, msgspec.convert(device, Device)) is holds


@pytest.mark.parametrize("expression", ["((", "1 + 1", "unknown(1)", "semver('1').patch() == 0"])
def test_a_selector_that_cannot_be_evaluated_is_a_mistake_of_its_pod(expression):
    with pytest.raises(InvalidRequest, match="cannot evaluate the device selector"):
        cel.is_selected(expression, manifests.DRIVER, Device(name="gpu-0"))


def test_annotations_are_read_as_people_write_them():
    say = {"Time_Limit": " 1h30m\n", "preemptible": "True", "gpu-models": "A100, H100"}
    read = annotations.of_pod(pod(say=say | {"keep-within": "Rack", "shards-per-node": "2"}))
    assert read == {
        "time_limit": "1h30m",
        "preemptible": True,
        "gpu_models": ("A100", "H100"),
        "keep_within": "rack",
        "shards_per_node": 2,
    }


@pytest.mark.parametrize(
    ("pods", "words"),
    [
        ([pod(say={"priority": "5"})], "give the pod a priorityClassName"),
        ([pod(say={"preemptible": "maybe"})], "wattshed.io/preemptible: "),
        ([pod(say={"team": " "})], "wattshed.io/team: is empty"),
        ([pod(say={"gang": "g"})], "must be a label"),
        ([pod(say={"gang-size": "2"})], "needs the label wattshed.io/gang"),
        ([pod(gang=("g", "two"))], "cannot use 'two'; give 1 to 4096 pods"),
        ([pod(gang=("g", 0))], "cannot use '0'"),
        ([pod("a", gang=("g", 2)), pod("b", gang=("g", 3))], "a and b differ in wattshed.io/gang-"),
        ([pod("a", gang=("g", 2)), pod("b", say={"wats": "1"})], "b: wattshed.io/wats is not one"),
    ],
)
def test_a_bad_annotation_names_its_cause(pods, words):
    with pytest.raises(InvalidRequest, match=words):
        annotations.of_workload(pods)


@pytest.mark.parametrize("text", [None, "", "clusters: [", "a: b", "clusters: []\ncontexts: []"])
def test_a_kubeconfig_that_cannot_be_used_is_bad_input(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    done = run_command("ungate", "--kubeconfig", tmp_path / "config")
    assert done.status == 2
    assert "give --kubeconfig a file that kubectl can use" in done.err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    done = run_command("serve", "kubernetes")
    assert (done.status, "pip install 'wattshed[kubernetes]'" in done.err) == (2, True)
