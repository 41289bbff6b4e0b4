"""A share is granted exactly, so it must be a multiple of the node's quantum."""

from collections.abc import Iterable

from wattshed.units import MILLI, format_milli
from wattshed_services.allocator.engine.constraints.base import Constraint, Evidence
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Quantum(Constraint):
    reason, order = "quantum", 35

    def filter_builds(self, needs: Needs) -> Mask:
        asked = needs.shape.too_fine or needs.shape.shares
        return (asked % needs.hardware.quantum > 0) & (needs.largest > 0)

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        shape, pool = evidence.needs.shape, evidence.first()
        yield evidence.record("quantum", pool, (shape.too_fine or shape.shares, pool.node.quantum))

    def sentence(self, record: RejectionRecord) -> str:
        asked, quantum = map(int, record.numbers)
        below = asked - asked % quantum
        options = " or ".join(format_milli(milli) for milli in (below, below + quantum) if milli)
        return (
            f"{record.numbers[0] / MILLI:.12g} is not a multiple of {format_milli(quantum)}, "
            f"the quantum of {record.node}; ask for {options}"
        )
