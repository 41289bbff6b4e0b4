"""A Kubernetes node as Wattshed's inventory."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from wattshed.errors import InvalidRequest
from wattshed.messages import Agent, Card, Inventory
from wattshed.messages._base import node_labels
from wattshed.names import BASE_WATTS, LOCATION
from wattshed.units import MILLI, check_decimal_point
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.objects import PREFIX, Node, thousandths
from wattshed_services.kubernetes.pods import CARD_RESOURCE, mig_profile

_PREFIXES = ("llmgw.io/", PREFIX)
_MIG_PRODUCT = re.compile(r"-MIG-(\d+c\.)?(?P<parts>\d+)g\..*")


def inventory_of(cluster: Cluster, node: Node, speaker: str) -> Inventory:
    """Its cores and memory are those that the pods which Wattshed does not book have left."""
    left = Counter({name: node.allocatable(name) for name in ("cpu", "memory")})
    for pod in cluster.by_node[node.key]:
        if not cluster.workload_of(pod):
            left -= pod.requests
    by_dra = cluster.gpus.get(node.key)
    cards = tuple(gpu.card() for gpu in by_dra) if by_dra else tuple(_plugin_cards(node))
    agent = Agent(speaker, left["cpu"] / MILLI, left["memory"] // MILLI, cards)
    return Inventory(node.key, (agent,), labels=location(node)[0], host_id=speaker)


def location(node: Node) -> tuple[dict[str, str], list[str]]:
    """Its labels in Wattshed, and what is wrong with any that were left out.

    An annotation will do as well, since a label's value cannot list two PDUs.
    """
    written = node.metadata.labels | node.metadata.annotations
    labels: dict[str, str] = {}
    faults = []
    for key in (*LOCATION, BASE_WATTS):
        spellings = (p + word for p in _PREFIXES for word in (key, key.replace("_", "-")))
        for name in (name for name in dict.fromkeys(spellings) if written.get(name)):
            try:
                if key == BASE_WATTS:
                    check_decimal_point(written[name])
                labels |= node_labels({key: written[name]})
            except InvalidRequest as error:
                faults.append(f"{name} is ignored: {error.message}")
    return {key: value for key, value in labels.items() if value}, faults


def card_count(cluster: Cluster, node: Node) -> int:
    """How many cards Kubernetes would hand out there."""
    plugins = filter(CARD_RESOURCE.fullmatch, node.status.allocatable)
    return len(cluster.gpus.get(node.key, ())) or sum(map(node.allocatable, plugins)) // MILLI


def _plugin_cards(node: Node) -> Iterator[Card]:
    """A device plugin gives only counts, so these stand for cards and name no real one."""
    labels = node.metadata.labels
    for found in filter(None, map(CARD_RESOURCE.fullmatch, sorted(node.status.allocatable))):
        resource, vendor, mig = found[0], found["vendor"], mig_profile(found)
        healthy = node.allocatable(resource) // MILLI
        count = max(healthy, thousandths(node.status.capacity.get(resource, "0")) // MILLI)
        described, stem = resource.removesuffix(".shared"), resource.replace(".com/", "-")
        product = labels.get(f"{described}.product") or labels.get(f"{described}.product-name", "")
        model = re.sub("[-_]", " ", _MIG_PRODUCT.sub("", product.removesuffix("-SHARED")))
        memory = _number(labels, f"{described}.memory") << 20 or None
        boards = _boards(count, _number(labels, f"{described}.replicas") or 1, mig, product)
        is_cut = boards < count or bool(mig)
        for number in range(count):
            yield Card(
                id=f"{stem}-{number}",
                vendor=vendor,
                model=model,
                memory_bytes=memory,
                mig=mig,
                parent=f"{stem}-board-{number % boards}" if is_cut else None,
                healthy=number < healthy,
                fault=None if number < healthy else "the device plugin does not offer it",
            )
        # The kubelet may pick a slice of any board, so every board that is cut counts as busy.
        for board in (f"{stem}-board-{number}" for number in range(boards * is_cut)):
            yield Card(id=f"{board}-busy", vendor=vendor, model=model, parent=board, used=1)


def _boards(count: int, replicas: int, mig: str | None, product: str) -> int:
    """The fewest boards that so many time slices or MIG slices can be on."""
    cut = _MIG_PRODUCT.search(f"-MIG-{mig}" if mig else product)
    parts_of_a_board = 4 if re.search(r"\bA30\b|RTX-PRO", product) else 7
    on_a_board = max(parts_of_a_board // max(int(cut["parts"]), 1), 1) if cut else 1
    return math.ceil(count / replicas / on_a_board)


def _number(labels: Mapping[str, str], key: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,7}", text := labels.get(key, "")) else 0
