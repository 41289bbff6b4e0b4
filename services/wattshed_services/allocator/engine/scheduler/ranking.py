"""The order in which pools are tried: real cards first, then by spread, then by packing."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS, Context
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.scheduler.filtering import FilterResult, GroupFilter
from wattshed_services.allocator.engine.scheduler.integrated import last_resorts
from wattshed_services.allocator.engine.scheduler.power_score import PowerScore

_TIER_BITS = 16
_LIMITED_STEPS = 10


class CandidateGroup(NamedTuple):
    """Pools, best first, that like shards of a replica may share: one family, one `keep_within`.

    `domain` is the index of that domain, or 0 where there is no `keep_within`.
    """

    rank: tuple[float, ...]
    result: FilterResult
    pools: Ints
    domain: int


def _crowding(context: Context, needs: Needs, leaving: Collection[Node]) -> Ints | None:
    """By node: a key that puts it later for each of these, the weightiest first.

    It is not preferred; a drain is coming; the replica is leaving it; it has siblings in its
    rack, on its PDUs, on itself; its cards would be limited.
    """
    domains, siblings, holds = context.index.domains, context.siblings, context.holds
    limited = _how_limited(context, needs) if needs.hunger_units else None
    if (
        siblings is None
        and limited is None
        and not (leaving or context.preferred or holds.drains_ahead)
    ):
        return None
    key: Ints = np.zeros(len(domains.racks), np.int64)
    if siblings is not None:
        key += siblings.take(domains.racks) << 2 * _TIER_BITS
        for feed in domains.at("pdu"):
            key += siblings.take(feed) << _TIER_BITS
        key += siblings.take(domains.at("node")[0])
    key[[node.index for node in leaving]] += 1 << 3 * _TIER_BITS
    if holds.drains_ahead:
        key[holds.next_drain < context.ends] += 2 << 3 * _TIER_BITS
    key[[node.index for node in context.preferred]] -= 4 << 3 * _TIER_BITS
    return key if limited is None else key * (_LIMITED_STEPS + 1) + limited


def _controlled_nodes(index: ClusterIndex) -> Ints:
    return np.array([bool(index.power.plans[node].controlled) for node in index.nodes], np.int64)


def _how_limited(context: Context, needs: Needs) -> Ints | None:
    """By node, in steps: what part of the watts above their floors its cards would go without."""
    power = context.index.power
    spare = context.transaction.headroom - needs.floor_units
    lacking = 1 - (spare / (power.hunger + needs.hunger_units)).clip(0, 1)
    steps = np.ceil(lacking * _LIMITED_STEPS).astype(np.int64).take(power.circuits.caps).max(axis=0)
    controlled = context.index.remember(_controlled_nodes, _controlled_nodes)
    return steps.take(power.circuits.of) * controlled if steps.any() else None


class Ranking:
    """`leaving` are the nodes of a replica that is being replaced, which come last.

    With `thrifty`, the fewest watts come before packing, however loose the caps are.
    """

    def __init__(self, filtering: GroupFilter, leaving: Collection[Node], *, thrifty: bool) -> None:
        self._filter = filtering
        self._context = context = filtering.context
        self._arrays = context.index.arrays
        self._power_score = PowerScore(context.index.power, filtering.caches.packing.weights.watts)
        self._thrifty = thrifty and bool(context.index.power.caps)
        crowding = _crowding(context, filtering.caches.needs_of(filtering.shape), leaving)
        self._crowding = None if crowding is None else self._arrays.by_pool(crowding)

    def pools(self, result: FilterResult) -> Iterator[int]:
        """For a replica of one shard. The best nearly always does, so the sort is put off."""
        best = None if self._thrifty or self._arrays.hardware.integrated else self._best(result)
        if best is not None:
            yield best
        pools = result.open
        ordered = pools[np.lexsort(self._keys(result, pools, result)[::-1])]
        yield from (pool for pool in ordered.tolist() if pool != best)

    def _best(self, result: FilterResult) -> int | None:
        if not len(result.verdict):
            return None
        best = int(result.cache.cost.argmin())
        is_plain = self._crowding is None and result.verdict.item(best) == FITS
        if is_plain and not self._could_spare_watts(result, best):
            return best
        if not len(pools := result.open):
            return None
        if self._crowding is not None:
            crowding = self._crowding.take(pools)
            pools = pools[crowding == crowding.min()]
        best = pools.item(result.cache.cost.take(pools).argmin())
        if self._could_spare_watts(result, best):
            best = pools.item(self._cost(result, pools, result).argmin())
        return best

    def groups(
        self, result: FilterResult, least_pools: int, within: Sequence[int] | None
    ) -> Iterator[CandidateGroup]:
        """For several shards, by their best pool. `within` limits the `keep_within` domains."""
        by_family = (self._groups(one, result, least_pools, within) for one in self._split(result))
        return heapq.merge(*by_family, key=lambda group: group.rank)

    def largest_group(
        self, result: FilterResult, within: Sequence[int] | None
    ) -> CandidateGroup | None:
        most = max(self._sizes(one.open, within).max(initial=1) for one in self._split(result))
        return next(self.groups(result, most, within), None)

    def _split(self, result: FilterResult) -> list[FilterResult]:
        """A result for each family of cards."""
        needs = result.cache.needs
        if needs.shape.family or not needs.shape.wants_cards or len(needs.families) < 2:
            return [result]
        return [self._filter.run(family) for family in needs.families]

    def _domains(self, pools: Ints) -> Ints:
        """[k, pool]: its `keep_within` domains. With no such level, all are in the domain 1."""
        level = self._context.template.keep_within
        if level is None:
            return np.ones((1, len(pools)), int)
        return self._context.index.domains.at(level)[:, self._arrays.node[pools]]

    def _sizes(self, pools: Ints, within: Sequence[int] | None) -> Ints:
        """By domain that may be used: how many of the pools are in it."""
        sizes = np.bincount(self._domains(pools).ravel(), minlength=1)
        sizes[0] = 0
        return sizes if within is None else sizes * np.isin(np.arange(len(sizes)), within)

    def _groups(
        self,
        result: FilterResult,
        rivals: FilterResult,
        least_pools: int,
        within: Sequence[int] | None,
    ) -> Iterator[CandidateGroup]:
        pools, template = result.open, self._context.template
        waiting = self._sizes(pools, within) >= least_pools
        if not waiting.any():
            return
        keys = self._keys(result, pools, rivals, together=template.spread != "none")
        order = np.lexsort(keys[::-1])
        pools = pools[order]
        domains = self._domains(pools)
        while waiting.any():
            position, feed = divmod(int(waiting[domains.T].argmax()), len(domains))
            domain = int(domains[feed, position])
            waiting[domain] = False
            rank = tuple(float(key[order[position]]) for key in keys)
            members = pools[(domains == domain).any(axis=0)]
            yield CandidateGroup(rank, result, members, domain if template.keep_within else 0)

    def _keys(
        self, result: FilterResult, pools: Ints, rivals: FilterResult, together: bool = False
    ) -> list[Ints | Floats]:
        """Sort keys, the most significant first."""
        cost, needs = self._cost(result, pools, rivals), result.cache.needs
        keys: list[Ints | Floats] = []
        if needs.hardware.integrated and needs.shape.wants_cards:
            last = last_resorts(needs, self._context.transaction.rows(pools))
            keys.append(last.astype(np.int64))
        if self._crowding is not None:
            keys.append(self._crowding[pools])
        if self._thrifty:
            keys.append(result.power_units[pools])
        if together:
            # A replica in few racks leaves the others to its siblings.
            racks = self._context.index.domains.racks[self._arrays.node[pools]]
            room = np.minimum(np.bincount(racks), self._filter.group.shards)
            best = np.full(len(room), np.inf, cost.dtype)
            np.minimum.at(best, racks, cost)
            first = np.full(len(room), len(self._arrays.pools))
            np.minimum.at(first, racks, pools)
            keys += [-room[racks], best[racks], first[racks]]
        return [*keys, cost]

    def _could_spare_watts(self, result: FilterResult, pool: int) -> bool:
        """Whether a shard on this pool would wake a card under a tight cap."""
        if not self._power_score.applies:
            return False
        own_units = result.cache.needs.own_units.item(self._arrays.build.item(pool))
        node = self._arrays.pools[pool].node
        return result.power_units.item(pool) > own_units and self._power_score.price(node) > 0

    def _cost(self, result: FilterResult, pools: Ints, rivals: FilterResult) -> Floats:
        """Packing's cost, and under a tight cap that of the watts that a rival would spare."""
        cost: Floats = result.cache.cost.take(pools)
        if self._power_score.applies and len(pools):
            avoidable = result.power_units.take(pools) - rivals.power_units.take(rivals.open).min()
            if avoidable.any():
                cost += avoidable * self._power_score.prices(self._arrays.node.take(pools))
        return cost
