"""What a controller says of a placed workload: scale, ready, stopped, replace and renew.

Each is safe to repeat: a request that has already had its effect changes nothing.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, ReplicaRef, Scale, Stopped, WorkloadRef
from wattshed_services.allocator.engine.handlers import admission, booking, lineages, moves, views
from wattshed_services.allocator.engine.handlers.desk import Desk
from wattshed_services.allocator.engine.records import Changed, Placed, StoredReplica, Vacancy

_EXPIRED_IN_A_TICK = 500


def scale(desk: Desk, request: Scale) -> Decision:
    placed = _unorphaned(desk, request)
    heads = lineages.heads(placed)
    oldest_first = [r.lineage for r in placed.replicas if heads.get(r.lineage) is r]
    vacant = [vacancy.lineage for vacancy in placed.standing.vacancies]
    living = [*oldest_first, *vacant]
    named = [r.lineage for replica_id in request.stop for r in _named(placed, replica_id)]
    if request.replicas > len(living):
        return _scale_up(desk, placed, request.replicas - len(living), request.replicas)
    in_turn = dict.fromkeys((*(n for n in named if n in living), *reversed(living)))
    if ending := set(list(in_turn)[: len(living) - request.replicas]):
        vacancies = tuple(v for v in placed.standing.vacancies if v.lineage not in ending)
        change = Changed(
            request.name,
            replace(placed.standing, vacancies=vacancies),
            lineages.stopping(r for r in placed.replicas if r.lineage in ending),
        )
        booking.alter(desk, change, f"scaled down to {request.replicas}")
    return _current(desk, request.name)


def _scale_up(desk: Desk, placed: Placed, more: int, total: int) -> Decision:
    spec, issued = placed.spec, placed.standing.issued
    if total * spec.shards > limits.SHARDS_IN_ALL:
        raise InvalidRequest(
            f"replicas: a workload has at most {limits.SHARDS_IN_ALL:,} shards; ask for fewer"
        )
    admission.require_open(desk)
    found = booking.search(desk, spec, more, lineages.siblings(placed))
    added = booking.new_replicas(placed.uid, issued, found)
    change = Changed(spec.name, replace(placed.standing, issued=issued + more), added)
    misses = found.refusal or booking.grow(
        desk, placed, change, f"scaled up to {total}", moving=False
    )
    return booking.refuse(desk, spec, misses) if misses else _current(desk, spec.name, added[0])


def ready(desk: Desk, ref: ReplicaRef) -> Decision:
    placed = desk.find(ref)
    meant = _named(placed, ref.replica) if ref.replica else placed.replicas
    if put := tuple(replace(r, state="ready") for r in meant if r.state == "placed"):
        booking.alter(desk, Changed(ref.name, placed.standing, put), f"{_ids(put)} ready")
        moves.advance(desk, ref.name)
    return _current(desk, ref.name)


def stopped(desk: Desk, request: Stopped) -> Decision:
    placed = desk.find(request)
    asked = [r for r in placed.replicas if r.state == "stopping" or request.force]
    if gone := _named(placed, request.replica) if request.replica else asked:
        change = Changed(request.name, placed.standing, gone=tuple(r.id for r in gone))
        booking.alter(desk, change, f"{_ids(gone)} stopped")
        desk.blocked.pop(request.name, None)
        moves.advance(desk, request.name)
    return _current(desk, request.name)


def replace_one(desk: Desk, ref: ReplicaRef) -> Decision:
    placed = _unorphaned(desk, ref)
    heads = list(lineages.heads(placed).values())
    meant = _named(placed, ref.replica) if ref.replica else heads[:1]
    if not meant or meant[0] not in heads:
        return _current(desk, ref.name)
    admission.require_open(desk)
    (old,) = meant
    if misses := moves.move(desk, placed, Vacancy(old.lineage, old.id, "replace"), old).refusal:
        return booking.refuse(desk, placed.spec, misses)
    return _current(desk, ref.name, desk.state.placements[ref.name].replicas[-1])


def renew(desk: Desk, ref: WorkloadRef) -> Decision:
    """An orphaned workload stays so: its controller has been asked to stop it."""
    desk.renew(desk.find(ref))
    return _current(desk, ref.name)


def expire_leases(desk: Desk) -> None:
    if desk.state.epoch.paused:
        return
    now = desk.now
    for name in [name for name, end in desk.leases.items() if end < now][:_EXPIRED_IN_A_TICK]:
        placed = desk.state.placements[name]
        if placed.spec.on_expiry == "release":
            booking.free(desk, placed, "is released: its lease ran out")
        else:
            del desk.leases[name]
            standing = replace(placed.standing, orphaned=True, vacancies=())
            change = Changed(name, standing, lineages.stopping(placed.replicas))
            booking.alter(desk, change, "orphaned: its lease ran out")


def _unorphaned(desk: Desk, ref: WorkloadRef) -> Placed:
    placed = desk.find(ref)
    if placed.standing.orphaned:
        raise InvalidRequest(
            f"{ref.name!r} is orphaned, since its lease ran out; release it and place it again",
            "conflict",
        )
    return placed


def _named(placed: Placed, replica_id: str) -> list[StoredReplica]:
    """The replica, or none if it is already gone."""
    if lineages.was_issued(placed, replica_id):
        return [replica for replica in placed.replicas if replica.id == replica_id]
    return [lineages.named_replica(placed, replica_id)]


def _ids(replicas: Sequence[StoredReplica]) -> str:
    return replicas[0].id if len(replicas) == 1 else f"{len(replicas)} replicas"


def _current(desk: Desk, name: str, decided: StoredReplica | None = None) -> Decision:
    view = views.decision(desk.state, desk.state.placements[name], decided)
    return replace(view, trace_id=desk.trace_id) if decided else view
