"""Plays pods through the engine, with a scorer of our choice, and reads figures off the result."""

import random
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import NamedTuple

import numpy as np

from wattshed import subjects
from wattshed.messages import Workload, WorkloadRef
from wattshed_services.allocator.engine.model.arrays import Floats, Mask
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import Cluster

DEMANDS = (100, 130)
"""The percents of capacity at which the FGD paper reports."""

_NOW = 2e9


class Outcome(NamedTuple):
    """By pod, in order: the GPUs that it asked for, and whether it got them."""

    capacity_gpus: int
    gpus: Floats
    accepted: Mask

    @property
    def demand(self) -> Floats:
        """Percent of the capacity that was asked for so far."""
        return 100 * self.gpus.cumsum() / self.capacity_gpus

    @property
    def allocation(self) -> Floats:
        """Percent of the capacity that was granted so far."""
        return 100 * (self.gpus * self.accepted).cumsum() / self.capacity_gpus

    def allocated_at(self, demand: int) -> float:
        """As the FGD paper reads its curves: the mean while demand rounds to this percent."""
        off = np.abs(self.demand.round() - demand)
        # In a small hall, one large pod can step over a whole percent.
        return float(self.allocation[off == off.min()].mean())

    @property
    def granted_percent(self) -> float:
        return float(100 * self.gpus[self.accepted].sum() / self.gpus.sum())

    def gangs(self, up_to_demand: float = np.inf) -> Mask:
        """Whether each request for several GPUs was accepted."""
        return self.accepted[(self.gpus > 1) & (self.demand <= up_to_demand)]


class Replay:
    def __init__(self, cluster: Cluster, packing: Packing) -> None:
        self._capacity_gpus = capacity_gpus(cluster)
        self._engine = engine_for(cluster, _NOW, packing)

    def fill(self, pods: Sequence[Workload]) -> Outcome:
        """The FGD paper's protocol: one pod at a time, and none leaves."""
        return self._outcome(pods, map(self._place, pods))

    def turn_over(self, pods: Sequence[Workload], load: float, seed: int) -> Outcome:
        """Pods leave at random, so that those present never ask for more than `load`.

        A refused pod counts as present, so that every scorer meets the same departures. The
        outcome is of the pods that came once the load was reached.
        """
        randomness, present, room = random.Random(seed), [], load * self._capacity_gpus
        accepted, steady_from = [], len(pods)
        for number, pod in enumerate(pods):
            room -= pod.gpus or 0
            while room < 0:
                leaving = present.pop(randomness.randrange(len(present)))
                self._engine.ask(subjects.RELEASE, WorkloadRef(leaving.name), _NOW)
                room += leaving.gpus or 0
                steady_from = min(steady_from, number)
            present.append(pod)
            accepted.append(self._place(pod))
        return self._outcome(pods[steady_from:], accepted[steady_from:])

    def _place(self, pod: Workload) -> bool:
        return self._engine.ask(subjects.PLACE, pod, _NOW).accepted

    def _outcome(self, pods: Sequence[Workload], accepted: Iterable[bool]) -> Outcome:
        gpus = np.array([pod.gpus or 0 for pod in pods])
        return Outcome(self._capacity_gpus, gpus, np.fromiter(accepted, bool))


def allocated(outcomes: Sequence[Outcome]) -> list[float]:
    """The mean percent allocated at each of `DEMANDS`."""
    return [mean(outcome.allocated_at(demand) for outcome in outcomes) for demand in DEMANDS]


def pair(percents: Iterable[float]) -> str:
    return " / ".join(f"{percent:.2f}" for percent in percents)


def capacity_gpus(cluster: Cluster) -> int:
    return sum(len(node.inventory().cards) for node in cluster.nodes)
