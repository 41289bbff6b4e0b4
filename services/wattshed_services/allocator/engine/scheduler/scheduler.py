"""Finds room for some replicas of a template, however the hall changes meanwhile."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS, Context
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.holdback import Holdback
from wattshed_services.allocator.engine.index.holds import Holds
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.index.validation import IndexDrift
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.nodes import NEVER, Node
from wattshed_services.allocator.engine.model.quotas import Allowance
from wattshed_services.allocator.engine.model.records import Allocation, Template
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.scheduler import one_shard
from wattshed_services.allocator.engine.scheduler.filling import Filling
from wattshed_services.allocator.engine.scheduler.filtering import GroupFilter
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.replica_layout import Budget, ReplicaLayout
from wattshed_services.allocator.engine.scheduler.search import Found, Layout, Search, nodes_of
from wattshed_services.allocator.engine.scheduler.shape_cache import ShapeCache, ShapeCaches
from wattshed_services.allocator.engine.scheduler.siblings import Siblings

_PATIENT_ATTEMPTS = 3
"""After so many attempts that others overtook, a search finishes without a pause."""


class Demand(NamedTuple):
    """So many replicas, spread away from `siblings` and, if they can be, off `leaving`.

    A replacement names its `replica_index`, which is no sibling of its own. With `staying`,
    it is for the rest of one replica that has those shards already. `most_steps` is for a search
    that should give up sooner than most, and with 0 it does not backtrack.
    """

    template: Template
    replicas: int = 1
    siblings: Siblings | None = None
    replica_index: int | None = None
    leaving: Sequence[Allocation] = ()
    staying: Sequence[Allocation] = ()
    most_steps: int | None = None


class Terms(NamedTuple):
    """What binds a request besides the hall as it is.

    `ends` is the wall-clock end of its time limit, and `holds` are as of its start, if that is not
    now. `also_held` are domains that a preview supposes to be held, and `preferred` nodes come
    before all others.
    """

    holdbacks: Sequence[Holdback] = ()
    allowance: Allowance | None = None
    ends: float = NEVER
    holds: Holds | None = None
    also_held: Collection[Domain] = ()
    preferred: Collection[Node] = ()


NO_TERMS = Terms()


class Plan(NamedTuple):
    """Layouts, and the index's `layout` when they were found."""

    layouts: list[Layout]
    found_in: int

    @property
    def assignments(self) -> list[Assignment]:
        return [one for layout in self.layouts for one in layout.assignments]


class Scheduler:
    def __init__(self, index: ClusterIndex, packing: Packing) -> None:
        self._index = index
        self._caches = ShapeCaches(index, packing)

    def find_on(
        self, transaction: Transaction, demand: Demand, now: float, terms: Terms = NO_TERMS
    ) -> Sliced[Found]:
        """On a transaction that has the terms' holdbacks, and may have steps already."""
        context = self._context(transaction, demand, now, terms)
        found = yield from self._search(context, demand).find(demand.replicas)
        transaction.allowance = None
        return found

    def repeat_on(
        self, transaction: Transaction, demand: Demand, now: float, terms: Terms, plan: Plan
    ) -> bool:
        """As `find_on`, but only by a plan that was found before."""
        start, context = transaction.checkpoint(), self._context(transaction, demand, now, terms)
        if not (is_valid := self._still_valid(context, *plan) == plan.layouts):
            transaction.rollback(start)
        transaction.allowance = None
        return is_valid

    def room_on(
        self, transaction: Transaction, probe: Template, now: float, terms: Terms = NO_TERMS
    ) -> int:
        """No more shards of the probe's one group fit, with at most its `shards` on a node."""
        context = self._context(transaction, Demand(probe), now, terms)
        filtering = GroupFilter(context, self._caches, probe.groups[0])
        result = filtering.run()
        room = filtering.capacity_bound(result, result.open, 1)
        transaction.allowance = None
        return room

    def filling(self, template: Template, now: float, terms: Terms) -> Filling:
        """On a new transaction. The index must not change while it is used."""
        return Filling(self._fresh_context(Demand(template), now, terms), self._caches)

    def find(
        self,
        demand: Demand,
        now: float,
        terms: Callable[[], Terms] = lambda: NO_TERMS,
        known: Plan | None = None,
        is_dry_run: bool = False,
    ) -> Sliced[Found]:
        """What it gives is valid as it returns, and must be committed before the next pause.

        While it pauses, other requests book what they like. So if any has, the replicas that were
        found are checked again, and those that have lost their room are looked for anew. So too
        for a plan that is `known` from before. A dry run books nothing, so it is checked again only
        for a change of nodes, caps or holds.
        """
        index, steps = self._index, 0
        kept, layout = known or Plan([], index.layout)
        if not known and demand.replicas == demand.template.shards == 1:
            context = self._fresh_context(demand, now, terms())
            if settled := one_shard.settle(context, self._caches):
                return settled
        for attempt in range(_PATIENT_ATTEMPTS + 1):
            context = self._fresh_context(demand, now, terms())
            if kept:
                kept = self._still_valid(context, kept, layout)
            layout, holds, version = index.layout, index.holds, index.version
            search = self._search(context, demand)
            pauses = search.find(demand.replicas - len(kept), len(kept))
            try:
                while index.layout == layout:
                    next(pauses)
                    if attempt < _PATIENT_ATTEMPTS:
                        yield
            except StopIteration as end:
                found: Found = end.value
                steps += found.steps
                if found.refusal:
                    return found._replace(steps=steps)
            kept += search.layouts
            is_near_enough = is_dry_run and index.layout == layout and index.holds is holds
            if index.version == version or is_near_enough:
                break
        return Found(kept, (), steps)

    def usable(self, template: Template, now: float, terms: Terms) -> Mask:
        """By pool: whether its labels and its cards would do for some shard, were it empty."""
        context = self._fresh_context(Demand(template), now, terms)
        usable = np.zeros(len(self._index.arrays.pools), bool)
        for filtering in (GroupFilter(context, self._caches, g) for g in template.groups):
            largest = self._caches.of(filtering.shape).needs.largest
            has_cards = (largest > 0).take(self._index.arrays.build) | (
                not filtering.shape.wants_cards
            )
            usable |= (filtering.eligibility() == FITS) & has_cards
        return usable

    def validate(self) -> None:
        """Raise if a cache that was kept current differs from one that is made afresh."""
        for shape in self._caches:
            kept = self._caches.of(shape)
            fresh = ShapeCache(shape, self._index, self._caches.packing)
            fresh.refresh()
            fits = fresh.verdict == FITS
            columns = [(kept.verdict, fresh.verdict), (kept.cost[fits], fresh.cost[fits])]
            if len(fresh.power_units):
                columns.append((kept.power_units[fits], fresh.power_units[fits]))
            if not all(np.array_equal(*pair) for pair in columns):
                raise IndexDrift(f"the cache of {shape} differs from a fresh one: {columns}")

    def _fresh_context(self, demand: Demand, now: float, terms: Terms) -> Context:
        return self._context(Transaction(self._index, terms.holdbacks), demand, now, terms)

    def _context(
        self, transaction: Transaction, demand: Demand, now: float, terms: Terms
    ) -> Context:
        index, transaction.allowance = self._index, terms.allowance
        when = now, terms.holds or index.holds, terms.ends
        context = Context(
            index, transaction, demand.template, *when, terms.also_held, terms.preferred
        )
        if demand.siblings and demand.template.spread != "none":
            context.siblings = demand.siblings.counts(but=demand.replica_index)
        return context

    def _search(self, context: Context, demand: Demand) -> Search:
        budget, leaving = Budget(), self._nodes(demand.leaving)
        staying = list(zip(self._nodes(demand.staying), demand.staying, strict=True))
        return Search(
            context,
            ReplicaLayout(context, self._caches, budget, leaving, staying),
            budget,
            demand.most_steps,
        )

    def _nodes(self, allocations: Sequence[Allocation]) -> list[Node]:
        known = self._index.by_name
        return [known[allocation.node] for allocation in allocations if allocation.node in known]

    def _still_valid(self, context: Context, layouts: list[Layout], since: int) -> list[Layout]:
        """Put back on the transaction each replica whose nodes are unchanged and have room."""
        index, transaction, template = self._index, context.transaction, context.template
        eligible = {g: GroupFilter(context, self._caches, g).eligibility() for g in template.groups}
        by_rank = [eligible[group] for group in specs.groups_by_rank(template)]

        def place(layout: Layout) -> bool:
            for allocation, pool, _ in layout.assignments:
                unchanged = index.changed_in.get(pool.node, since + 1) <= since
                if not unchanged or by_rank[allocation.rank][pool.index] != FITS:
                    return False
                assignment = transaction.assign(allocation, pool)
                if CONSTRAINTS.verdict_on(transaction, assignment) != FITS:
                    return False
                transaction.allocate(assignment)
            return True

        valid = []
        for layout in layouts:
            start = transaction.checkpoint()
            if place(layout):
                context.count_replica(nodes_of(layout.assignments))
                valid.append(layout)
            else:
                transaction.rollback(start)
        return valid
