"""Chooses cards: the ways that one shard can sit on one pool."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice

from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.nodes import Pool
from wattshed_services.allocator.engine.model.records import Allocation, Resources
from wattshed_services.allocator.engine.model.shapes import CardKind
from wattshed_services.allocator.engine.model.shares import CardCandidate, Fraction, Parts
from wattshed_services.allocator.engine.scheduler import affinity
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.power_score import PowerScore

_MOST_COMBINATIONS = 64

Cards = list[CardCandidate]


class Fitting:
    """A shard against a pool that the filters let through, as the transaction leaves it."""

    def __init__(
        self,
        transaction: Transaction,
        packing: Packing,
        needs: Needs,
        asked: Resources,
        pool: Pool,
    ) -> None:
        self._transaction = transaction
        self._needs = needs
        self._shape = shape = needs.shape
        self._asked = asked
        self._pool = pool
        quantum = pool.node.quantum
        self._fraction = Fraction(shape.shares // quantum, quantum, asked.strategy == "fill")
        self._cards = self._candidates(packing) if shape.wants_cards else []

    def ways(
        self, rank: int, *, thrifty: bool = False, every: bool = False
    ) -> Iterator[Assignment]:
        """The distinct ways, best first: by affinity and packing, or if `thrifty` by watts.

        Those two kinds decide whether one shard fits. `every` adds the rest, which matter only
        for what they leave to later shards.
        """
        if not self._shape.wants_cards:
            yield self._assign(rank, ())
            return
        orders = [self._cheapest, self._preferred] if thrifty else [self._preferred, self._cheapest]
        if every:
            orders.append(self._combinations)
        choices = self._choices()
        seen: set[object] = set()
        for order in orders:
            for cards, count in choices:
                for parts in order(cards, count):
                    if not seen or self._likeness(parts) not in seen:
                        yield self._assign(rank, parts)
                        seen.add(self._likeness(parts))

    def _candidates(self, packing: Packing) -> Cards:
        """The cards that could take some of the shard, in packing's order.

        Busy cards come after the others, and integrated graphics after those.
        """
        pool, needs, transaction = self._pool, self._needs, self._transaction
        power, integrated = transaction.index.power, needs.hardware.integrated
        awake, plan, asked = transaction.awake(pool.node), power.plans[pool.node], self._asked
        wakes = plan.power.wakes_boards(asked.declared_milliwatts)
        price = PowerScore(power, packing.weights.watts).price(pool.node) if power.caps else 0
        ranked, last, cost, need = [], None, 0.0, 0
        for slot, free in enumerate(transaction.room(pool).free):
            if free < 1:
                continue
            kind = pool.kinds[slot]
            if (kind, free) != last:  # most cards are like the one before
                last, need = (kind, free), self._need_of(kind, free)
                cost = packing.card_cost(kind, free, need) if need else 0
            if not need:
                continue
            card, board = pool.cards[slot], pool.boards[slot]
            counts = plan.awake_units(board, asked.min_gpu_milliwatts) if wakes else 0
            wake = max(counts - awake.get(board, 0), 0)
            # An empty card that is busy runs something that nobody told us of.
            busy = card.busy and free == pool.capacity[slot]
            shunned = 2 if integrated and kind in integrated else int(busy)
            island = pool.islands[slot]
            candidate = CardCandidate(slot, free, need, card.numa, island, board, wake, shunned > 0)
            ranked.append((shunned, cost + price * wake, wake, slot, candidate))
        ranked.sort()
        return [entry[-1] for entry in ranked]

    def _need_of(self, kind: CardKind, free: int) -> int:
        """What the shard would take of such a card, or 0 if it cannot use it."""
        shape, need = self._shape, self._needs.of_kind.get(kind, 0)
        if (shape.whole and free < need) or shape.family not in (None, shape.family_of(kind)):
            return 0
        return need

    def _choices(self) -> list[tuple[Cards, int]]:
        """Sets of cards that may be mixed and have room, each with how many the shard takes.

        The fewest cards come first, and last a count of 0: fragments, where those are allowed.
        """
        shape, kinds, sets = self._shape, self._pool.kinds, [self._cards]
        if self._needs.hardware.models.groups > 1:
            sets = affinity.groups(self._cards, lambda card: shape.family_of(kinds[card.slot]))
        if shape.one_numa_node:
            sets = [g for cards in sets for g in affinity.groups(cards, lambda card: card.numa)]
        choices = [(cards, count) for cards in sets if (count := self._count(cards)) is not None]
        if len(choices) > 1:
            choices.sort(key=lambda choice: (not choice[1], choice[1]))
        return choices

    def _count(self, cards: Cards) -> int | None:
        shape = self._shape
        if not shape.shares:
            return (shape.whole or 1) if self._take(cards, shape.whole or 1) else None
        build = self._transaction.index.arrays.build.item(self._pool.index)
        count = self._fraction.fewest_cards(cards, self._needs.largest.item(build))
        if count is None and shape.allow_fragments and self._fraction.gather(cards):
            return 0
        return count

    def _take(self, cards: Sequence[CardCandidate], count: int) -> Parts | None:
        """The shard on the first `count` of these cards that can hold it."""
        if self._shape.shares:
            fraction = self._fraction
            chosen = fraction.choose(cards, count) if count else fraction.gather(cards)
            return fraction.split(chosen) if chosen else None
        parts = [(card.slot, card.need) for card in cards if card.need <= card.free][:count]
        return tuple(sorted(parts)) if len(parts) == count else None

    def _preferred(self, cards: Cards, count: int) -> Iterable[Parts]:
        orders: Iterable[Sequence[CardCandidate]] = [cards]
        if count == 0:
            orders = [sorted(cards, key=lambda card: -card.free)]
        elif count > 1:
            interleaved = self._asked.affinity == "interleaved"
            unclaimed = [card for card in cards if not card.shunned]
            sets = [unclaimed, cards] if len(unclaimed) < len(cards) else [cards]
            orders = (order for s in sets for order in affinity.preferences(s, interleaved))
        for order in orders:
            if parts := self._take(order, count):
                return [parts]
        return []

    def _cheapest(self, cards: Cards, count: int) -> Iterable[Parts]:
        on_board = Counter(card.board for card in cards)
        # Of cards that draw alike, the roomiest leaves the most for later shards at no cost.
        order = sorted(
            cards, key=lambda c: (c.wake / min(on_board[c.board], count or 1), -c.free, c.board)
        )
        shape = self._shape
        counts = (count, 0) if count and shape.shares and shape.allow_fragments else (count,)
        return filter(None, (self._take(order, n) for n in counts))

    def _combinations(self, cards: Cards, count: int) -> Iterable[Parts]:
        alike = affinity.groups(cards, self._kind_of)
        sizes = [count] if count else range(2, len(cards) + 1)
        subsets = chain.from_iterable(_distinct_subsets(alike, size) for size in sizes)
        return filter(None, (self._take(s, count) for s in islice(subsets, _MOST_COMBINATIONS)))

    def _kind_of(self, card: CardCandidate) -> Hashable:
        """Equal for cards that could be swapped with no effect on any later shard."""
        numa = card.numa if self._shape.one_numa_node else None
        board = card.board if self._shape.mig or self._pool.cards[card.slot].parent else None
        limit = self._transaction.index.power.plans[self._pool.node].board_units[card.board]
        return self._pool.kinds[card.slot], card.free, card.wake, numa, board, limit

    def _likeness(self, parts: Parts) -> Hashable:
        cards = {card.slot: card for card in self._cards}
        return frozenset(Counter((self._kind_of(cards[s]), shares) for s, shares in parts).items())

    def _assign(self, rank: int, parts: Parts) -> Assignment:
        pool, asked = self._pool, self._asked
        cards = tuple([(pool.cards[slot].id, shares) for slot, shares in parts])
        own = asked.millicores, asked.memory_bytes, asked.declared_milliwatts
        where = pool.node.name, pool.least_busy_agent(), cards
        allocation = Allocation(rank, *where, *own, min_gpu_milliwatts=asked.min_gpu_milliwatts)
        return self._transaction.assign(allocation, pool)


def _distinct_subsets(alike: list[Cards], size: int) -> Iterator[Cards]:
    """Each way to take `size` cards, where it matters only how many come from each group."""
    if not size:
        yield []
    elif size <= sum(map(len, alike)):
        first, *rest = alike
        for taken in range(min(size, len(first)), -1, -1):
            yield from (first[:taken] + more for more in _distinct_subsets(rest, size - taken))
