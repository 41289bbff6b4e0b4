"""Asks work to stop at the end of its time limit."""

from msgspec.structs import replace

from wattshed_services.allocator.engine.handlers import booking
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.records import Changed

_IN_A_TICK = 500


def expire(leader: LeaderState) -> None:
    if leader.state.epoch.paused:
        return
    for deadline, name in leader.queue.tenants.deadlines[:_IN_A_TICK]:
        if deadline > leader.wall:
            return
        workload = leader.state.workloads[name]
        status = replace(workload.status, phase="timed_out", wanted=0, queued=0)
        put = booking.stopping(workload.replicas.values())
        change = Changed(name, put, status=status, settled=tuple(workload.pending))
        booking.alter(leader, workload, change, "has reached its time limit", "workload.timed_out")
