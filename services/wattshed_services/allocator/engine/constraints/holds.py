"""A held domain takes nothing."""

from collections.abc import Iterable

from wattshed.units import counted
from wattshed_services.allocator.engine.constraints.base import (
    DOMAINS_NAMED,
    Constraint,
    Context,
    Evidence,
    cut,
    largest_domains,
    spoken,
)
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord


def _closing(index: ClusterIndex) -> Ints:
    return index.domains.largest_of(index.holds.in_force)


class Held(Constraint):
    reason, order, is_temporary = "held", 15, True

    def filter_all(self, index: ClusterIndex) -> Mask | None:
        return index.remember(_closing, _closing) > 0 if index.holds.in_force else None

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        return (
            context.index.domains.largest_of(context.also_held) > 0 if context.also_held else None
        )

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        index, supposed = evidence.context.index, evidence.context.also_held
        if supposed:
            closing = index.domains.largest_of([*index.holds.in_force, *supposed])
        else:
            closing = index.remember(_closing, _closing)
        held = largest_domains(evidence, closing)
        for domain, nodes in held[:DOMAINS_NAMED]:
            if domain not in index.holds.in_force:
                yield RejectionRecord("held.drain", nodes, domain.name)
                continue
            hold = index.holds.in_force[domain][0]
            words = cut(", ".join(filter(None, (hold.reason, hold.who and f"by {hold.who}"))))
            kind = "held.drain" if hold.drain else "held"
            yield RejectionRecord(kind, nodes, domain.name, None, (), words, hold.traceparent)
        if rest := held[DOMAINS_NAMED:]:
            yield RejectionRecord("held.rest", sum(n for _, n in rest), numbers=(len(rest),))

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "held.rest":
            return f"{counted(int(record.numbers[0]), 'more domain')} held"
        state = "held" if record.kind == "held" else "draining"
        return f"{spoken(record.domain)} is {state}" + (f": {record.text}" if record.text else "")
