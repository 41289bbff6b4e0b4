"""Finds pools and cards for a workload's replicas, on a transaction.

One greedy pass nearly always settles it. If that fails and no bound shows that it had to, a second
pass backtracks across shards and replicas, cheapest watts first, within a budget of steps.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wattshed_services.allocator.engine.constraints.base import Context
from wattshed_services.allocator.engine.index.transaction import Assignment
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.scheduler.explain import Records, cause_first, explain
from wattshed_services.allocator.engine.scheduler.replica_layout import (
    Budget,
    OutOfSteps,
    ReplicaLayout,
)

STEP_BUDGET = 4_000
"""A step is one exact check of a pool. Counting steps, not time, keeps decisions repeatable."""


class Layout(NamedTuple):
    """One replica's shards, and why its first passed over other nodes."""

    assignments: Sequence[Assignment]
    rejections: Records


class Found(NamedTuple):
    """All the replicas asked for, or else none and the `refusal`."""

    layouts: list[Layout]
    refusal: Records
    steps: int


class Search:
    """What it finds stays on the transaction, and a refusal leaves nothing there.

    It pauses between replicas. `layouts` are those that the greedy pass has found so far.
    """

    def __init__(
        self, context: Context, replica: ReplicaLayout, budget: Budget, most_steps: int | None
    ) -> None:
        self._most_steps = STEP_BUDGET if most_steps is None else most_steps
        self._context = context
        self._transaction = context.transaction
        self._replica = replica
        self._budget = budget
        self._start = self._transaction.checkpoint()
        self._counted: list[Sequence[Assignment]] = []
        self.layouts: list[Layout] = []

    def find(self, replicas: int, found_before: int = 0) -> Sliced[Found]:
        refusal = yield from self._greedy(replicas)
        if not refusal:
            return Found(self.layouts, (), self._budget.steps)
        if room := found_before + len(self.layouts):
            numbers = room, found_before + replicas
            refusal += (RejectionRecord("too_few_nodes.replicas", 0, numbers=numbers),)
        had_choices = bool(self.layouts) or self._replica.had_choices
        self._start_over()
        if had_choices and self._most_steps and self._replica.may_fit(replicas):
            self._budget.limit(self._most_steps + 2 * replicas * self._context.template.shards)
            try:
                if solution := (yield from self._backtrack(replicas)):
                    return Found(self._retrace(solution), (), self._budget.steps)
            except OutOfSteps:
                self._start_over()
                gave_up = RejectionRecord("search_limit", 0, numbers=(self._budget.steps,))
                refusal = (gave_up, *filter(_is_of_nodes, refusal))
        return Found([], refusal, self._budget.steps)

    def _greedy(self, replicas: int) -> Sliced[Records]:
        """Lays as many replicas as find a place, and says why the next does not."""
        replica = self._replica
        while len(self.layouts) < replicas:
            if self.layouts:
                self._count(self.layouts[-1].assignments)
                yield
            result = replica.filter()
            records, nodes_that_fit = explain(replica.first_filter, result)
            if records and not nodes_that_fit:
                return cause_first(replica.first_filter, result, records)
            assignments = next(replica.ways(result, backtracks=False), None)
            if assignments is None:
                return replica.explain_failure()
            self.layouts.append(Layout(assignments, records))
        return ()

    def _backtrack(self, replicas: int) -> Sliced[list[Sequence[Assignment]]]:
        # Replicas are alike, so a set of layouts that led nowhere does so in any order. A set is
        # known by the sum of a random number for each of its layouts.
        randomness, replica = random.Random(0), self._replica
        numbers: dict[object, int] = defaultdict(lambda: randomness.getrandbits(128))
        tried: set[int] = set()
        several = replicas > 1
        levels = [(replica.ways(replica.filter(), backtracks=True, several=several), 0)]
        while levels:
            yield
            if len(self._counted) == len(levels):
                self._uncount()
            ways, so_far = levels[-1]
            if (assignments := next(ways, None)) is None:
                levels.pop()
                continue
            so_far += numbers[_identity(assignments)]
            if so_far not in tried:
                tried.add(so_far)
                self._count(assignments)
                if len(self._counted) == replicas:
                    return list(self._counted)
                ways = replica.ways(replica.filter(), backtracks=True, several=several)
                levels.append((ways, so_far))
        return []

    def _retrace(self, solution: list[Sequence[Assignment]]) -> list[Layout]:
        """Lay a solution out again, explaining each replica on the way."""
        self._start_over()
        self._budget.lift()
        for assignments in solution:
            records, _ = explain(self._replica.first_filter, self._replica.filter())
            self.layouts.append(Layout(assignments, records))
            for assignment in assignments:
                self._transaction.allocate(assignment)
            self._count(assignments)
        return self.layouts

    def _count(self, assignments: Sequence[Assignment]) -> None:
        self._counted.append(assignments)
        self._context.count_replica(nodes_of(assignments))

    def _uncount(self) -> None:
        self._context.count_replica(nodes_of(self._counted.pop()), -1)

    def _start_over(self) -> None:
        while self._counted:
            self._uncount()
        self.layouts = []
        self._transaction.rollback(self._start)


def nodes_of(assignments: Sequence[Assignment]) -> list[Node]:
    return [assignment.pool.node for assignment in assignments]


def _identity(assignments: Sequence[Assignment]) -> tuple[object, ...]:
    """The same for two layouts that take the same of the same pools, whatever their ranks."""
    taken = ((a.pool.index, a.allocation) for a in assignments)
    return tuple(sorted((pool, a.cards, a.millicores, a.memory_bytes) for pool, a in taken))


def _is_of_nodes(record: RejectionRecord) -> bool:
    return record.kind != "keep_within" and not record.kind.startswith("too_few_nodes")
