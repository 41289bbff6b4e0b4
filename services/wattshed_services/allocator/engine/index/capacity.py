"""How much the whole hall can give to shards, in GPUs and in watts."""

import numpy as np

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.quotas import Use


def of_hall(index: ClusterIndex) -> Use:
    """Healthy cards, and about the most that the caps let shards draw. Do not change it."""
    return index.remember(_count, _count)


def _count(index: ClusterIndex) -> Use:
    power, hall = index.power, Use()
    plans = [power.plans[node] for node in index.nodes]
    for node, plan in zip(index.nodes, plans, strict=True):
        for pool in node.pools:
            for card, capacity in zip(pool.cards, pool.capacity, strict=True):
                if capacity:
                    hall.gpus[card.model] = hall.gpus.get(card.model, 0) + plan.gpu_units[card.id]
    wanted = np.array([plan.most - plan.base for plan in plans], float)
    room = np.full(len(power.headroom), np.inf)
    for cap in power.by_index.values():
        room[cap.index] = cap.limit_units - power.other(cap.domain)
    bases = np.array([plan.base for plan in plans], float)
    rows = list(power.circuits.by_node()) if power.caps else []
    for caps, divisors in rows:
        room -= np.bincount(caps, bases / divisors, len(room))
    # From the innermost caps outwards, each scales down the nodes that it cannot carry.
    for caps, _ in rows:
        asked = sum(np.bincount(c, wanted / divisors, len(room)) for c, divisors in rows)
        wanted *= np.clip(room / np.maximum(asked, 1), 0, 1).take(caps)
    hall.power_units = round(wanted.sum())
    return hall
