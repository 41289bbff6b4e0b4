"""Every pool's cards, cores and memory as arrays: a row for each pool, a column for each card."""

from collections.abc import Hashable, Iterable, Sequence
from operator import eq
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.arrays import Ints, Mask
from wattshed_services.allocator.engine.demand import CardKind
from wattshed_services.allocator.engine.fleet import Node, Pool
from wattshed_services.allocator.engine.power.plans import NodePlan
from wattshed_services.hardware.integrated import is_integrated


class Grouping(NamedTuple):
    """[pool, card]: the card's group within its pool, one of `groups`."""

    of: Ints
    groups: int


class Amounts(NamedTuple):
    """What a pool has free, or a shard needs of it. `shares` and `on_one_card` are whole quanta."""

    millicores: int = 0
    memory_bytes: int = 0
    empty_cards: int = 0
    shares: int = 0
    on_one_card: int = 0
    nothing: int = 0


class Grid:
    """`kind` indexes `kinds`, from 1. `amounts` has the columns of `Amounts`.

    `wake` is the ticks that touching a card would add, kept only in a `capped` hall. `changed_at`
    tells which pools have changed since some value of `clock`.
    """

    def __init__(self, nodes: list[Node], plans: list[NodePlan], capped: bool) -> None:
        self.pools = [pool for node in nodes for pool in node.pools]
        self._plans = plans
        self._capped = capped
        self._width = max([1, *(len(pool.cards) for pool in self.pools)])
        for index, pool in enumerate(self.pools):
            pool.index = index
        self.node: Ints = np.array([pool.node.index for pool in self.pools], np.int64)
        self.first_pool: Ints = np.array([node.pools[0].index for node in nodes], np.int64)
        self.one_pool_each = len(self.pools) == len(nodes)
        self.quantum: Ints = np.array([pool.node.quantum for pool in self.pools], np.int64)

        self.kinds: list[CardKind] = list({k: None for pool in self.pools for k in pool.kinds})
        number = {kind: i for i, kind in enumerate(self.kinds, 1)}
        self.kind = self._table([number[kind] for kind in pool.kinds] for pool in self.pools)
        self.vendors = self._grouping([k.vendor for k in pool.kinds] for pool in self.pools)
        self.models = self._grouping(
            [(k.vendor, k.model) for k in pool.kinds] for pool in self.pools
        )
        self.numa_nodes = self._grouping([c.numa for c in pool.cards] for pool in self.pools)

        self.integrated = {k for k in self.kinds if is_integrated(k.model, k.memory_bytes)}
        divided = [any(c.parent and not c.mig for c in pool.cards) for pool in self.pools]
        self.shares_boards: Mask | None = np.array(divided) if any(divided) else None
        """By pool, if any has them: whether cards are partitions or dies, which wake as one."""

        self.one_kind_each = all(len(set(pool.kinds)) <= 1 for pool in self.pools)
        self.capacity = self._table(pool.capacity for pool in self.pools)
        self.free = self._table(self._free(pool) for pool in self.pools)
        self.wake = self._table(self._wake(pool) for pool in self.pools)
        amounts = [_amounts(pool, self._free(pool)) for pool in self.pools]
        self.amounts: Ints = np.array(amounts, np.int64).reshape(-1, len(Amounts._fields))
        self.millicores, self.memory_bytes, self.empty_cards = self.amounts.T[:3]
        self.clock = 0
        self.changed_at: Ints = np.zeros(len(self.pools), np.int64)

    def update(self, node: Node) -> None:
        self.clock += 1
        for pool in node.pools:
            row, free = pool.index, self._free(pool)
            self.free[row, : len(free)] = free
            self.amounts[row] = _amounts(pool, free)
            if self._capped:
                self.wake[row, : len(free)] = self._wake(pool)
            self.changed_at[row] = self.clock

    def by_pool(self, by_node: Ints) -> Ints:
        return by_node if self.one_pool_each else by_node[self.node]

    @staticmethod
    def _free(pool: Pool) -> list[int]:
        return pool.free if min(pool.free, default=0) >= 0 else [max(free, 0) for free in pool.free]

    def _wake(self, pool: Pool) -> list[int]:
        plan = self._plans[pool.node.index]
        return [0 if b in plan.awake else plan.board_ticks[b] for b in pool.boards]

    def _table(self, rows: Iterable[list[int]]) -> Ints:
        padded = [row + [0] * (self._width - len(row)) for row in rows]
        return np.array(padded, np.int64).reshape(-1, self._width)

    def _grouping(self, rows: Iterable[Sequence[Hashable]]) -> Grouping:
        of = self._table(list(map(list(dict.fromkeys(row)).index, row)) for row in rows)
        return Grouping(of, int(of.max(initial=0)) + 1)


def _amounts(pool: Pool, free: list[int]) -> tuple[int, ...]:
    quantum = pool.node.quantum
    quanta = [shares // quantum for shares in free]
    return (
        max(pool.millicores, 0),
        max(pool.memory_bytes, 0),
        sum(map(eq, free, pool.capacity)) - pool.capacity.count(0),
        sum(quanta) * quantum,
        max(quanta, default=0) * quantum,
        0,
    )
