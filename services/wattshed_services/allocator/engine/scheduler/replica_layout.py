"""The ways to lay out one replica: group by group, and in a group shard by shard."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS, Context
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS
from wattshed_services.allocator.engine.index.transaction import Assignment
from wattshed_services.allocator.engine.model.nodes import Node, Pool
from wattshed_services.allocator.engine.model.records import Allocation, RejectionRecord
from wattshed_services.allocator.engine.model.shapes import Family
from wattshed_services.allocator.engine.scheduler.explain import Records, cause_first, explain
from wattshed_services.allocator.engine.scheduler.filtering import FilterResult, GroupFilter
from wattshed_services.allocator.engine.scheduler.ranking import CandidateGroup, Ranking
from wattshed_services.allocator.engine.scheduler.shape_cache import ShapeCache, ShapeCaches

_POOLS_FILTERED_IN_A_STEP = 1_000
_ANY_NUMBER = 1 << 40


class OutOfSteps(Exception):
    pass


class Budget:
    """Counts a search's steps, and while it has a limit raises `OutOfSteps` past it."""

    def __init__(self) -> None:
        self.steps = 0
        self._most = math.inf

    def limit(self, steps: int) -> None:
        self.steps, self._most = 0, steps

    def lift(self) -> None:
        self._most = math.inf

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._most:
            raise OutOfSteps


class _Part(NamedTuple):
    """The `ranks` of one group that need a place. They must be of its `family`, if it has one."""

    filter: GroupFilter
    ranks: Sequence[int]
    family: Family | None = None


_Within = Sequence[int] | None
"""The `keep_within` domains that a replica may still be in, or None for any."""


class ReplicaLayout:
    """`staying` are shards that the replica has already, and `leaving` nodes to choose last."""

    def __init__(
        self,
        context: Context,
        caches: ShapeCaches,
        budget: Budget,
        leaving: Collection[Node] = (),
        staying: Sequence[tuple[Node, Allocation]] = (),
    ) -> None:
        self._context, self._budget, self._leaving = context, budget, leaving
        self._transaction, self._arrays = context.transaction, context.index.arrays
        self._per_node = context.template.shards_per_node
        self._staying = [node for node, _ in staying]
        self._within = self._around(self._staying) if staying else None
        self._parts, first = [], 0
        for group in context.template.groups:
            ranks: Sequence[int] = range(first, first + group.shards)
            filtering, first = GroupFilter(context, caches, group), first + group.shards
            part = (
                _less_those_staying(filtering, ranks, staying)
                if staying
                else _Part(filtering, ranks)
            )
            if part.ranks:
                self._parts.append(part)
        if len(self._parts) > 1:
            # The hardest first, as a launcher fits nearly anywhere that its workers do.
            self._parts.sort(key=lambda part: _difficulty(part.filter), reverse=True)
        self.first_filter = self._parts[0].filter
        self._is_gang = context.template.shards > 1
        self.had_choices = False
        """Whether a greedy pass came as far as a choice that it could have made otherwise."""
        self.groups_tried = self.pools_tried = 0
        """The candidate groups that were bounded for gangs, and the pools in them."""

    def filter(self, part: int = 0) -> FilterResult:
        self._budget.spend(4 + len(self._arrays.pools) // _POOLS_FILTERED_IN_A_STEP)
        return self._parts[part].filter.run(self._parts[part].family)

    def ways(
        self, result: FilterResult, *, backtracks: bool, several: bool = False
    ) -> Iterator[Sequence[Assignment]]:
        """Each is on the transaction until the next is asked for.

        `several` says that more replicas follow, for which it matters which cards this one takes.
        """
        every = backtracks and (several or self._per_node > 1)
        if self._is_gang:
            used = Counter(self._staying)
            yield from self._gangs(0, result, self._within, used, backtracks, every)
            return
        part = self._parts[0]
        for pool in Ranking(part.filter, self._leaving, thrifty=backtracks).pools(result):
            for one in self._shards(
                part, 0, result.cache, self._arrays.pools[pool], backtracks, every
            ):
                yield [one]

    def may_fit(self, replicas: int) -> bool:
        """False where a bound proves that so many replicas do not fit."""
        return all(self._part_may_fit(part, replicas) for part in self._parts)

    def most_replicas(self) -> int:
        """No more fit."""
        results = ((part, part.filter.run(part.family)) for part in self._parts)
        return min(
            part.filter.capacity_bound(result, result.open, _ANY_NUMBER) // len(part.ranks)
            for part, result in results
        )

    def sweep(self) -> Iterator[Sequence[Assignment]]:
        """Replica after replica, filling each pool in turn, the cheapest watts first.

        Pools are filtered and ranked once, so this is for one group, and not for strict spread.
        What it gives stays on the transaction. It gives an empty replica when a pool proves full.
        """
        (part,), transaction = self._parts, self._transaction
        ranking = Ranking(part.filter, self._leaving, thrifty=True)
        result = self.filter()
        if self._is_gang:
            groups = ranking.groups(result, self._least_pools(part), None)
        else:
            ordered = np.fromiter(ranking.pools(result), np.int64)
            groups = iter([CandidateGroup((), result, ordered, 0)])
        for group in groups:
            pools = deque(self._arrays.pools[pool] for pool in group.pools.tolist())
            while pools:
                start, used, position = transaction.checkpoint(), Counter[Node](), 0
                chosen: list[Assignment] = []
                while len(chosen) < len(part.ranks) and position < len(pools):
                    pool, rank = pools[position], part.ranks[len(chosen)]
                    ways = self._shards(part, rank, group.result.cache, pool, True, False)
                    if used[pool.node] >= self._per_node:
                        position += 1
                    elif one := next(ways, None):
                        chosen.append(one)
                        used[pool.node] += 1
                    else:
                        del pools[position]
                        yield ()
                if len(chosen) < len(part.ranks):
                    transaction.rollback(start)
                    break
                yield chosen

    def confine(self, nodes: Collection[Node]) -> None:
        """From now on, try only the `keep_within` domains of these nodes. With none, try all."""
        if self._context.template.keep_within:
            domains = {domain for node in nodes for domain in self._around([node]) or ()}
            self._within = sorted(domains) if nodes else None

    def filters(self) -> list[GroupFilter]:
        return [part.filter for part in self._parts]

    def explain_failure(self) -> Records:
        """Explain the shard that fails, after as many others as the best candidates take."""
        within, used, placed = self._within, Counter(self._staying), len(self._staying)
        for part in self._parts:
            result = part.filter.run(part.family)
            best = CandidateGroup((), result, result.open, 0)
            pools, missing = [self._arrays.pools[pool] for pool in best.pools.tolist()], 1
            if self._is_gang:
                ranking = Ranking(part.filter, self._leaving, thrifty=False)
                best = ranking.largest_group(result, within) or best._replace(pools=best.pools[:0])
                pools = [self._arrays.pools[pool] for pool in best.pools.tolist()]
                taken = self._take_all(part, best.result.cache, pools, used)
                placed, missing = placed + taken, len(part.ranks) - taken
                within = [best.domain] if best.domain else within
            if missing:
                break
        result = part.filter.run_exactly(pools, part.family)
        # A node that has its fill of this replica's shards was not passed over.
        full = (node for node, shards in used.items() if shards >= self._per_node)
        result.verdict[[pool.index for node in full for pool in node.pools]] = FITS
        records, _ = explain(part.filter, result)
        too_few = (self._too_few(placed, part, best, within),) if placed or not records else ()
        return cause_first(part.filter, result, records, too_few)

    def _gangs(
        self,
        number: int,
        result: FilterResult,
        within: _Within,
        used: Counter[Node],
        backtracks: bool,
        every: bool,
    ) -> Iterator[list[Assignment]]:
        """The ways to place the parts from `number` on."""
        part = self._parts[number]
        ranking = Ranking(part.filter, self._leaving, thrifty=backtracks)
        for group in ranking.groups(result, self._least_pools(part), within):
            self.groups_tried += 1
            self.pools_tried += len(group.pools)
            if part.filter.capacity_bound(group.result, group.pools, 1) < len(part.ranks):
                continue
            self.had_choices, now_used = True, used.copy()
            for own in self._fill(part, group, now_used, backtracks, every):
                if number + 1 == len(self._parts):
                    yield own
                    continue
                rest = number + 1, self.filter(number + 1), [group.domain] if group.domain else None
                for others in self._gangs(*rest, now_used, backtracks, every):
                    yield sorted([*own, *others], key=lambda one: one.allocation.rank)

    def _fill(
        self, part: _Part, group: CandidateGroup, used: Counter[Node], backtracks: bool, every: bool
    ) -> Iterator[list[Assignment]]:
        """A part's shards on a group's pools, in order. Only to backtrack is there a second way."""
        pools, start = group.pools.tolist(), self._transaction.checkpoint()
        chosen: list[Assignment] = []

        def shard(first: int) -> Iterator[int]:
            rank, later = part.ranks[len(chosen)], len(part.ranks) - len(chosen) - 1
            for position in range(first, len(pools) - later // self._per_node):
                pool = self._arrays.pools[pools[position]]
                if used[pool.node] < self._per_node:
                    used[pool.node] += 1
                    for one in self._shards(
                        part, rank, group.result.cache, pool, backtracks, every
                    ):
                        chosen.append(one)
                        yield position
                        chosen.pop()
                    used[pool.node] -= 1

        shards = [shard(0)]
        while shards:
            position = next(shards[-1], None)
            if position is None:
                shards.pop()
            elif len(shards) < len(part.ranks):
                shards.append(shard(position))
                continue
            else:
                yield list(chosen)
            if not backtracks:
                self._transaction.rollback(start)
                return

    def _shards(
        self, part: _Part, rank: int, cache: ShapeCache, pool: Pool, thrifty: bool, every: bool
    ) -> Iterator[Assignment]:
        """The ways to put one shard on a pool, each on the transaction until the next."""
        transaction, start = self._transaction, self._transaction.checkpoint()
        for one in part.filter.fitting(cache, pool).ways(rank, thrifty=thrifty, every=every):
            self._budget.spend(1)
            if CONSTRAINTS.verdict_on(transaction, one) == FITS:
                transaction.allocate(one)
                yield one
                transaction.rollback(start)

    def _take_all(
        self, part: _Part, cache: ShapeCache, pools: list[Pool], used: Counter[Node]
    ) -> int:
        """Place as many of a part's shards as will go, and say how many."""
        taken = 0
        for pool in pools:
            while (
                taken < len(part.ranks)
                and used[pool.node] < self._per_node
                and next(self._shards(part, part.ranks[taken], cache, pool, False, False), None)
            ):
                used[pool.node] += 1
                taken += 1
        return taken

    def _part_may_fit(self, part: _Part, replicas: int) -> bool:
        filtering, shards = part.filter, len(part.ranks)
        result = filtering.run(part.family)
        if filtering.capacity_bound(result, result.open, replicas) < replicas * shards:
            return False
        room, ranking = 0, Ranking(filtering, self._leaving, thrifty=False)
        for group in ranking.groups(result, self._least_pools(part), self._within):
            if filtering.capacity_bound(group.result, group.pools, 1) >= shards:
                room += filtering.capacity_bound(group.result, group.pools, replicas) // shards
            if room >= replicas:
                return True
        return False

    def _least_pools(self, part: _Part) -> int:
        return -(-len(part.ranks) // self._per_node)

    def _around(self, nodes: list[Node]) -> _Within:
        """The `keep_within` domains that all of these nodes are in."""
        level, of = self._context.template.keep_within, self._context.index.domains.of
        each = ({d.index for d in of[node].domains if d.level == level} for node in nodes)
        return sorted(set.intersection(*each)) if level else None

    def _too_few(
        self, placed: int, part: _Part, best: CandidateGroup, within: _Within
    ) -> RejectionRecord:
        template, index = self._context.template, self._context.index
        numbers = template.shards, placed
        if within:
            domain = index.domains.all[within[0]]
            return RejectionRecord("keep_within", placed, domain.name, None, numbers, domain.level)
        if not index.nodes:
            return RejectionRecord("too_few_nodes.none", 0)
        if len(template.groups) > 1 or self._per_node > 1:
            name = part.filter.group.name or ""
            return RejectionRecord("too_few_nodes.shards", 0, numbers=numbers, text=name)
        kind = "too_few_nodes.alike" if best.result.cache.needs.shape.family else "too_few_nodes"
        return RejectionRecord(kind, placed, numbers=numbers)


def _less_those_staying(
    filtering: GroupFilter, ranks: Sequence[int], staying: Sequence[tuple[Node, Allocation]]
) -> _Part:
    own = {
        allocation.rank: (node, allocation)
        for node, allocation in staying
        if allocation.rank in ranks
    }
    family = None
    for node, allocation in own.values():
        for card, _ in allocation.cards[:1]:
            pool, slot = node.slots[card]
            family = filtering.shape.family_of(pool.kinds[slot])
    return _Part(filtering, [rank for rank in ranks if rank not in own], family)


def _difficulty(filtering: GroupFilter) -> tuple[int, ...]:
    shape = filtering.shape
    return shape.wants_cards, shape.whole, shape.shares, shape.millicores, filtering.group.shards
