"""A workload's beginning and end: place, dry run, explain and release."""

import sys

from msgspec.structs import replace

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Released, ReplicaRef, Workload, WorkloadRef
from wattshed.units import counted
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import (
    admission,
    booking,
    dispatch,
    liveness,
    making_room,
    notifications,
    preempting,
    teams,
    views,
    waiting,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.records import (
    Changed,
    Placed,
    RejectionRecord,
    Replica,
    WorkloadStatus,
)
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.scheduler.explain import Records

_REQUEST_IDS_KEPT = 8


def place(leader: LeaderState, spec: Workload, is_dry_run: bool = False) -> Sliced[Decision]:
    check_not_spent(leader, spec.name, spec.request_id)
    if workload := leader.state.workloads.get(spec.name):
        return (yield from _repeated(leader, workload, spec, is_dry_run))
    if is_dry_run:
        liveness.require_startup(leader)
    else:
        admission.require_open(leader)
    asker, queue = _asker(leader, spec), leader.queue
    may_wait = spec.queue and not is_dry_run
    if may_wait and queue.line and not why_full(leader):
        return (yield from _wait(leader, spec, asker))
    if queue.line:
        yield from dispatch.catch_up(leader)
    found = yield from waiting.find(leader, asker, is_dry_run=is_dry_run)
    booking.describe(leader, found)
    if not found.refusal:
        replicas = booking.new_replicas(leader.next_uid, 0, 0, found)
        queue.is_due |= bool(queue.line) and not (is_dry_run or queue.is_behind(asker, leader.wall))
        placed = _record(leader, spec, asker, replicas)
        is_gated = not is_dry_run and leader.state.has_limit_ranges
        if not is_gated or making_room.may_book(leader, WorkloadState(placed), asker.size, found):
            return booking.book(leader, placed, is_dry_run)
        if not may_wait or why_full(leader):
            raise making_room.MakingRoom(spec.name)
    if not is_dry_run:
        making_room.give_up(leader, spec.name)
    why = (*why_full(leader), *found.refusal) if spec.queue else found.refusal
    if not spec.queue or why_full(leader):
        asked = booking.Asked(asker.size.template, asker.rules, spec.replicas)
        return booking.refuse(leader, spec.name, spec.owner, why, is_dry_run, asked)
    if may_wait:
        return (yield from _wait(leader, spec, asker))
    workload = WorkloadState(_record(leader, spec, asker, ()))
    entry = Entry(workload, asker.size, asker.rules, leader.wall, sys.maxsize)
    victims = yield from preempting.would_preempt(leader, entry)
    view = booking.refuse(leader, spec.name, spec.owner, why, dry_run=True)
    return replace(view, waiting=replace(views.waiting(leader, entry), victims=victims))


def submit(leader: LeaderState, spec: Workload) -> None:
    if spec.name in leader.state.workloads:
        raise conflict(spec.name)
    if full := why_full(leader):
        raise InvalidRequest(rejections(full)[0].message)
    booking.enter(leader, _record(leader, spec, _asker(leader, spec), ()))


def why_full(leader: LeaderState) -> Records:
    length = len(leader.queue.line)
    has_room = length < leader.state.facility.settings.max_waiting
    return () if has_room else (RejectionRecord("queue_full", 0, numbers=(length,)),)


def dry_run(leader: LeaderState, spec: Workload) -> Sliced[Decision]:
    return place(leader, spec, is_dry_run=True)


def check_not_spent(leader: LeaderState, name: str, request_id: str | None) -> None:
    if request_id and leader.state.spent.has(name, request_id):
        raise _released(name)


def _check_it_is_there(leader: LeaderState, workload: WorkloadState) -> None:
    """Its lease may run out while its answer is worked out."""
    if leader.state.workloads.get(workload.name) is not workload:
        raise _released(workload.name)


def _released(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"this request placed {name!r}, which has since been released; "
        "send a new request_id to place it again",
        "conflict",
    )


def confirm_again(leader: LeaderState, workload: WorkloadState, request_id: str | None) -> None:
    """A request that finds its workload there renews it, and is known from now on."""
    known = workload.status.request_ids
    if request_id and request_id not in known:
        status = replace(workload.status, request_ids=(*known, request_id)[-_REQUEST_IDS_KEPT:])
        leader.commit(Changed(workload.name, status=status))
    leader.renew(workload)


def conflict(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"{name!r} is already placed with another spec; "
        "update it, scale it, release it first, or choose another name",
        "conflict",
    )


def release(leader: LeaderState, ref: WorkloadRef) -> Released:
    workload = leader.state.workloads.get(ref.name)
    if workload is None or ref.uid not in (None, workload.uid):
        return Released(ref.name, released=False)
    booking.free(leader, workload)
    return Released(ref.name, released=True)


def explain(leader: LeaderState, ref: ReplicaRef) -> Sliced[Decision]:
    if ref.name in leader.refusals and ref.uid is None and ref.replica is None:
        return leader.refusals[ref.name]
    yield from waiting.explain_one(leader, ref.name)
    workload = leader.find(ref)
    view = views.decision(leader, workload, workload.replica(ref.replica) if ref.replica else None)
    if blocked := leader.blocked.get(ref.name):
        view.blocked = rejections(blocked.of())
    return view


def _asker(leader: LeaderState, spec: Workload) -> Asker:
    asker = Asker(spec.name, specs.rules_of(spec), Size(specs.template_of(spec), spec.replicas))
    teams.check(leader, asker.rules)
    return asker


def _record(
    leader: LeaderState, spec: Workload, asker: Asker, replicas: tuple[Replica, ...]
) -> Placed:
    """With no replicas, it waits."""
    count, wall = spec.replicas, leader.wall
    status = WorkloadStatus(
        *(count, count, len(replicas), (spec.request_id,) if spec.request_id else ()),
        queued=count - len(replicas),
        since=wall,
        started=wall if replicas else None,
    )
    known_by = spec.name, leader.next_uid, leader.trace_id
    return Placed(*known_by, (asker.size.template,), asker.rules, status, replicas)


def _wait(leader: LeaderState, spec: Workload, asker: Asker) -> Sliced[Decision]:
    workload = booking.enter(leader, _record(leader, spec, asker, ()))
    yield from waiting.take_turn(leader, workload)
    _check_it_is_there(leader, workload)
    if workload.status.queued:
        return notifications.announce_queued(leader, workload)
    return views.decision(leader, workload)


def _repeated(
    leader: LeaderState, workload: WorkloadState, spec: Workload, is_dry_run: bool
) -> Sliced[Decision]:
    status = workload.status
    is_same = (
        specs.same_template(workload.current, specs.template_of(spec))
        and workload.rules == specs.rules_of(spec)
        and spec.replicas in (status.asked, status.wanted)
    )
    # A late copy of the first request may come after an update.
    was_updated = bool(status.change_ids) or len(workload.templates) > 1 or status.current != (0,)
    if not (is_same or (was_updated and spec.request_id in status.request_ids)):
        raise conflict(spec.name)
    if not is_dry_run:
        confirm_again(leader, workload, spec.request_id)
    yield from waiting.explain_one(leader, spec.name)
    _check_it_is_there(leader, workload)
    view = replace(views.decision(leader, workload), dry_run=is_dry_run)
    if (there := len(workload.heads()) + workload.status.queued) != spec.replicas:
        view.warnings += (
            f"it was placed already and has {counted(there, 'replica')}, not the "
            f"{spec.replicas:,} that this request asks for; scale it to change that",
        )
    return view
