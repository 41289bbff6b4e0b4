"""Finds room for some replicas of a template, however the hall changes meanwhile."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS, Context
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.index.validation import IndexDrift
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import Allocation, Template
from wattshed_services.allocator.engine.model.slices import Sliced, finish
from wattshed_services.allocator.engine.scheduler import one_shard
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
    it is for the rest of one replica that has those shards already.
    """

    template: Template
    replicas: int = 1
    siblings: Siblings | None = None
    replica_index: int | None = None
    leaving: Sequence[Allocation] = ()
    staying: Sequence[Allocation] = ()


class Scheduler:
    def __init__(self, index: ClusterIndex, packing: Packing) -> None:
        self._index = index
        self._caches = ShapeCaches(index, packing)

    def find_on(
        self,
        transaction: Transaction,
        demand: Demand,
        now: float,
        also_held: Collection[Domain] = (),
    ) -> Found:
        """On a transaction that may have steps already, and with no pause."""
        context = self._context(transaction, demand, now, also_held)
        return finish(self._search(context, demand).find(demand.replicas))

    def find(self, demand: Demand, now: float) -> Sliced[Found]:
        """What it gives is valid as it returns, and must be committed before the next pause.

        While it pauses, other requests book what they like. So if any has, the replicas that were
        found are checked again, and those that have lost their room are looked for anew.
        """
        index, steps = self._index, 0
        kept: list[Layout] = []
        if demand.replicas == demand.template.shards == 1:
            context = self._context(Transaction(index), demand, now)
            if settled := one_shard.settle(context, self._caches):
                return settled
        layout = index.layout
        for attempt in range(_PATIENT_ATTEMPTS + 1):
            context = self._context(Transaction(index), demand, now)
            if kept:
                kept = self._still_valid(context, kept, layout)
            layout, version = index.layout, index.version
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
            if index.version == version:
                break
        return Found(kept, (), steps)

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

    def _context(
        self,
        transaction: Transaction,
        demand: Demand,
        now: float,
        also_held: Collection[Domain] = (),
    ) -> Context:
        context = Context(self._index, transaction, demand.template, now, also_held)
        if demand.siblings and demand.template.spread != "none":
            context.siblings = demand.siblings.counts(but=demand.replica_index)
        return context

    def _search(self, context: Context, demand: Demand) -> Search:
        budget, leaving = Budget(), self._nodes(demand.leaving)
        staying = list(zip(self._nodes(demand.staying), demand.staying, strict=True))
        return Search(
            context, ReplicaLayout(context, self._caches, budget, leaving, staying), budget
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
