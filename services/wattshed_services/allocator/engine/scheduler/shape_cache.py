"""For each shape of shard in use: which pools have room, at what cost, and why others do not.

Only the pools that have changed since a shape's last use are looked at again.
"""

import copy
from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.constraints.power_bound import least_power_units
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS, turn_down
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.pools import AMOUNTS, Rows
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.shapes import Shape
from wattshed_services.allocator.engine.scheduler.packing import Packing

_FITS = np.int8(FITS)
_CACHED_ROWS = 8_000_000
"""Pools times shapes, at up to 13 bytes each."""
_MOST_SHAPES = 4_096
_MANY_POOLS = 400
"""Past this many, it pays to judge each distinct row once."""


class ShapeCache:
    """By pool: its `verdict`, its packing `cost`, and no more `power_units` than a shard adds.

    A pool that does not fit has an infinite cost. Without a cap, `power_units` is empty.
    """

    def __init__(self, shape: Shape, index: ClusterIndex, packing: Packing) -> None:
        self._arrays = arrays = index.arrays
        self._packing = packing
        self.needs = needs = Needs(shape, arrays.hardware, index.policy.power)
        self._by_build = np.full(len(needs.largest), FITS, np.int8)
        for constraint in CONSTRAINTS.of_builds:
            turn_down(self._by_build, constraint, constraint.filter_builds(needs))
        self._least = np.zeros((len(AMOUNTS), 1), np.int64)
        self._if_short = np.full((len(AMOUNTS), 1), FITS, np.int8)
        for constraint in CONSTRAINTS.of_amounts:
            for amount, least in constraint.least_amounts(needs).items():
                self._least[amount], self._if_short[amount] = least, constraint.order
        self._some_build_fails = bool((self._by_build < FITS).any())

        pools = len(arrays.pools)
        self.verdict: Ints = np.zeros(pools, np.int8)
        self.cost: Floats = np.zeros(pools, np.float32)
        self.power_units: Ints = np.zeros(pools if index.power.caps else 0, np.int64)
        self._clock = self._fits = -1
        self._steps_seen = 0

    def refresh(self) -> None:
        arrays = self._arrays
        if self._fits != self._packing.fits:
            self._fits, self._clock = self._packing.fits, -1
        if self._clock == arrays.clock:
            return
        pools = (arrays.changed_at > self._clock).nonzero()[0]
        self._clock = arrays.clock
        if len(pools) <= _MANY_POOLS:
            self._judge(pools, arrays.rows(pools), rescore=True)
            return
        examples, position = arrays.twins()
        self._judge(examples, arrays.rows(examples), rescore=True)
        twin = examples.take(position)
        for column in (self.verdict, self.cost, self.power_units):
            if len(column):
                column[:] = column.take(twin)

    def fork(self) -> "ShapeCache":
        """A copy that can `follow` a transaction."""
        fork = copy.copy(self)
        fork.verdict, fork.cost = self.verdict.copy(), self.cost.copy()
        fork.power_units = self.power_units.copy()
        return fork

    def follow(self, transaction: Transaction) -> None:
        """Take in the transaction's steps, and whatever other requests have booked meanwhile.

        A pool keeps its cost as shards are added, which spares a large search most of its scoring.
        """
        arrays, touched = self._arrays, transaction.touched
        pools = {pool.index for node in touched[self._steps_seen :] for pool in node.pools}
        self._steps_seen = len(touched)
        if rescore := self._clock != arrays.clock:
            pools.update((arrays.changed_at > self._clock).nonzero()[0].tolist())
            self._clock = arrays.clock
        if pools:
            chosen = np.array(sorted(pools))
            self._judge(chosen, transaction.rows(chosen), rescore or transaction.has_evicted)

    def _judge(self, pools: Ints, rows: Rows, rescore: bool) -> None:
        needs = self.needs
        verdict = np.minimum.reduce(np.where(rows.amounts < self._least, self._if_short, _FITS))
        if self._some_build_fails:
            np.minimum(verdict, self._by_build.take(rows.build), out=verdict)
        for constraint in CONSTRAINTS.of_pools:
            turn_down(verdict, constraint, constraint.filter_pools(needs, rows))
        self.verdict[pools] = verdict
        capped, fitting = len(self.power_units), (verdict == FITS).nonzero()[0]
        if rescore and len(fitting) < len(pools):
            self.cost[pools] = np.inf
        if not len(fitting) or not (rescore or capped):
            return
        if len(fitting) < len(pools):
            pools, rows = pools.take(fitting), rows.only(fitting)
        free, need = needs.usable(rows)
        if rescore:
            self.cost[pools] = self._packing.cost(needs.shape, rows, free, need)
        if capped:
            self.power_units[pools] = least_power_units(needs, rows, free, need)


class ShapeCaches:
    """The caches of the shapes that were used last. New hardware or a new policy empties it."""

    def __init__(self, index: ClusterIndex, packing: Packing) -> None:
        self.packing = packing
        self._index = index
        self._caches: OrderedDict[Shape, ShapeCache] = OrderedDict()
        self._made_for: object = None

    def __iter__(self) -> Iterator[Shape]:
        return iter(list(self._caches))

    def needs_of(self, shape: Shape) -> Needs:
        """Quickly, just after `of`."""
        return (self._caches.get(shape) or self.of(shape)).needs

    def of(self, shape: Shape) -> ShapeCache:
        index, caches = self._index, self._caches
        if (made_for := (index.arrays.hardware, index.policy.power)) != self._made_for:
            self._made_for = made_for
            caches.clear()
        if (cache := caches.get(shape)) is None:
            if len(caches) > min(_MOST_SHAPES, _CACHED_ROWS // (len(index.arrays.pools) + 1)):
                caches.popitem(last=False)
            cache = caches[shape] = ShapeCache(shape, index, self.packing)
        caches.move_to_end(shape)
        self.packing.refit(index.arrays.hardware)
        cache.refresh()
        return cache
