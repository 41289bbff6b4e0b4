"""Lays one replica after another on a transaction, and takes the last ones off again."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from wattshed_services.allocator.engine.constraints.base import Context
from wattshed_services.allocator.engine.constraints.power_cap import PowerCap
from wattshed_services.allocator.engine.index.transaction import Assignment
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.slices import finish
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.replica_layout import (
    Budget,
    OutOfSteps,
    ReplicaLayout,
)
from wattshed_services.allocator.engine.scheduler.search import Search, nodes_of
from wattshed_services.allocator.engine.scheduler.shape_cache import ShapeCaches

_STEPS_FOR_ONE = 200
_MOST_UNFILTERED = 250


class Filling:
    """`replicas` are those that are laid. `add` chooses just as a search's greedy pass does."""

    def __init__(self, context: Context, caches: ShapeCaches) -> None:
        self._context = context
        self._budget = Budget()
        self._layout = ReplicaLayout(context, caches, self._budget)
        self.transaction = context.transaction
        self.replicas: list[Sequence[Assignment]] = []
        self.may_fit, self.most_replicas = self._layout.may_fit, self._layout.most_replicas
        self._filtered_at = self._checks = 0
        self.can_sweep = len(context.template.groups) == 1 and context.template.spread != "strict"

    def add(self) -> bool:
        return self._keep(next(self._layout.ways(self._layout.filter(), backtracks=False), ()))

    def add_cheapest(self, near: Collection[Node], *, prefers: bool = False) -> bool:
        """The one with the fewest watts, with a little backtracking.

        It is expected on one of the nodes `near`, which if it `prefers` them come first.
        """
        context, start = self._context, self.transaction.checkpoint()
        context.preferred, replica = near if prefers else (), tuple[Assignment, ...]()
        self._layout.confine(near)
        result = self._layout.filter()
        self._budget.limit(_STEPS_FOR_ONE + 2 * context.template.shards)
        with contextlib.suppress(OutOfSteps):
            if len(result.open):
                replica = tuple(next(self._layout.ways(result, backtracks=True), ()))
        self._checks += self._budget.steps
        self._budget.lift()
        self._layout.confine(())
        context.preferred = ()
        if not replica:
            self.transaction.rollback(start)
        return self._keep(replica)

    def take_work(self) -> tuple[int, int, int]:
        """Since last asked: the search steps of `add_cheapest`, and the groups and pools tried."""
        layout = self._layout
        work = self._checks, layout.groups_tried, layout.pools_tried
        self._checks = layout.groups_tried = layout.pools_tried = 0
        return work

    def sweep(self) -> Iterator[bool]:
        """Many times quicker than `add`, if it `can_sweep`. Says of each step if it laid one."""
        return map(self._keep, self._layout.sweep())

    def lay(self, replica: Sequence[Assignment]) -> None:
        """One that a search has found, on a transaction like this one."""
        for assignment in replica:
            self.transaction.allocate(assignment)
        self._keep(replica)

    def keep_first(self, count: int) -> None:
        while len(self.replicas) > count:
            self._context.count_replica(nodes_of(self.replicas.pop()), -1)
        self.transaction.rollback(count * self._context.template.shards)
        self._catch_up()

    def drop_preferred_spread(self) -> None:
        """It decides nothing of what fits, and would rank pools before their watts do."""
        context = self._context
        if context.template.spread == "prefer":
            context.template, context.siblings = replace(context.template, spread="none"), None

    def refusal(self) -> Records:
        """Why the next does not fit. Nothing if it does."""
        found = finish(Search(self._context, self._layout, self._budget, 0).find(1))
        self.keep_first(len(self.replicas))
        return found.refusal

    def with_room(self) -> Iterable[tuple[Ints, Ints]]:
        """For each group: the nodes where only a cap may stop its next shard, and what it adds."""
        for filtering in self._layout.filters():
            result = filtering.run()
            pools = np.flatnonzero(result.verdict >= PowerCap.order)
            yield self._context.index.arrays.node.take(pools), result.power_units.take(pools)

    def _keep(self, replica: Sequence[Assignment]) -> bool:
        if replica:
            self.replicas.append(replica)
            self._context.count_replica(nodes_of(replica))
            self._catch_up()
        return bool(replica)

    def _catch_up(self) -> None:
        """Filters take in a transaction's steps when next run, which after thousands is slow."""
        if (steps := len(self.transaction.touched)) < self._filtered_at + _MOST_UNFILTERED:
            return
        self._filtered_at = steps
        for filtering in self._layout.filters():
            families = filtering.run().cache.needs.families
            for family in families if self._context.template.shards > 1 else ():
                filtering.run(family)
