"""A pool must have the cores and the host memory."""

from collections.abc import Iterable, Mapping

from wattshed.units import format_bytes, format_milli
from wattshed_services.allocator.engine.constraints.base import Constraint, Evidence, nearest_has
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.pools import MEMORY_BYTES, MILLICORES, Rows
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Cpu(Constraint):
    reason, order = "cpu", 25

    def least_amounts(self, needs: Needs) -> Mapping[int, int]:
        return {MILLICORES: needs.shape.millicores}

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        need = assignment.allocation.millicores
        return not need or need <= transaction.room(assignment.pool).millicores

    def bound_pools(self, needs: Needs, rows: Rows) -> Ints | None:
        need = needs.shape.millicores
        return rows.amounts[MILLICORES] // need if need else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        pool = evidence.nearest(MILLICORES)
        have = max(evidence.context.transaction.room(pool).millicores, 0)
        yield evidence.record("cpu", pool, (evidence.needs.shape.millicores, have))

    def sentence(self, record: RejectionRecord) -> str:
        need, have = (format_milli(int(number)) for number in record.numbers)
        return f"needs {need} cpus; {nearest_has(record, f'{have} free')}"


class Memory(Constraint):
    reason, order = "memory", 30

    def least_amounts(self, needs: Needs) -> Mapping[int, int]:
        return {MEMORY_BYTES: needs.shape.memory_bytes}

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        need = assignment.allocation.memory_bytes
        return not need or need <= transaction.room(assignment.pool).memory_bytes

    def bound_pools(self, needs: Needs, rows: Rows) -> Ints | None:
        need = needs.shape.memory_bytes
        return rows.amounts[MEMORY_BYTES] // need if need else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        pool = evidence.nearest(MEMORY_BYTES)
        have = max(evidence.context.transaction.room(pool).memory_bytes, 0)
        yield evidence.record("memory", pool, (evidence.needs.shape.memory_bytes, have))

    def sentence(self, record: RejectionRecord) -> str:
        need, have = (format_bytes(int(number)) for number in record.numbers)
        return f"needs {need} of memory; {nearest_has(record, f'{have} free')}"
