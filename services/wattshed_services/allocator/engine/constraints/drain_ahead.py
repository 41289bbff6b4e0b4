"""Work with a time limit does not start where a scheduled drain would cut it short."""

from collections.abc import Iterable

from wattshed_services.allocator.engine.constraints.base import (
    Constraint,
    Context,
    Evidence,
    clock_time,
    cut,
    spoken,
)
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.nodes import NEVER
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord


class DrainAhead(Constraint):
    reason, order, is_temporary = "drain_ahead", 17, True

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        ahead = context.holds.drains_ahead
        if ahead and ahead[0][0] < context.ends < NEVER:
            return context.holds.next_drain < context.ends
        return None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        """The drain that leaves the most time."""
        context, missed = evidence.context, evidence.missed_nodes()
        node = context.index.nodes[missed.item(context.holds.next_drain[missed].argmax())]
        start, domain, hold = next(a for a in context.holds.drains_ahead if node in a[1].nodes)
        about = domain.name, node.name, (start, context.ends), cut(hold.reason), hold.traceparent
        yield RejectionRecord(self.reason, evidence.nodes, *about)

    def sentence(self, record: RejectionRecord) -> str:
        start, ends = map(clock_time, record.numbers)
        why = f" ({record.text})" if record.text else ""
        return (
            f"{spoken(record.domain)} is drained from {start}{why}, "
            f"and the time limit would run until {ends}"
        )
