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
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord

_STATES = {"held.drain": "draining", "held.feed_out": "out, and there is no other feed"}


def _closed_by(context: Context) -> Ints:
    if context.also_held:
        return context.index.domains.largest_of([*context.holds.closed, *context.also_held])
    return context.holds.closed_by


class Held(Constraint):
    reason, order, is_temporary = "held", 15, True

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        return _closed_by(context) > 0 if context.holds.in_force or context.also_held else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        in_force = evidence.context.holds.in_force
        held = largest_domains(evidence, _closed_by(evidence.context))
        for domain, nodes in held[:DOMAINS_NAMED]:
            if domain not in in_force:
                yield RejectionRecord("held.drain", nodes, domain.name)
                continue
            hold = in_force[domain][0]
            words = cut(", ".join(filter(None, (hold.reason, hold.who and f"by {hold.who}"))))
            kind = "held.feed_out" if hold.feed_out else "held.drain" if hold.drain else "held"
            yield RejectionRecord(kind, nodes, domain.name, None, (), words, hold.traceparent)
        if rest := held[DOMAINS_NAMED:]:
            yield RejectionRecord("held.rest", sum(n for _, n in rest), numbers=(len(rest),))

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "held.rest":
            return f"{counted(int(record.numbers[0]), 'more domain')} held"
        state = _STATES.get(record.kind, "held")
        return f"{spoken(record.domain)} is {state}" + (f": {record.text}" if record.text else "")
