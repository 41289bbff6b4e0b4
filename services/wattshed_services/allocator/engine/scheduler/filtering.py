"""Every pool's verdict on the next shard of a group, counting the tentative ones before it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import (
    FITS,
    Candidates,
    Context,
    scaled_down,
)
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS, turn_down
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.nodes import Pool
from wattshed_services.allocator.engine.model.records import Group
from wattshed_services.allocator.engine.model.shapes import Family, shape_of
from wattshed_services.allocator.engine.scheduler.fitting import Fitting
from wattshed_services.allocator.engine.scheduler.shape_cache import ShapeCache, ShapeCaches

_ROUNDING = 1e-6


class FilterResult(NamedTuple):
    """By pool: the first reason that applies, and no more `power_units` than the shard adds."""

    cache: ShapeCache
    verdict: Ints
    power_units: Ints

    @property
    def open(self) -> Ints:
        return np.equal(self.verdict, FITS).nonzero()[0]


def node_eligibility(index: ClusterIndex) -> Ints:
    """By node: its verdict on any request."""
    verdict = np.full(len(index.nodes), FITS, np.int8)
    for constraint in CONSTRAINTS.of_all:
        turn_down(verdict, constraint, constraint.filter_all(index))
    return verdict


class GroupFilter:
    """Filters the hall for one group of shards, in one search."""

    def __init__(self, context: Context, caches: ShapeCaches, group: Group) -> None:
        self.context = context
        self.caches = caches
        self.group = group
        self.shape = shape_of(group.resources)
        self._forks: dict[Family | None, ShapeCache] = {}
        index = context.index
        self._by_request: Ints | None = None
        for constraint in CONSTRAINTS.of_nodes:
            if (mask := constraint.filter_nodes(context, group)) is not None:
                if self._by_request is None:
                    self._by_request = np.full(len(index.nodes), FITS, np.int8)
                turn_down(self._by_request, constraint, mask)

    def eligibility(self) -> Ints:
        """By pool: the verdict that no amount of free room would better."""
        index = self.context.index
        verdict = index.remember(node_eligibility, node_eligibility)
        if self._by_request is not None:
            verdict = np.minimum(verdict, self._by_request)
        return index.arrays.by_pool(verdict)

    def would_fit(self, result: FilterResult) -> Ints:
        """By pool: its verdict, were no node closed for a time."""
        if self._by_request is None:
            return result.cache.verdict
        by_request = self.context.index.arrays.by_pool(self._by_request)
        supposed = [c.order for c in CONSTRAINTS.every if c.is_temporary]
        lasting = np.where(np.isin(by_request, supposed), FITS, by_request)
        return np.asarray(np.minimum(result.cache.verdict, lasting))

    def run(self, family: Family | None = None) -> FilterResult:
        """With a `family`, only its cards count."""
        cache = self._cache(family)
        verdict = np.minimum(cache.verdict, self.eligibility())
        for constraint in CONSTRAINTS.of_next:
            mask = constraint.filter_next(self.context, cache.needs, cache.power_units)
            turn_down(verdict, constraint, mask)
        return FilterResult(cache, verdict, cache.power_units)

    def run_exactly(self, doubted: Iterable[Pool], family: Family | None) -> FilterResult:
        """As `run`, with the exact check on the `doubted` pools that the filters let through."""
        cache, verdict, power_units = self.run(family)
        power_units, transaction = power_units.copy(), self.context.transaction
        for pool in doubted:
            if verdict[pool.index] == FITS and (ways := list(self.fitting(cache, pool).ways(0))):
                verdict[pool.index] = max(CONSTRAINTS.verdict_on(transaction, way) for way in ways)
                if len(power_units):
                    power_units[pool.index] = min(way.power_units for way in ways)
        return FilterResult(cache, verdict, power_units)

    def fitting(self, cache: ShapeCache, pool: Pool) -> Fitting:
        asked, packing = self.group.resources, self.caches.packing
        return Fitting(self.context.transaction, packing, cache.needs, asked, pool)

    def capacity_bound(self, result: FilterResult, pools: Ints, replicas: int) -> int:
        """No more shards of so many replicas fit on these open pools.

        Backtracking needs exponential time to find that 61 like shards do not fit where 60 do.
        This bound says so at once, and lets the search answer "no room" and not `search_limit`.
        """
        if not len(pools):
            return 0
        context, needs = self.context, result.cache.needs
        most = replicas * min(context.template.shards_per_node, self.group.shards)
        rows, shards = context.transaction.rows(pools), np.full(len(pools), float(most))
        for constraint in CONSTRAINTS.bounding_pools if most > 1 else ():
            if (bound := constraint.bound_pools(needs, rows)) is not None:
                np.minimum(shards, bound, out=shards)
        if not context.index.arrays.one_pool_each:
            nodes = context.index.arrays.node[pools]
            shards = scaled_down(shards, nodes, np.full(nodes.max() + 1, float(most)))
        power_units = result.power_units[pools] if len(result.power_units) else result.power_units
        room = Candidates(needs, pools, rows, power_units, shards, most)
        # Each groups the pools in its own way, so their bounds cannot be chained.
        totals = (c.bound_together(context, room).sum() for c in CONSTRAINTS.bounding_together)
        return int(min(totals, default=shards.sum()) + _ROUNDING)

    def _cache(self, family: Family | None) -> ShapeCache:
        transaction = self.context.transaction
        if (cache := self._forks.get(family)) is None:
            cache = self.caches.of(self.shape._replace(family=family) if family else self.shape)
            if not transaction.touched:
                return cache
            cache = self._forks[family] = cache.fork()
        cache.follow(transaction)
        return cache
