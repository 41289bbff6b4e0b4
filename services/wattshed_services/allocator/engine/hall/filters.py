"""For one shape of shard, which pools have room, at what cost, and why the others do not.

These vector tests only shortlist and explain; `fitting` makes the exact grant. A table is kept
for each shape in use, and only the pools that changed since its last use are looked at again.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from wattshed_services.allocator.engine import reasons
from wattshed_services.allocator.engine.arrays import Floats, Ints, Mask
from wattshed_services.allocator.engine.demand import CardKind, Family, Shape
from wattshed_services.allocator.engine.hall.grid import Amounts, Grid, Grouping
from wattshed_services.allocator.engine.packing import Packing
from wattshed_services.allocator.engine.power.policy import Policy

_OUT_OF_REACH = 1 << 40
_SHORT_OF = np.array(
    Amounts(
        reasons.CPU, reasons.MEMORY, reasons.GPU, reasons.GPU, reasons.FRAGMENTED, reasons.FITS
    ),
    np.int8,
)


class Table:
    """By pool: its `verdict`, its packing `cost`, and no more `ticks` than a shard would add.

    `ticks` is kept only for a `capped` hall. `near`, above 0, ranks pools that miss alike.
    `needs` is by acceptable kind of card: what the shard takes of one, were it to take just one.
    """

    def __init__(self, shape: Shape, grid: Grid, policy: Policy, capped: bool) -> None:
        self.shape = shape
        self._grid = grid
        self.needs = {kind: shape.need_of(kind) for kind in grid.kinds if shape.accepts(kind)}
        self.families: list[Family] = sorted({shape.family_of(kind) for kind in self.needs})
        declared = shape.declared_ticks
        self.fixed_ticks = policy.core_ticks(shape.millicores) if declared is None else declared
        self.wakes_cards = shape.wants_cards and declared is None
        self._counts_wakes = capped and self.wakes_cards

        accepted = np.array([False, *(kind in self.needs for kind in grid.kinds)])[grid.kind]
        self.largest: Ints = (grid.capacity * accepted).max(axis=1)
        """By pool: the capacity of its largest eligible card, which the guard compares with."""
        self._need = np.array([_OUT_OF_REACH, *map(self._need_of, grid.kinds)], np.int64)
        self._takes_all = len(self.needs) == len(grid.kinds) and shape.family is None
        self._splits = bool(((self.largest > 0) & (self.largest < shape.shares)).any())
        self._at_best = self._ruled_out(accepted)
        self._wanted, self._plain = self._thresholds()

        pools = len(grid.pools)
        self.verdict: Ints = np.zeros(pools, np.int8)
        self.cost: Floats = np.zeros(pools, np.float32)
        self.near: Floats = np.zeros(pools, np.float32)
        self.ticks: Ints = np.full(pools if capped else 0, self.fixed_ticks, np.int64)
        self._seen = -1
        self._fitted = -1

    def refresh(self, packing: Packing) -> None:
        grid = self._grid
        if self._fitted != packing.fits:
            self._fitted, self._seen = packing.fits, -1
        if self._seen == grid.clock:
            return
        rows = (grid.changed_at > self._seen).nonzero()[0]
        self._seen = grid.clock
        rows = rows[self._judge(rows) == reasons.FITS]
        if len(rows):
            free, need = self.usable(rows)
            self.cost[rows] = packing.cost(self.shape, grid, rows, free, need)
            if self._counts_wakes:
                self.ticks[rows] = self.fixed_ticks + self._least_wake(rows, free, need)

    def usable(self, rows: Ints) -> tuple[Ints, Ints]:
        """[pool, card]: the free shares that this shape could take, and what it needs of one."""
        free = self._grid.free.take(rows, axis=0)
        need = self._need.take(self._grid.kind.take(rows, axis=0))
        if self.shape.whole:
            free *= free == need
        elif not self._takes_all:
            free *= need < _OUT_OF_REACH
        return free, need

    def _need_of(self, kind: CardKind) -> int:
        shape = self.shape
        in_family = shape.family in (None, shape.family_of(kind))
        return (in_family and self.needs.get(kind)) or _OUT_OF_REACH

    def _ruled_out(self, accepted: Mask) -> Ints:
        """By pool: the verdict that no amount of free room would better."""
        shape = self.shape
        verdict = np.full(len(accepted), reasons.FITS, np.int8)
        if shape.family:
            verdict[(self._need[self._grid.kind] == _OUT_OF_REACH).all(axis=1)] = reasons.GPU
        off_quantum = (shape.too_fine or shape.shares) % self._grid.quantum > 0
        verdict[off_quantum & (self.largest > 0)] = reasons.QUANTUM
        if shape.is_particular and shape.wants_cards:
            verdict[~accepted.any(axis=1)] = reasons.GPU_MODEL
        return verdict

    def _thresholds(self) -> tuple[Ints, bool]:
        """The `Amounts` that a pool needs, and whether those alone decide, as they mostly do.

        They do where a pool's cards are alike and the shard takes whole ones, or part of one.
        """
        shape, grid = self.shape, self._grid
        wanted = Amounts(shape.millicores, shape.memory_bytes, nothing=1)
        plain = not shape.wants_cards or (
            grid.one_kind_each
            and bool(shape.whole or shape.shares)
            and (self._takes_all or shape.is_particular or shape.family is not None)
            and not (self._splits or (shape.one_numa_node and grid.numa_nodes.groups > 1))
        )
        if plain:
            on_one_card = 0 if shape.allow_fragments else shape.shares
            wanted = wanted._replace(
                empty_cards=shape.whole, shares=shape.shares, on_one_card=on_one_card
            )
        return np.array(wanted, np.int64), plain

    def _judge(self, rows: Ints) -> Ints:
        amounts = self._grid.amounts.take(rows, axis=0)
        # No pool has enough of `nothing`, so one that fits is short of that first.
        short_of = (amounts < self._wanted).argmax(axis=1)
        verdict: Ints = _SHORT_OF.take(short_of)
        near = amounts[np.arange(len(rows)), short_of]
        if not self._plain:
            roomy = verdict == reasons.FITS
            verdict[roomy], near[roomy] = self._judge_cards(rows[roomy])
        np.minimum(verdict, self._at_best.take(rows), out=verdict)
        self.verdict[rows], self.near[rows] = verdict, near + 1
        return verdict

    def _judge_cards(self, rows: Ints) -> tuple[Ints, Ints]:
        grid, shape = self._grid, self.shape
        free, need = self.usable(rows)
        if shape.shares:
            free -= free % grid.quantum[rows, None]
        families = list(_apart(free, grid.vendors if shape.mix_models else grid.models, rows))
        verdict = self._best_of(families, rows, need)
        if shape.one_numa_node and grid.numa_nodes.groups > 1:
            nodes = [part for one in families for part in _apart(one, grid.numa_nodes, rows)]
            spans = self._best_of(nodes, rows, need) != reasons.FITS
            verdict[spans & (verdict == reasons.FITS)] = reasons.AFFINITY
        near = np.where(verdict == reasons.FRAGMENTED, free.max(axis=1), free.sum(axis=1))
        return verdict, near

    def _best_of(self, choices: list[Ints], rows: Ints, need: Ints) -> Ints:
        return reduce(np.maximum, (self._enough(free, rows, need) for free in choices))

    def _enough(self, free: Ints, rows: Ints, need: Ints) -> Ints:
        shape = self.shape
        if shape.whole:
            return np.where((free > 0).sum(axis=1) >= shape.whole, reasons.FITS, reasons.GPU)
        adds_up = free.sum(axis=1) >= need.min(axis=1)
        fits = (free >= need).any(axis=1)
        if shape.shares and shape.allow_fragments:
            fits = adds_up
        elif shape.shares and (several := self.largest[rows] < shape.shares).any():
            quantum = self._grid.quantum[rows, None]
            fits |= several & _splits_evenly(free // quantum, shape.shares // quantum)
        verdict: Ints = np.where(adds_up, reasons.FRAGMENTED, reasons.GPU)
        verdict[fits] = reasons.FITS
        return verdict

    def _least_wake(self, rows: Ints, free: Ints, need: Ints) -> Ints:
        shape, wake = self.shape, self._grid.wake.take(rows, axis=0)
        may_split = self._splits or (shape.shares and shape.allow_fragments)
        wake[free == 0 if may_split else free < need] = _OUT_OF_REACH << 10
        wake.sort()
        if (shared := self._grid.shares_boards) is not None:
            # One board may serve the whole shard, so only the cheapest is sure to wake.
            wake[shared[rows], 1:] = 0
        if may_split:
            cards = -(-shape.shares // free.max(axis=1))
            return np.asarray(wake.cumsum(axis=1)[np.arange(len(rows)), cards - 1])
        # Slices may all be cut from one card, which wakes once.
        return wake[:, 0] if shape.whole <= 1 or shape.mig else wake[:, : shape.whole].sum(axis=1)


def _apart(free: Ints, grouping: Grouping, rows: Ints) -> Iterator[Ints]:
    if grouping.groups == 1:
        return iter([free])
    return (free * (grouping.of[rows] == group) for group in range(grouping.groups))


def _splits_evenly(quanta: Ints, asked: Ints) -> Mask:
    """Whether some n of the cards hold parts of `asked` that differ by at most one quantum."""
    most_first = np.sort(quanta)[:, ::-1]
    part, extra = np.divmod(asked, np.arange(1, quanta.shape[1] + 1))
    last_larger = np.take_along_axis(most_first, np.maximum(extra - 1, 0), axis=1)
    holds = (part > 0) & (most_first >= part) & ((extra == 0) | (last_larger > part))
    return np.asarray(holds.any(axis=1))
