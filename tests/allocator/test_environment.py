"""What a controller and an operator are told of a node's cards."""

import pytest

from tests.support.engine import Cell
from wattshed import subjects
from wattshed.messages import Agent, Card, Inventory, NodeListing

NVIDIA = [Card(f"GPU-n{i}", model="H100", index=i + 2) for i in range(2)]
AMD = [Card(f"GPU-a{i}", vendor="amd", model="MI210", index=i + 4) for i in range(2)]
NO_AMD = {"ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
IN_PCI_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def cell_with(*cards):
    return Cell(Inventory("n", (Agent("n", cpus=8, gpus=cards),)))


def shard_on(cards, **spec):
    return cell_with(*cards).place(**spec).replicas[0].shards[0]


@pytest.mark.parametrize(("others", "hidden"), [([], {}), (AMD, NO_AMD)])
def test_nvidia_cards_are_offered_by_uuid_and_by_index(others, hidden):
    shard = shard_on(NVIDIA + others, gpus=2, gpu_models=["H100"])
    assert shard.env == {"CUDA_VISIBLE_DEVICES": "GPU-n0,GPU-n1"} | hidden
    assert shard.env_by_index == {"CUDA_VISIBLE_DEVICES": "2,3"} | IN_PCI_ORDER | hidden


@pytest.mark.parametrize(("others", "hidden"), [([], {}), (NVIDIA, {"CUDA_VISIBLE_DEVICES": ""})])
def test_hip_counts_within_what_rocr_leaves_and_never_falls_back_on_cudas_list(others, hidden):
    shard = shard_on(AMD + others, gpus=2, gpu_models=["MI210"])
    by_uuid = {"ROCR_VISIBLE_DEVICES": "GPU-a0,GPU-a1", "HIP_VISIBLE_DEVICES": "0,1"}
    assert shard.env == by_uuid | hidden
    assert shard.env_by_index == {"HIP_VISIBLE_DEVICES": "4,5"} | hidden


def test_a_shard_without_cards_sees_none_either_way():
    shard = shard_on(NVIDIA + AMD, cpus=1)
    assert shard.env == shard.env_by_index == {"CUDA_VISIBLE_DEVICES": ""} | NO_AMD


def test_one_card_without_an_index_leaves_no_offer_by_index():
    assert shard_on([NVIDIA[0], Card("GPU-x", model="H100")], gpus=2).env_by_index is None


def test_a_card_without_a_uuid_is_counted_in_pci_order():
    shard = shard_on([Card("0000:05:00.0", visible_as="1")], gpus=1)
    assert shard.env == {"CUDA_VISIBLE_DEVICES": "1"} | IN_PCI_ORDER


def test_a_node_warns_of_why_its_cards_are_unhealthy():
    faults = {"a": "reset it", "b": None, "c": "reset it"}
    cell = cell_with(*(Card(card, healthy=False, fault=why) for card, why in faults.items()))
    [node] = cell.ask(subjects.NODES, NodeListing()).items
    assert node.warnings == ("unhealthy or gone: b", "unhealthy: a, c: reset it")
