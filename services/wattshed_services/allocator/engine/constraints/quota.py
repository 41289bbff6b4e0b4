"""No shard may take its team past a limit, nor past its guarantee unless it is preemptible."""

from collections.abc import Iterable

import numpy as np

from wattshed.units import format_watts
from wattshed_services.allocator.engine.constraints.base import (
    Candidates,
    Constraint,
    Context,
    Evidence,
    scaled_down,
)
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Floats, Ints, Mask
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Allowance, Bound, Use
from wattshed_services.allocator.engine.model.records import RejectionRecord

_ANY_NUMBER = 1 << 30


class Quota(Constraint):
    reason, order, comes_last = "quota", 23, True

    def filter_next(self, context: Context, needs: Needs, power_units: Ints) -> Mask | None:
        if (allowance := context.transaction.allowance) is None:
            return None
        stopped = [bool(uses) and not any(map(allowance.covers, uses)) for uses in needs.uses]
        return np.array(stopped, bool).take(context.index.arrays.build) if any(stopped) else None

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        if transaction.allowance is None:
            return True
        plan = transaction.index.power.plans[assignment.pool.node]
        return transaction.allowance.covers(plan.use(assignment.allocation))

    def bound_together(self, context: Context, room: Candidates) -> Floats:
        """Each bound in turn scales down the pools on which the shard must count against it."""
        least = room.shards
        allowance = context.transaction.allowance
        for bound, left in allowance.pairs() if allowance else ():
            by_build = [min(map(bound.of, uses), default=0) for uses in room.needs.uses]
            costs = np.array(by_build).take(room.rows.build)
            if (counts := costs > 0).any():
                most = np.array([_ANY_NUMBER, max(left, 0) // costs[counts].min()], float)
                groups = counts.astype(np.int64)
                least = min(least, scaled_down(room.shards, groups, most), key=np.sum)
        return least

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        allowance, build = (
            evidence.context.transaction.allowance,
            evidence.context.index.arrays.build,
        )
        assert allowance is not None
        uses = evidence.needs.uses[build.item(evidence.first().index)]
        yield refusal(allowance, uses[0], evidence.nodes)

    def sentence(self, record: RejectionRecord) -> str:
        _, kind, measure = record.kind.split(".")
        most, held, more = (_amount(measure, record.node, n) for n in record.numbers)
        if kind == "limit":
            return (
                f"the team {record.text} may use {most}; it has {held}, and this needs {more} more"
            )
        if measure == "other_models":
            assured = f"is guaranteed only {record.node}"
        else:
            assured = f"is guaranteed {most}; it has {held} that are not preemptible"
            assured += f", and this needs {more} more"
        return f"the team {record.text} {assured}; only preemptible work may borrow"


def refusal(allowance: Allowance, use: Use, nodes: int = 0) -> RejectionRecord:
    """Names the first bound that `use` would pass, or else the one that it comes nearest to.

    The record's `node` holds the bound's models.
    """

    def spare(pair: tuple[Bound, int]) -> float:
        bound, left = pair
        return max(left / bound.of(use), 0) if bound.of(use) else _ANY_NUMBER

    bound, left = min(allowance.pairs(), key=lambda pair: (spare(pair) >= 1) * spare(pair))
    numbers = bound.most, bound.most - left, bound.of(use)
    kind, models = f"quota.{bound.kind}.{bound.measure}", ", ".join(bound.models) or None
    return RejectionRecord(kind, nodes, None, models, numbers, allowance.team)


def _amount(measure: str, model: str | None, units: float) -> str:
    if measure == "watts":
        return format_watts(to_watts(units))
    gpus = round(units / UNITS_PER_GPU, 3)
    return f"{gpus:,g} {model if measure == 'model' else 'GPU' if gpus == 1 else 'GPUs'}"
