"""What a request would count as in a quota, and the least room that it needs, before any search."""

from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from wattshed.units import MILLI
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.quotas import Allowance, Use
from wattshed_services.allocator.engine.model.records import Group, Resources, Template
from wattshed_services.allocator.engine.model.shapes import shape_of

_SHAPES_KEPT = 10_000


class Size(NamedTuple):
    """So many replicas of a template, which start together."""

    template: Template
    replicas: int


@lru_cache(maxsize=4096)
def gpus_of(size: Size) -> float:
    """As it was asked for, whatever the hall."""
    shapes = ((shape_of(group.resources), group.shards) for group in size.template.groups)
    return size.replicas * sum(
        n * (s.whole or s.shares / MILLI or s.wants_cards) for s, n in shapes
    )


@lru_cache(maxsize=4096)
def probes_of(size: Size) -> tuple[tuple[Template, int], ...]:
    """For each group: a template for `Scheduler.room_on`, and the room that must be found.

    Gangs that differ only in their number of shards have one probe, so one answer does for all.
    """
    template, probes = size.template, []
    for group in template.groups:
        on_a_node = size.replicas * min(template.shards_per_node, group.shards)
        alone = replace(group, shards=on_a_node, name=None)
        probe = Template((alone,), 0, template.selector, "none", None, on_a_node)
        probes.append((probe, size.replicas * group.shards))
    return tuple(probes)


class Uses:
    """The index must be in sync whenever this is read."""

    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self._made_for: object = None
        self._of_shard: dict[Resources, list[Use]] = {}

    def least(self, size: Size) -> Use:
        """On the cards that draw least."""
        total = Use()
        for group in size.template.groups:
            if ways := self._ways(group):
                total.add(min(ways, key=lambda way: way.power_units), group.shards * size.replicas)
        return total

    def may_take(self, allowance: Allowance | None, size: Size) -> bool:
        """False where the allowance is sure to stop it."""
        if allowance is None:
            return True
        groups = [(self._ways(g), g.shards * size.replicas) for g in size.template.groups]
        for bound, left in allowance.pairs():
            if sum(n * min(map(bound.of, ways), default=0) for ways, n in groups) > max(left, 0):
                return False
        return all(
            sum(_times(allowance, way, n) for way in ways) >= n for ways, n in groups if ways
        )

    def _ways(self, group: Group) -> list[Use]:
        """What one shard counts as on each kind of card."""
        hardware, policy = self._index.arrays.hardware, self._index.policy.power
        if self._made_for != (hardware, policy) or len(self._of_shard) > _SHAPES_KEPT:
            self._made_for, self._of_shard = (hardware, policy), {}
        if group.resources not in self._of_shard:
            every = Needs(shape_of(group.resources), hardware, policy).uses
            distinct = {(*u.gpus.items(), u.power_units): u for uses in every for u in uses}
            self._of_shard[group.resources] = list(distinct.values())
        return self._of_shard[group.resources]


def _times(allowance: Allowance, use: Use, most: int) -> int:
    costs = ((bound.of(use), max(left, 0)) for bound, left in allowance.pairs())
    return min((left // cost for cost, left in costs if cost), default=most)
