"""A workload's beginning and end: place, dry run, explain and release."""

from msgspec.structs import replace

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Released, ReplicaRef, Workload, WorkloadRef
from wattshed_services.allocator.engine.demand import same_request
from wattshed_services.allocator.engine.handlers import admission, booking, liveness, views
from wattshed_services.allocator.engine.handlers.desk import Desk
from wattshed_services.allocator.engine.handlers.lineages import named_replica
from wattshed_services.allocator.engine.records import Changed, Placed, Standing, StoredReplica
from wattshed_services.allocator.engine.search.wording import rejections

_REQUEST_IDS_KEPT = 8


def place(desk: Desk, spec: Workload, dry_run: bool = False) -> Decision:
    if repeat := repeated(desk, spec, dry_run):
        return repeat
    (liveness.require_roll_call if dry_run else admission.require_open)(desk)
    found = booking.search(desk, spec, spec.replicas)
    if found.refusal:
        return booking.refuse(desk, spec, found.refusal, dry_run)
    uid = desk.next_uid
    return booking.book(
        desk, new_workload(desk, spec, booking.new_replicas(uid, 0, found)), dry_run
    )


def try_out(desk: Desk, spec: Workload) -> Decision:
    return place(desk, spec, dry_run=True)


def new_workload(desk: Desk, spec: Workload, replicas: tuple[StoredReplica, ...]) -> Placed:
    standing = Standing(len(replicas), (spec.request_id,) if spec.request_id else ())
    return Placed(spec, desk.next_uid, desk.trace_id, standing, replicas)


def repeated(desk: Desk, spec: Workload, dry_run: bool = False) -> Decision | None:
    """The placement that a request has had before, if it has."""
    if spec.request_id and desk.state.spent.has(spec.name, spec.request_id):
        raise InvalidRequest(
            f"this request placed {spec.name!r}, which has since been released; "
            "send a new request_id to place it again",
            "conflict",
        )
    placed = desk.state.placements.get(spec.name)
    if placed is None:
        return None
    if not same_request(placed.spec, spec):
        raise conflict(spec.name)
    if dry_run:
        return replace(views.decision(desk.state, placed), dry_run=True)
    known = placed.standing.request_ids
    if spec.request_id and spec.request_id not in known:
        request_ids = (*known, spec.request_id)[-_REQUEST_IDS_KEPT:]
        desk.commit(Changed(spec.name, replace(placed.standing, request_ids=request_ids)))
    desk.renew(placed)
    return views.decision(desk.state, placed)


def conflict(name: str) -> InvalidRequest:
    return InvalidRequest(
        f"{name!r} is already placed with another spec; "
        "release it first, scale it, or choose another name",
        "conflict",
    )


def release(desk: Desk, ref: WorkloadRef) -> Released:
    placed = desk.state.placements.get(ref.name)
    if placed is None or ref.uid not in (None, placed.uid):
        return Released(ref.name, released=False)
    booking.free(desk, placed)
    return Released(ref.name, released=True)


def explain(desk: Desk, ref: ReplicaRef) -> Decision:
    if ref.name in desk.refusals and ref.uid is None and ref.replica is None:
        return desk.refusals[ref.name]
    placed = desk.find(ref)
    about = named_replica(placed, ref.replica) if ref.replica else None
    blocked = desk.blocked[ref.name].misses() if ref.name in desk.blocked else ()
    return replace(views.decision(desk.state, placed, about), blocked=rejections(blocked))
