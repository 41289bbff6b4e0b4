"""What every pool has free, as arrays."""

from collections.abc import Container, Iterable, Mapping, Sequence
from operator import eq
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.index.hardware import Build, Hardware
from wattshed_services.allocator.engine.index.plans import NodePlan
from wattshed_services.allocator.engine.model.arrays import Ints, regather
from wattshed_services.allocator.engine.model.nodes import Node, Pool

MILLICORES, MEMORY_BYTES, EMPTY_CARDS, SHARES, ON_ONE_CARD = AMOUNTS = range(5)
"""The rows of `amounts`. `SHARES` and `ON_ONE_CARD` count only whole quanta."""


class Room(NamedTuple):
    """What is free of a pool: shares by slot, millicores and bytes. Any may be negative."""

    free: list[int]
    millicores: int
    memory_bytes: int


class Rows(NamedTuple):
    """Copies of some pools' rows of `PoolArrays`."""

    build: Ints
    amounts: Ints
    free: Ints
    wake: Ints

    def only(self, positions: Ints) -> "Rows":
        free, wake = self.free.take(positions, 0), self.wake.take(positions, 0)
        return Rows(self.build.take(positions), self.amounts.take(positions, 1), free, wake)


class PoolArrays:
    """`amounts` is [amount, pool]. `free` and `wake` are [pool, slot].

    `wake` is the power units that touching a card would add; without a cap it has no columns.
    `changed_at` tells which pools have changed since some value of `clock`. Pools are in the
    order of their nodes' names, which is how ties are broken.
    """

    def __init__(self, plans: Mapping[Node, NodePlan]) -> None:
        self._plans = plans
        self.pools: list[Pool] = []
        self.node: Ints = np.zeros(0, np.int64)
        self.first_pool: Ints = np.zeros(0, np.int64)
        self.one_pool_each = True
        self.hardware = Hardware([], np.zeros(0, np.int64))
        self.build: Ints = np.zeros(0, np.int64)
        self.amounts: Ints = np.zeros((len(AMOUNTS), 0), np.int64)
        self.free: Ints = np.zeros((0, 1), np.int64)
        self.wake: Ints = np.zeros((0, 0), np.int64)
        self.clock = 0
        self.changed_at: Ints = np.zeros(0, np.int64)
        self._builds: dict[Pool, Build] = {}
        self._distinct: dict[Build, Build] = {}
        self._states: dict[bytes, int] = {}
        self._state: Ints = np.zeros(0, np.int64)
        self._states_at = -1

    def by_pool(self, by_node: Ints) -> Ints:
        return by_node if self.one_pool_each else by_node[self.node]

    def rows(self, pools: Ints) -> Rows:
        free, wake = self.free.take(pools, 0), self.wake.take(pools, 0)
        return Rows(self.build.take(pools), self.amounts.take(pools, 1), free, wake)

    def update(self, node: Node) -> None:
        self.clock += 1
        awake = self._plans[node].draw.awake
        for pool in node.pools:
            self.write(self, pool.index, pool, pool, awake)
            self.changed_at[pool.index] = self.clock

    def write(
        self,
        into: "PoolArrays | Rows",
        row: int,
        pool: Pool,
        room: Pool | Room,
        awake: Container[str],
    ) -> None:
        """Describe a pool that has this `room`, and whose node has these boards `awake`."""
        free, quantum = room.free, pool.node.quantum
        if free and min(free) < 0:
            free = [max(shares, 0) for shares in free]
        whole_quanta = [shares - shares % quantum for shares in free]
        into.amounts[:, row] = (
            max(room.millicores, 0),
            max(room.memory_bytes, 0),
            sum(map(eq, free, pool.capacity)) - pool.capacity.count(0),
            sum(whole_quanta),
            max(whole_quanta, default=0),
        )
        into.free[row, : len(free)] = free
        if self.wake.shape[1]:
            units = self._plans[pool.node].board_units
            into.wake[row, : len(free)] = [0 if b in awake else units[b] for b in pool.boards]

    def restock(
        self, nodes: Sequence[Node], changed: Iterable[Node], reordered: bool, capped: bool
    ) -> None:
        """After a change to some nodes' inventories, or to which nodes there are."""
        changed, rebuilt = list(changed), False
        for node in changed:
            for pool in node.pools:
                build = Build.of(pool, self._plans[node])
                if self._builds.get(pool) != build:
                    self._builds[pool], rebuilt = self._distinct.setdefault(build, build), True
        if rebuilt or reordered or capped != bool(self.wake.shape[1]):
            self._lay_out(nodes, changed, capped)
        for node in changed:
            self.update(node)

    def twins(self) -> tuple[Ints, Ints]:
        """One pool for each distinct row, and by pool the position of its like among those.

        Most pools of a hall are empty, or full in the same way, so there are far fewer.
        """
        if len(self._states) > 2 * len(self.pools):
            self._states, self._states_at = {}, -1
        changed = (self.changed_at > self._states_at).nonzero()[0]
        build, amounts, free, wake = self.rows(changed)
        table = np.ascontiguousarray(np.column_stack([build, amounts.T, free, wake]))
        keys = table.view(f"V{table.shape[1] * table.itemsize}").ravel().tolist()
        self._state[changed] = [self._states.setdefault(key, len(self._states)) for key in keys]
        self._states_at = self.clock
        example = np.full(len(self._states), -1)
        example[self._state] = np.arange(len(self.pools))
        present = example >= 0
        return example[present], (present.cumsum() - 1).take(self._state)

    def _lay_out(self, nodes: Sequence[Node], changed: list[Node], capped: bool) -> None:
        """Rows are moved, not worked out again. Those of `changed` nodes are left blank."""
        for pool in (pool for node in changed for pool in node.pools):
            pool.index = -1
        self.pools = pools = [pool for node in nodes for pool in node.pools]
        source = np.array([pool.index for pool in pools], np.int64)
        for index, pool in enumerate(pools):
            pool.index = index
        counts = np.array([len(node.pools) for node in nodes], np.int64)
        self.node, self.first_pool = np.arange(len(nodes)).repeat(counts), counts.cumsum() - counts
        self.one_pool_each = len(pools) == len(nodes)

        self._builds = {pool: self._builds[pool] for pool in pools}
        distinct = {id(build): build for build in self._builds.values()}
        number = {key: i for i, key in enumerate(distinct)}
        self._distinct = {build: build for build in distinct.values()}
        self.build = np.array([number[id(build)] for build in self._builds.values()], np.int64)
        self.hardware = Hardware(list(distinct.values()), np.bincount(self.build))

        self.amounts = regather(self.amounts, source, 1)
        self.free = _widened(regather(self.free, source), self.hardware.width)
        self.wake = _widened(regather(self.wake, source), self.hardware.width if capped else 0)
        self.changed_at = np.full(len(pools), self.clock, np.int64)
        self._states, self._states_at, self._state = {}, -1, np.zeros(len(pools), np.int64)


def _widened(table: Ints, width: int) -> Ints:
    return np.pad(table[:, :width], ((0, 0), (0, max(width - table.shape[1], 0))))
