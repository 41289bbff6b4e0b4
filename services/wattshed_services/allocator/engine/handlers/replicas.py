"""What a controller says of a placed workload: scale, ready, stopped, replace and renew.

Each is safe to repeat: a request that has already had its effect changes nothing.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from wattshed.messages import Decision, Ready, Replace, Scale, Stopped, WorkloadRef
from wattshed_services.allocator.engine.handlers import (
    admission,
    booking,
    dispatch,
    making_room,
    moves,
    placing,
    reconciler,
    sizing,
    views,
    waiting,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.records import (
    Changed,
    MoveCause,
    Replica,
    WorkloadStatus,
)
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState, replica_id
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.sizes import Size

_EXPIRED_IN_A_TICK = 500


def scale(leader: LeaderState, request: Scale) -> Sliced[Decision]:
    workload = leader.find_running(request)
    named = [r.index for text in request.stop for r in workload.replica_unless_gone(text)]
    if (more := request.replicas - sizing.count(workload)) > 0:
        return (yield from _scale_up(leader, workload, more, request.replicas))
    if more or request.replicas != workload.status.wanted:
        change = sizing.resized(workload, request.replicas, named)
        booking.alter(leader, workload, change, f"scaled down to {request.replicas}")
    return views.decision(leader, workload)


def _scale_up(
    leader: LeaderState, workload: WorkloadState, more: int, total: int
) -> Sliced[Decision]:
    template, name = workload.current, workload.name
    sizing.check_size(template, total)
    admission.require_open(leader)
    if workload.rules.queue or workload.status.queued:
        return (yield from _queue_more(leader, workload, total))
    if leader.queue.line:
        yield from dispatch.catch_up(leader)
    found = yield from waiting.find(
        leader, Asker(name, workload.rules, Size(template, more), workload)
    )
    leader.find_running(WorkloadRef(name, workload.uid))  # its lease may have run out meanwhile
    booking.describe(leader, found)
    issued, status = workload.status.issued, sizing.running(workload.status, leader.wall)
    added = booking.new_replicas(workload.uid, issued, template.revision, found)
    change = Changed(name, added, status=replace(status, wanted=total, issued=issued + more))
    if why := found.refusal or booking.too_large_with(leader, workload, change, is_move=False):
        making_room.give_up(leader, name)
        asked = booking.Asked(template, workload.rules, total)
        return booking.refuse(leader, name, workload.rules.owner, why, asked=asked)
    if not making_room.may_book(leader, workload, Size(template, more), found):
        raise making_room.MakingRoom(name)
    booking.alter(leader, workload, change, f"scaled up to {total}")
    return _decided(leader, workload, added[0])


def _queue_more(leader: LeaderState, workload: WorkloadState, total: int) -> Sliced[Decision]:
    if not workload.status.queued and (full := placing.why_full(leader)):
        asked = booking.Asked(workload.current, workload.rules, total)
        return booking.refuse(leader, workload.name, workload.rules.owner, full, asked=asked)
    booking.alter(leader, workload, sizing.resized(workload, total), f"scaled up to {total}")
    yield from waiting.take_turn(leader, workload)
    leader.find(WorkloadRef(workload.name, workload.uid))
    return replace(views.decision(leader, workload), trace_id=leader.trace_id)


def ready(leader: LeaderState, request: Ready) -> Decision:
    workload = leader.find(request)
    if request.replica:
        meant = workload.replica_unless_gone(request.replica)
    else:
        meant = [replica for replica in workload.replicas.values() if replica.state == "placed"]
    indexes = {replica.index for replica in meant}
    if put := tuple(replace(r, state="ready") for r in meant if r.state == "placed"):
        booking.alter(leader, workload, Changed(request.name, put), f"{_ids(put)} ready")
        reconciler.follow_up(leader, workload, indexes)
    return _reported(leader, workload, request.brief, indexes, ())


def stopped(leader: LeaderState, request: Stopped) -> Sliced[Decision]:
    workload = leader.find(request)
    if request.replica:
        gone = workload.replica_unless_gone(request.replica)
    else:
        gone = [r for r in workload.replicas.values() if r.state == "stopping" or request.force]
    indexes, issued = {replica.index for replica in gone}, workload.status.issued
    ids = (request.replica,) if request.replica else tuple(replica.id for replica in gone)
    if gone:
        cause: MoveCause | None = "stopped" if workload.rules.keep_replicas else None
        remnants, pending = moves.vacated(workload, gone, cause)
        change = Changed(request.name, remnants, ids, _paused(leader, workload, gone), pending)
        booking.alter(leader, workload, change, f"{_ids(gone)} stopped")
        leader.blocked.pop(request.name, None)
        reconciler.follow_up(leader, workload, indexes)
    if not request.brief:
        yield from waiting.explain_one(leader, request.name, forecast=0)
        leader.find(WorkloadRef(workload.name, workload.uid))
    # The room that it leaves may have started other moves, which the answer shows too.
    new = (
        workload.replicas.get(replica_id(workload.uid, n))
        for n in range(issued, workload.status.issued)
    )
    indexes.update(replica.index for replica in new if replica)
    return _reported(leader, workload, request.brief, indexes, ids)


def replace_one(leader: LeaderState, request: Replace) -> Decision:
    workload = leader.find_running(request)
    heads = workload.heads()
    meant = workload.replica_unless_gone(request.replica) if request.replica else [*heads.values()]
    is_repeat = request.request_id in workload.status.change_ids
    if is_repeat or not meant or heads.get(meant[0].index) is not meant[0]:
        return views.decision(leader, workload)
    admission.require_open(leader)
    move = moves.Move.of(leader, workload, meant[0], "replace")
    if why := reconciler.carry_out(leader, workload, move, request.request_id).refusal:
        if making_room.WHY in why:
            raise making_room.MakingRoom(workload.name)
        return booking.refuse(leader, workload.name, workload.rules.owner, why)
    return _decided(leader, workload, next(reversed(workload.replicas.values())))


def renew(leader: LeaderState, ref: WorkloadRef) -> Decision:
    """An orphaned workload stays so: its controller has been asked to stop it."""
    workload = leader.find(ref)
    leader.renew(workload)
    return views.decision(leader, workload)


def expire_leases(leader: LeaderState) -> None:
    if leader.state.epoch.paused:
        return
    now = leader.now
    for name in [name for name, end in leader.leases.items() if end < now][:_EXPIRED_IN_A_TICK]:
        workload = leader.state.workloads[name]
        if workload.rules.on_expiry == "release":
            booking.free(leader, workload, "is released: its lease ran out")
            continue
        del leader.leases[name]
        status = replace(workload.status, phase="orphaned", wanted=0, queued=0)
        put = booking.stopping(workload.replicas.values())
        change = Changed(name, put, status=status, settled=tuple(workload.pending))
        booking.alter(leader, workload, change, "orphaned: its lease ran out")


def _paused(
    leader: LeaderState, workload: WorkloadState, gone: Sequence[Replica]
) -> WorkloadStatus | None:
    """A time limit does not run while all of a workload waits."""
    if len(gone) < len(workload.replicas) or not workload.status.queued:
        return None
    return replace(workload.status, started=None, ran_seconds=workload.ran_seconds(leader.wall))


def _ids(replicas: Sequence[Replica]) -> str:
    return replicas[0].id if len(replicas) == 1 else f"{len(replicas)} replicas"


def _decided(leader: LeaderState, workload: WorkloadState, new: Replica) -> Decision:
    return replace(views.decision(leader, workload, new), trace_id=leader.trace_id)


def _reported(
    leader: LeaderState,
    workload: WorkloadState,
    brief: bool,
    indexes: set[int],
    gone: Sequence[str],
) -> Decision:
    if not brief:
        return views.decision(leader, workload)
    members = workload.by_index.members
    changed = [replica for i in sorted(indexes) for replica in members.get(i, {}).values()]
    return views.partial(leader, workload, changed, gone)
