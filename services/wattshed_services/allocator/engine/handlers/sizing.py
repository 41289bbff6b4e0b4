"""The change that makes a workload want another number of replicas."""

from collections.abc import Sequence

from msgspec.structs import replace

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed_services.allocator.engine.handlers import booking
from wattshed_services.allocator.engine.model.records import (
    Changed,
    PendingReplacement,
    Template,
    WorkloadStatus,
)
from wattshed_services.allocator.engine.model.workloads import WorkloadState

_CHANGE_IDS_KEPT = 16


def wanted_indexes(workload: WorkloadState) -> list[int]:
    """Those with a replica, oldest first, and then those that wait for one."""
    heads = workload.heads()
    with_one = [r.index for r in workload.replicas.values() if heads.get(r.index) is r]
    return [*with_one, *workload.pending]


def count(workload: WorkloadState) -> int:
    """The replicas that it has, and those that it is to get."""
    return len(wanted_indexes(workload)) + workload.status.queued


def check_size(template: Template, replicas: int) -> None:
    if replicas * template.shards > limits.SHARDS_IN_ALL:
        raise InvalidRequest(
            f"replicas: a workload has at most {limits.SHARDS_IN_ALL:,} shards; ask for fewer"
        )


def resized(workload: WorkloadState, replicas: int, first_to_stop: Sequence[int] = ()) -> Changed:
    """Past those named, those in line go, and then the newest stop.

    What it adds waits in line if the workload does, and else for the reconciler.
    """
    indexes, status = wanted_indexes(workload), replace(workload.status, wanted=replicas)
    more = replicas - count(workload)
    if status.queued or (workload.rules.queue and more > 0):
        named = min(len(set(first_to_stop).intersection(indexes)), max(-more, 0))
        status = replace(status, queued=max(status.queued + more + named, 0))
        more = replicas - len(indexes) - status.queued
    if more > 0:
        added = range(status.issued, status.issued + more)
        pending = tuple(PendingReplacement(i, None, "update", status.current[0]) for i in added)
        return Changed(workload.name, status=replace(status, issued=added.stop), pending=pending)
    present = set(indexes)
    in_turn = dict.fromkeys((*(i for i in first_to_stop if i in present), *reversed(indexes)))
    ending = set(list(in_turn)[:-more])
    put = booking.stopping(r for r in workload.replicas.values() if r.index in ending)
    settled = tuple(index for index in workload.pending if index in ending)
    return Changed(workload.name, put, status=status, settled=settled)


def remembering(status: WorkloadStatus, request_id: str | None) -> WorkloadStatus:
    """So that a repeat of this update or replacement does nothing."""
    if request_id is None:
        return status
    return replace(status, change_ids=(*status.change_ids, request_id)[-_CHANGE_IDS_KEPT:])


def running(status: WorkloadStatus, wall: float) -> WorkloadStatus:
    """For a change that adds a replica: its time limit runs again, if it had paused."""
    return replace(status, started=wall) if status.started is None else status
