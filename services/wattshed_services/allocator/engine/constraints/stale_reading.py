"""Under `on_stale: refuse`, a capped domain takes nothing while one of its meters is stale."""

import math
from collections.abc import Iterable

from wattshed.units import counted, format_seconds
from wattshed_services.allocator.engine.constraints.base import (
    DOMAINS_NAMED,
    Constraint,
    Evidence,
    largest_domains,
    spoken,
)
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


def _closing(index: ClusterIndex) -> Ints:
    return index.domains.largest_of(index.power.blind)


def age_seconds(now: float, taken: float) -> int:
    """-1 for a reading whose time is not known."""
    return round(now - taken) if math.isfinite(now - taken) else -1


class StaleReading(Constraint):
    reason, order, comes_last = "stale_reading", 70, True

    def filter_all(self, index: ClusterIndex) -> Mask | None:
        return index.remember(_closing, _closing) > 0 if index.power.blind else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        index = evidence.context.index
        blind = largest_domains(evidence, index.remember(_closing, _closing))
        for domain, nodes in blind[:DOMAINS_NAMED]:
            meter = index.power.excess.stale_meter(domain)
            cause = meter.samples[-1].traceparent if meter.samples else None
            age = (age_seconds(evidence.context.now, meter.taken),)
            yield RejectionRecord(self.reason, nodes, domain.name, None, age, meter.domain, cause)
        if rest := blind[DOMAINS_NAMED:]:
            nodes = sum(n for _, n in rest)
            yield RejectionRecord("stale_reading.rest", nodes, numbers=(len(rest),))

    def sentence(self, record: RejectionRecord) -> str:
        number = int(record.numbers[0])
        if record.kind == "stale_reading.rest":
            return f"{counted(number, 'more domain')} with a stale meter"
        last = f"last read {format_seconds(number)} ago" if number >= 0 else "has no recent reading"
        return (
            f"{spoken(record.domain)} takes nothing while a meter is stale (on_stale: refuse): "
            f"the meter of {spoken(record.text)} {last}"
        )
