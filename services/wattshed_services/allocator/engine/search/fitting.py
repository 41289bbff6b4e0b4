"""The exact check of one pool: the ways that a shard can sit on its cards."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice

from wattshed.messages import Workload
from wattshed_services.allocator.engine import reasons
from wattshed_services.allocator.engine.fleet import Pool
from wattshed_services.allocator.engine.hall.current import Hall
from wattshed_services.allocator.engine.hall.filters import Table
from wattshed_services.allocator.engine.search import affinity
from wattshed_services.allocator.engine.search.scratch import Pick, Scratch
from wattshed_services.allocator.engine.search.shares import Fraction, Parts, Seat

_MOST_COMBINATIONS = 64


class Fitting:
    """A shard against one pool, as the scratch leaves it. Caps are not looked at here."""

    def __init__(
        self, hall: Hall, scratch: Scratch, table: Table, spec: Workload, pool: Pool
    ) -> None:
        self._hall = hall
        self._table = table
        self._shape = shape = table.shape
        self._spec = spec
        self._pool = pool
        self.room = scratch.room(pool)
        self._fraction = Fraction(
            shape.shares // pool.node.quantum, pool.node.quantum, spec.strategy == "fill"
        )
        self.largest = 0
        self.seats = self._seats(scratch) if shape.wants_cards else []

    def picks(self, *, thrifty: bool = False, every: bool = False) -> Iterator[Pick]:
        """The distinct ways, best first: by affinity and packing, or if `thrifty` by watts.

        Those two kinds decide whether one shard fits. `every` adds the rest, which matter only
        for what they leave to later replicas.
        """
        if self._shortage() is not None:
            return
        if not self._shape.wants_cards:
            yield self._pick(())
            return
        ways = [self._preferred, self._cheapest][:: -1 if thrifty else 1]
        if every:
            ways.append(self._combinations)
        choices = self._choices(self._shape.one_numa_node)
        found = (parts for way in ways for seats, count in choices for parts in way(seats, count))
        seen: set[object] = set()
        for parts in found:
            if not seen or self._likeness(parts) not in seen:
                yield self._pick(parts)
                seen.add(self._likeness(parts))

    def verdict(self) -> int:
        """As `filters` would judge a pool that once had room and now has tentative shards."""
        if (shortage := self._shortage()) is not None:
            return shortage
        if not self._shape.wants_cards or self._choices(self._shape.one_numa_node):
            return reasons.FITS
        if self._choices(one_numa_node=False):
            return reasons.AFFINITY
        adds_up = not self._shape.whole and any(
            sum(map(self._usable, seats)) >= min(seat.need for seat in seats)
            for seats in self.families()
        )
        return reasons.FRAGMENTED if adds_up else reasons.GPU

    def families(self) -> list[list[Seat]]:
        kinds = self._pool.kinds
        if self._hall.grid.models.groups == 1:
            return [self.seats] if self.seats else []
        return affinity.groups(self.seats, lambda seat: self._shape.family_of(kinds[seat.slot]))

    def _shortage(self) -> int | None:
        if self.room.millicores < self._shape.millicores > 0:
            return reasons.CPU
        if self.room.memory_bytes < self._shape.memory_bytes > 0:
            return reasons.MEMORY
        return reasons.QUANTUM if self._shape.shares % self._pool.node.quantum else None

    def _seats(self, scratch: Scratch) -> list[Seat]:
        """The cards that could take some of the shard, in packing's order.

        Busy cards come after the others, and integrated graphics after those.
        """
        pool, shape, table = self._pool, self._shape, self._table
        awake = scratch.awake(pool.node)
        board_ticks = self._hall.power.plans[pool.node.index].board_ticks
        card_cost, tick_price = self._hall.packing.card_cost, self._hall.thrift.price(pool.node)
        integrated = self._hall.grid.integrated
        ranked = []
        for slot, free in enumerate(self.room.free):
            kind, capacity = pool.kinds[slot], pool.capacity[slot]
            if (need := table.needs.get(kind)) is None:
                continue
            if capacity > self.largest:
                self.largest = capacity
            if free < (need if shape.whole else 1):
                continue
            if shape.family and shape.family != shape.family_of(kind):
                continue
            card, board = pool.cards[slot], pool.boards[slot]
            wake = board_ticks[board] if table.wakes_cards and board not in awake else 0
            # An empty card that is busy runs something that nobody told us of.
            busy = card.busy and free == capacity
            shunned = 2 if integrated and kind in integrated else int(busy)
            seat = Seat(slot, free, need, card.numa, pool.islands[slot], board, wake, shunned > 0)
            ranked.append((shunned, card_cost(kind, free, need) + tick_price * wake, wake, seat))
        ranked.sort()
        return [seat for *_, seat in ranked]

    def _usable(self, seat: Seat) -> int:
        return seat.free - seat.free % self._fraction.quantum if self._shape.shares else seat.free

    def _choices(self, one_numa_node: bool) -> list[tuple[list[Seat], int]]:
        """Sets of cards that may be mixed and have room, each with how many the shard takes.

        The fewest cards come first, and last a count of 0: fragments, which the guard refuses.
        """
        sets = self.families()
        if one_numa_node:
            sets = [g for seats in sets for g in affinity.groups(seats, lambda seat: seat.numa)]
        counted = ((seats, self._count(seats)) for seats in sets)
        choices = [(seats, count) for seats, count in counted if count is not None]
        return sorted(choices, key=lambda choice: (not choice[1], choice[1]))

    def _count(self, seats: list[Seat]) -> int | None:
        shape = self._shape
        if not shape.shares:
            return (shape.whole or 1) if self._take(seats, shape.whole or 1) else None
        count = self._fraction.fewest_cards(seats, self.largest)
        if count is None and shape.allow_fragments and self._fraction.gather(seats):
            return 0
        return count

    def _take(self, seats: Sequence[Seat], count: int) -> Parts | None:
        """The shard on the first `count` of these seats that can hold it."""
        if self._shape.shares:
            fraction = self._fraction
            chosen = fraction.choose(seats, count) if count else fraction.gather(seats)
            return fraction.split(chosen) if chosen else None
        parts = [(seat.slot, seat.need) for seat in seats if seat.need <= seat.free][:count]
        return tuple(sorted(parts)) if len(parts) == count else None

    def _preferred(self, seats: list[Seat], count: int) -> Iterator[Parts]:
        orders: Iterable[Sequence[Seat]] = [seats]
        if count == 0:
            orders = [sorted(seats, key=lambda seat: -seat.free)]
        elif count > 1:
            interleaved = self._spec.affinity == "interleaved"
            unclaimed = [seat for seat in seats if not seat.shunned]
            sets = [unclaimed, seats] if len(unclaimed) < len(seats) else [seats]
            orders = (order for s in sets for order in affinity.preferences(s, interleaved))
        return islice(filter(None, (self._take(order, count) for order in orders)), 1)

    def _cheapest(self, seats: list[Seat], count: int) -> Iterator[Parts]:
        on_board = Counter(seat.board for seat in seats)
        # Of cards that draw alike, the roomiest leaves the most for later shards at no cost.
        order = sorted(
            seats,
            key=lambda s: (s.wake / min(on_board[s.board], count or 1), -s.free, s.board),
        )
        counts = (
            (count, 0) if count and self._shape.shares and self._shape.allow_fragments else (count,)
        )
        return filter(None, (self._take(order, n) for n in counts))

    def _combinations(self, seats: list[Seat], count: int) -> Iterator[Parts]:
        alike = affinity.groups(seats, self._kind_of)
        sizes = [count] if count else range(2, len(seats) + 1)
        subsets = chain.from_iterable(_distinct_subsets(alike, size) for size in sizes)
        return filter(None, (self._take(s, count) for s in islice(subsets, _MOST_COMBINATIONS)))

    def _kind_of(self, seat: Seat) -> Hashable:
        """Equal for cards that could be swapped with no effect on any later shard."""
        numa = seat.numa if self._shape.one_numa_node else None
        board = seat.board if self._shape.mig or self._pool.cards[seat.slot].parent else None
        return self._pool.kinds[seat.slot], seat.free, seat.wake, numa, board

    def _likeness(self, parts: Parts) -> Hashable:
        seats = {seat.slot: seat for seat in self.seats}
        return frozenset(Counter((self._kind_of(seats[s]), shares) for s, shares in parts).items())

    def _pick(self, parts: Parts) -> Pick:
        slots = {slot for slot, _ in parts}
        woken = {seat.board: seat.wake for seat in self.seats if seat.wake and seat.slot in slots}
        ticks = self._table.fixed_ticks + sum(woken.values())
        return Pick(self._pool, self._shape, parts, ticks, frozenset(woken))


def _distinct_subsets(alike: list[list[Seat]], size: int) -> Iterator[list[Seat]]:
    """Each way to take `size` seats, where it matters only how many come from each group."""
    if not size:
        yield []
    elif size <= sum(map(len, alike)):
        first, *rest = alike
        for taken in range(min(size, len(first)), -1, -1):
            yield from (first[:taken] + more for more in _distinct_subsets(rest, size - taken))
