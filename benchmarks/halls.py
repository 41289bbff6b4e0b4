"""Seeded halls and demand, other than the six traces as they stand."""

import itertools
import random
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from benchmarks import alibaba
from benchmarks.replay import capacity_gpus
from wattshed.messages import Budget, Facility, Workload
from wattshed_services.files.cluster import CardSet, Cluster, NodeEntry

Item = TypeVar("Item")

FULL_DEMAND = 1.3
RACK_NODES = 8

_SKEW = 0.8
_CARD_WATTS = {"T4": 70, "A10": 150, "P100": 250, "V100M16": 300, "V100M32": 300, "G3": 400}
"""Typical limits. The trace does not say what G2 and G3 are; G2 gets the facility's default."""
_MODERN_NODES = (
    NodeEntry("hgx", cpus=112, memory="2TiB", gpus=CardSet(count=8, model="H100")),
    NodeEntry("big", cpus=192, memory="1536GiB", gpus=CardSet(count=8, model="H200")),
    NodeEntry("old", cpus=128, memory="1TiB", gpus=CardSet(count=8, model="A100")),
    NodeEntry("pcie", cpus=64, memory="512GiB", gpus=CardSet(count=4, model="L40S")),
)
_MODERN_GPUS = {0: 3, 0.15: 2, 0.25: 4, 0.4: 2, 0.5: 4, 0.75: 1, 1: 8, 2: 3, 4: 2, 8: 1}
"""How often each size is asked for."""


class Hall(NamedTuple):
    cluster: Cluster
    pods: list[Workload]


def sampled(trace: str, nodes: int, seed: int, demand: float = FULL_DEMAND) -> Hall:
    """Some of the Alibaba nodes, and pods drawn from a trace."""
    randomness = random.Random(seed)
    entries = randomness.sample(alibaba.nodes(), nodes)
    return _drawn(randomness, entries, alibaba.pods(trace), demand)


def other_nodes(trace: str, nodes: int, seed: int) -> Hall:
    """Each type of node is made more or less common, by a random factor."""
    randomness = random.Random(seed)
    entries = _skewed(
        randomness, alibaba.nodes(), lambda n: (n.cpus, n.memory, repr(n.gpus)), nodes
    )
    return _drawn(randomness, entries, alibaba.pods(trace), FULL_DEMAND)


def other_pods(trace: str, nodes: int, seed: int) -> Hall:
    """Each shape of pod is made more or less common, by a random factor."""
    randomness = random.Random(seed)
    entries = randomness.sample(alibaba.nodes(), nodes)
    pods = _skewed(randomness, alibaba.pods(trace), lambda p: (p.gpus, p.cpus, p.memory), 10_000)
    return _drawn(randomness, entries, pods, FULL_DEMAND)


def modern(nodes: int, seed: int, demand: float = FULL_DEMAND) -> Hall:
    """Made up: today's servers, with small inference shares beside training on up to 8 GPUs."""
    randomness = random.Random(seed)
    sizes = [gpus for gpus, often in _MODERN_GPUS.items() for _ in range(often)]
    pods = [
        Workload(
            "pod",
            gpus=gpus or None,
            cpus=cores * max(gpus, 0.5),
            memory=f"{gib * max(gpus, 0.5):g}GiB",
        )
        for gpus, cores, gib in itertools.product(sizes, (4, 8, 12, 14, 24), (32, 64, 128, 192))
    ]
    return _drawn(randomness, randomness.choices(_MODERN_NODES, k=nodes), pods, demand)


def under_rack_caps(cluster: Cluster, powered: float, *, cards_differ: bool) -> Cluster:
    """In racks whose limits cover the nodes' bases, and the part `powered` of cards and cores."""
    settings, nodes, budgets = Facility(margin=0), [], {}
    for first in range(0, len(cluster.nodes), RACK_NODES):
        rack, watts = f"r{first // RACK_NODES}", 0.0
        for node in cluster.nodes[first : first + RACK_NODES]:
            card_watts = (cards_differ and _CARD_WATTS.get(node.gpus.model)) or settings.gpu_watts
            cards = replace(node.gpus, limit_watts=card_watts)
            nodes.append(replace(node, labels={"rack": rack}, gpus=cards))
            busy_watts = cards.count * card_watts + node.cpus * settings.cpu_core_watts
            watts += settings.node_watts + powered * busy_watts
        budgets[f"rack:{rack}"] = Budget(cap_watts=round(watts))
    return Cluster(tuple(nodes), replace(settings, budgets=budgets))


def _skewed(
    randomness: random.Random, items: Sequence[Item], sort: Callable[[Item], Hashable], count: int
) -> list[Item]:
    sorts = list(map(sort, items))
    factor = {one: randomness.lognormvariate(0, _SKEW) for one in dict.fromkeys(sorts)}
    return randomness.choices(items, [factor[one] for one in sorts], k=count)


def _drawn(
    randomness: random.Random, nodes: Sequence[NodeEntry], pods: Sequence[Workload], demand: float
) -> Hall:
    """With pods drawn until they ask for `demand` times the GPUs."""
    cluster, drawn = alibaba.cluster_of(nodes), []
    gpus_to_ask = demand * capacity_gpus(cluster)
    while gpus_to_ask > 0:
        drawn.append(randomness.choice(pods))
        gpus_to_ask -= drawn[-1].gpus or 0
    return Hall(cluster, alibaba.numbered(drawn))
