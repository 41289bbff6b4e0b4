"""Tentative allocations and evictions, laid over the index without changing it.

Placing, moving, adopting, reserving, preempting and every preview ask "what if?" through this one
class, so they cannot disagree. Nothing is booked until a handler commits a record.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.holdback import Holdback, less, shortfall
from wattshed_services.allocator.engine.index.plans import Draw
from wattshed_services.allocator.engine.index.pools import Room, Rows
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.nodes import Node, Pool
from wattshed_services.allocator.engine.model.quotas import Allowance
from wattshed_services.allocator.engine.model.records import Allocation, RejectionRecord


class Assignment(NamedTuple):
    """An allocation on its pool, and the power units that it would add."""

    allocation: Allocation
    pool: Pool
    power_units: int


class _Usage(NamedTuple):
    """A node as the transaction leaves it. It has `rooms` only for the pools that differ.

    Its allocations are the first `length` of a `stack` that it shares with the steps before it.
    With a copy for each step, 50,000 small shards on one node would take 10 GB.
    """

    stack: list[Allocation]
    length: int
    rooms: Mapping[Pool, Room]
    draw: Draw


class _Step(NamedTuple):
    node: Node
    before: _Usage | None
    power_units: int
    allowance: Allowance | None


class Transaction:
    """It begins without the room of the `holdbacks`.

    While it has an `allowance`, each allocation is taken from that too.
    """

    def __init__(self, index: ClusterIndex, holdbacks: Sequence[Holdback] = ()) -> None:
        self.index = index
        self.holdbacks = holdbacks
        self.allowance: Allowance | None = None
        self.touched: list[Node] = []
        """The node of every step and every rollback so far, for readers that keep up."""
        self.has_evicted = False
        self._steps: list[_Step] = []
        self._usage: dict[Node, _Usage] = {}
        self._drawn: dict[int, int] = {}
        """By cap: the power units that the steps add."""
        self._drawn_array: Ints | None = None
        for holdback in holdbacks:
            self._hold_back(holdback)

    def changes(self, node: Node) -> bool:
        return node in self._usage

    def room(self, pool: Pool) -> Pool | Room:
        """What is free of a pool. Do not change it."""
        usage = self._usage.get(pool.node)
        return usage.rooms.get(pool, pool) if usage else pool

    def allocations(self, node: Node) -> tuple[Allocation, ...]:
        usage = self._usage_of(node)
        return tuple(usage.stack[: usage.length])

    def awake(self, node: Node) -> Mapping[str, int]:
        return self.draw(node).awake

    def draw(self, node: Node) -> Draw:
        return (self._usage.get(node) or self.index.power.plans[node]).draw

    def drawn(self, cap: int) -> int:
        return self._drawn.get(cap, 0)

    @property
    def headroom(self) -> Ints:
        """By cap."""
        live = self.index.power.headroom
        if not self._drawn:
            return live
        if self._drawn_array is None:
            self._drawn_array = live * 0
            self._drawn_array[list(self._drawn)] = list(self._drawn.values())
        left: Ints = live - self._drawn_array
        return left

    def rows(self, pools: Ints) -> Rows:
        arrays = self.index.arrays
        rows = arrays.rows(pools)
        for row, number in enumerate(pools.tolist()) if self._usage else ():
            if usage := self._usage.get((pool := arrays.pools[number]).node):
                arrays.write(rows, row, pool, self.room(pool), usage.draw.awake)
        return rows

    def assign(self, allocation: Allocation, pool: Pool) -> Assignment:
        """What an allocation would add now. It checks nothing: the constraints do."""
        draw = self.draw(pool.node)
        after = self.index.power.plans[pool.node].after(draw, allocation)
        return Assignment(allocation, pool, after.units - draw.units)

    def allocate(self, assignment: Assignment) -> None:
        allocation, node = assignment.allocation, assignment.pool.node
        usage = self._usage_of(node)
        draw = self.index.power.plans[node].after(usage.draw, allocation)
        rooms = self._rooms(node, usage, allocation, -1)
        usage.stack[usage.length :] = [allocation]  # in place of any that were rolled back
        self._step(node, usage, _Usage(usage.stack, usage.length + 1, rooms, draw))
        if self.allowance:
            self.allowance = self.allowance.less(self.index.power.plans[node].use(allocation))

    def evict(self, node: Node, allocation: Allocation) -> None:
        """Give back what a shard holds, whether it is booked or tentative."""
        usage = self._usage_of(node)
        others = usage.stack[: usage.length]
        others.remove(allocation)
        draw = self.index.power.plans[node].count(others)
        rooms = self._rooms(node, usage, allocation, 1)
        self._step(node, usage, _Usage(others, len(others), rooms, draw))
        self.has_evicted = True

    def as_holdback(self, nodes: Iterable[Node], why: RejectionRecord) -> Holdback:
        """What to keep from others so that its steps stay possible. It allocates on `nodes`."""
        start = Transaction(self.index, self.holdbacks)
        rooms = {
            pool: shortfall(start.room(pool), room)
            for node in nodes
            for pool, room in self._usage[node].rooms.items()
        }
        added = ((cap, units - start.drawn(cap)) for cap, units in self._drawn.items())
        sleeping = {}
        for node, usage in self._usage.items() if self.index.power.caps else ():
            # Nobody can come to a board that has nothing free.
            open_now = (b for p in node.pools for b, n in zip(p.boards, p.free, strict=True) if n)
            if boards := set(open_now) & (start.awake(node).keys() - usage.draw.awake.keys()):
                sleeping[node] = boards
        return Holdback(rooms, {cap: units for cap, units in added if units > 0}, sleeping, why)

    def suppose(self, holdbacks: Sequence[Holdback]) -> None:
        """In place of those that it had. None of either may hold back more than watts."""
        for some, sign in ((self.holdbacks, -1), (holdbacks, 1)):
            for cap, units in (pair for one in some for pair in one.power_units.items()):
                self._drawn[cap] = self._drawn.get(cap, 0) + sign * units
        self.holdbacks, self._drawn_array = holdbacks, None

    def checkpoint(self) -> int:
        return len(self._steps)

    def rollback(self, checkpoint: int) -> None:
        while len(self._steps) > checkpoint:
            node, before, power_units, self.allowance = self._steps.pop()
            if before:
                self._usage[node] = before
            else:
                del self._usage[node]
            self._count(node, -power_units)

    def _hold_back(self, holdback: Holdback) -> None:
        for pool, kept in holdback.rooms.items():
            usage = self._usage_of(pool.node)
            rooms = {**usage.rooms, pool: less(self.room(pool), kept)}
            self._usage[pool.node] = usage._replace(rooms=rooms)
            self.touched.append(pool.node)
        for node, boards in holdback.sleeping.items():
            draw = (usage := self._usage_of(node)).draw
            awake = {board: units for board, units in draw.awake.items() if board not in boards}
            self._usage[node] = usage._replace(draw=Draw(draw.units, awake))
            self.touched.append(node)
        for cap, units in holdback.power_units.items():
            self._drawn[cap] = self._drawn.get(cap, 0) + units

    def _usage_of(self, node: Node) -> _Usage:
        if usage := self._usage.get(node):
            return usage
        booked = [booking.allocation for booking in node.bookings.values()]
        return _Usage(booked, len(booked), {}, self.index.power.plans[node].draw)

    @staticmethod
    def _rooms(node: Node, usage: _Usage, allocation: Allocation, sign: int) -> dict[Pool, Room]:
        rooms = dict(usage.rooms)
        home = node.pool_of(allocation)
        # A shard's cards lie in other pools than its cores only if its host was divided anew.
        for pool in {home, *(node.slots[card][0] for card, _ in allocation.cards)}:
            room, own = rooms.get(pool, pool), sign * (pool is home)
            rooms[pool] = Room(
                list(room.free),
                room.millicores + own * allocation.millicores,
                room.memory_bytes + own * allocation.memory_bytes,
            )
        for card, shares in allocation.cards:
            pool, slot = node.slots[card]
            rooms[pool].free[slot] += sign * shares
        return rooms

    def _step(self, node: Node, before: _Usage, after: _Usage) -> None:
        power_units = after.draw.units - before.draw.units
        self._steps.append(_Step(node, self._usage.get(node), power_units, self.allowance))
        self._usage[node] = after
        self._count(node, power_units)

    def _count(self, node: Node, power_units: int) -> None:
        self.touched.append(node)
        for cap, divisor in self.index.power.caps_over[node]:
            self._drawn[cap] = self._drawn.get(cap, 0) + power_units // divisor
            if self._drawn_array is not None:
                self._drawn_array[cap] = self._drawn[cap]
