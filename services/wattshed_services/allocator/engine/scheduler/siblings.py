"""Where a workload's replicas are, by domain, for spreading the next one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.records import Allocation, Replica


class Siblings:
    """It is kept through a rollout, so that a move does not count every other replica again."""

    def __init__(self, index: ClusterIndex, heads: Mapping[int, Replica]) -> None:
        self._index = index
        self._where = {number: head.allocations for number, head in heads.items()}
        self._counts: Ints = np.zeros(0, np.int64)
        self._layout = -1

    def put(self, number: int, allocations: Sequence[Allocation]) -> None:
        """The replica of this index is now here, or with no allocations nowhere."""
        if self._layout == self._index.layout:
            self._counts[self._domains(self._where.get(number, ()))] -= 1
            self._counts[self._domains(allocations)] += 1
        if allocations:
            self._where[number] = tuple(allocations)
        else:
            self._where.pop(number, None)

    def counts(self, but: int | None) -> Ints | None:
        """By domain: how many replicas have a shard in it. None if there are none."""
        own = self._where.get(-1 if but is None else but, ())
        if len(self._where) == bool(own):
            return None
        if self._layout != self._index.layout:
            self._layout = self._index.layout
            each = [d for allocations in self._where.values() for d in self._domains(allocations)]
            self._counts = np.bincount(np.array(each, int), minlength=len(self._index.domains.all))
        counts = self._counts.copy()
        counts[self._domains(own)] -= 1
        return counts

    def _domains(self, allocations: Iterable[Allocation]) -> list[int]:
        nodes = (self._index.by_name.get(allocation.node) for allocation in allocations)
        locations = (self._index.domains.of.get(node) for node in nodes if node)
        return list({d.index for location in locations if location for d in location.domains})
