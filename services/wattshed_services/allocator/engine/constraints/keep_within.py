"""All shards of a replica lie in one domain of a level.

The search tries one such domain at a time. What is filtered here are the nodes that are in none.
"""

from collections.abc import Iterable

from wattshed_services.allocator.engine.constraints.base import (
    Constraint,
    Context,
    Evidence,
    spoken,
    them,
)
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord


class KeepWithin(Constraint):
    reason, order, comes_last = "keep_within", 80, True

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        level = context.template.keep_within
        return context.index.domains.at(level)[0] == 0 if level else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        level = evidence.context.template.keep_within or ""
        yield evidence.record("keep_within.unlabelled", evidence.first(), text=level)

    def sentence(self, record: RejectionRecord) -> str:
        have, need = self.room(record)
        if need is None:
            return f"no {record.text} label on {them(record)}"
        return (
            f"no {record.text} has room for all {need} shards; "
            f"the nearest, {spoken(record.domain)}, has room for {have}"
        )

    def room(self, record: RejectionRecord) -> tuple[int | None, int | None]:
        return (int(record.numbers[1]), int(record.numbers[0])) if record.numbers else (None, None)
