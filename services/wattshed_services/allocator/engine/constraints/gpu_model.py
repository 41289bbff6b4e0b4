"""A pool must have a card of the model, MIG profile and memory size that are asked for."""

from collections.abc import Iterable

from wattshed.units import format_bytes
from wattshed_services.allocator.engine.constraints.base import Constraint, Evidence, them
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


class GpuModel(Constraint):
    reason, order = "gpu_model", 20

    def filter_builds(self, needs: Needs) -> Mask | None:
        return needs.largest == 0 if needs.shape.is_particular and needs.shape.wants_cards else None

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        asked = evidence.group.resources
        models = " or ".join(asked.gpu_models)
        text = f"{asked.mig} slice of {models or 'a card'}" if asked.mig else f"{models} card"
        yield evidence.record("gpu_model", evidence.first(), (asked.gpu_memory_bytes,), text)

    def sentence(self, record: RejectionRecord) -> str:
        least = int(record.numbers[0])
        size = f" with {format_bytes(least)} or more" if least else ""
        return f"no {record.text}{size} on {them(record)}"
