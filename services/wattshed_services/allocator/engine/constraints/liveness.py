"""A node takes nothing unless it is heard from."""

from collections.abc import Iterable

from wattshed_services.allocator.engine.constraints.base import Constraint, Evidence, them
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


class NodeLost(Constraint):
    reason, order, is_temporary = "node_lost", 5, True

    def filter_all(self, index: ClusterIndex) -> Mask:
        return ~index.heard

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        pool = evidence.first()
        yield evidence.record(
            "node_lost" if pool.node.state == "lost" else "node_lost.unheard", pool
        )

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "node_lost":
            return f"no heartbeat from {them(record)}"
        return f"not yet heard from {them(record)} since the allocator started"
