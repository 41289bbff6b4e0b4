"""A workload's beginning and end: place, dry run, explain and release."""

from msgspec.structs import replace

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Released, ReplicaRef, Workload, WorkloadRef
from wattshed.units import counted
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import admission, booking, liveness, views
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.records import Changed, Placed, WorkloadStatus
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.scheduler import Demand

_REQUEST_IDS_KEPT = 8


def place(leader: LeaderState, spec: Workload, is_dry_run: bool = False) -> Sliced[Decision]:
    check_not_spent(leader, spec.name, spec.request_id)
    if workload := leader.state.workloads.get(spec.name):
        return _repeated(leader, workload, spec, is_dry_run)
    if is_dry_run:
        liveness.require_startup(leader)
    else:
        admission.require_open(leader)
    template = specs.template_of(spec)
    leader.state.index.sync(leader.wall)
    found = yield from leader.state.scheduler.find(Demand(template, spec.replicas), leader.now)
    booking.describe(leader, found)
    if found.refusal:
        return booking.refuse(leader, spec.name, spec.owner, found.refusal, is_dry_run)
    uid, count = leader.next_uid, spec.replicas
    status = WorkloadStatus(count, count, count, (spec.request_id,) if spec.request_id else ())
    replicas, rules = booking.new_replicas(uid, 0, 0, found), specs.rules_of(spec)
    placed = Placed(spec.name, uid, leader.trace_id, (template,), rules, status, replicas)
    return booking.book(leader, placed, is_dry_run)


def dry_run(leader: LeaderState, spec: Workload) -> Sliced[Decision]:
    return place(leader, spec, is_dry_run=True)


def check_not_spent(leader: LeaderState, name: str, request_id: str | None) -> None:
    if request_id and leader.state.spent.has(name, request_id):
        raise InvalidRequest(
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


def explain(leader: LeaderState, ref: ReplicaRef) -> Decision:
    if ref.name in leader.refusals and ref.uid is None and ref.replica is None:
        return leader.refusals[ref.name]
    workload = leader.find(ref)
    view = views.decision(leader, workload, workload.replica(ref.replica) if ref.replica else None)
    if blocked := leader.blocked.get(ref.name):
        view.blocked = rejections(blocked.of())
    return view


def _repeated(
    leader: LeaderState, workload: WorkloadState, spec: Workload, is_dry_run: bool
) -> Decision:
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
    view = replace(views.decision(leader, workload), dry_run=is_dry_run)
    if (there := len(workload.heads())) != spec.replicas:
        view.warnings += (
            f"it was placed already and has {counted(there, 'replica')}, not the "
            f"{spec.replicas:,} that this request asks for; scale it to change that",
        )
    return view
