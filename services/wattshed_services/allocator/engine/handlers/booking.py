"""The steps that every decision shares: check the size, commit, and tell."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from wattshed.messages import Decision
from wattshed_services.allocator.engine.handlers import notifications, views
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model import records, specs
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.records import (
    Changed,
    Freed,
    Placed,
    RejectionRecord,
    Replica,
    Rules,
    Template,
)
from wattshed_services.allocator.engine.model.workloads import WorkloadState, replica_id
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.search import Found

_REFUSALS_KEPT = 1_000
_ROOM_TO_GROW = 0.85
"""Of a message, what a request may fill: moves add replicas to a workload later."""
_MOST_BYTES_OF_A_REJECTION = 400
_ESTIMATE_TRUSTED = 0.8

_as_json = msgspec.json.Encoder().encode


class Asked(NamedTuple):
    template: Template
    rules: Rules
    replicas: int

    @classmethod
    def of(cls, placed: Placed) -> "Asked":
        return cls(placed.templates[-1], placed.rules, placed.status.wanted)


def describe(leader: LeaderState, found: Found) -> None:
    """Note a search's outcome for the request's trace."""
    leader.output.rejections = found.refusal or found.layouts[0].rejections
    units = sum([one.power_units for layout in found.layouts for one in layout.assignments])
    leader.output.watts = to_watts(units)


def new_replicas(uid: str, first_number: int, revision: int, found: Found) -> tuple[Replica, ...]:
    return tuple(
        Replica(
            replica_id(uid, number),
            number,
            "placed",
            tuple([one.allocation for one in layout.assignments]),
            layout.rejections,
            revision=revision,
        )
        for number, layout in enumerate(found.layouts, first_number)
    )


def book(leader: LeaderState, placed: Placed, dry_run: bool = False) -> Decision:
    """Commit a new workload, unless it is too large to store or to send."""
    view, encoded = views.decision(leader, WorkloadState(placed)), records.encode(placed)
    if misses := _too_large(leader, max(len(encoded), len(_as_json(view))), _ROOM_TO_GROW):
        return refuse(leader, placed.name, placed.rules.owner, misses, dry_run, Asked.of(placed))
    if dry_run:
        return replace(view, uid=None, dry_run=True)
    workload = enter(leader, placed, encoded)
    if placed.status.queued:
        return notifications.announce_queued(leader, workload)
    leader.record(leader.notify("workload.placed", f"{placed.name} is placed", view), workload)
    return view


def enter(leader: LeaderState, placed: Placed, encoded: bytes | None = None) -> WorkloadState:
    """Commit a new workload, and tell nobody yet."""
    leader.commit(placed, encoded)
    leader.take_uid()
    leader.refusals.pop(placed.name, None)
    leader.remember_name(placed.name)
    leader.renew(workload := leader.state.workloads[placed.name])
    if leader.history and placed.status.queued:
        leader.history.of_workload("workload.queued", f"{placed.name} joins the line", workload)
    return workload


def too_large(leader: LeaderState, placed: Placed) -> Records:
    """Why `book` would refuse it."""
    view = views.decision(leader, WorkloadState(placed))
    return _too_large(leader, max(len(records.encode(placed)), len(_as_json(view))), _ROOM_TO_GROW)


def refuse(
    leader: LeaderState,
    name: str,
    owner: str | None,
    why: Records,
    dry_run: bool = False,
    asked: Asked | None = None,
) -> Decision:
    view = views.refusal(name, owner, why, leader.trace_id)
    leader.output.rejections = why
    if dry_run:
        return replace(view, dry_run=True)
    if workload := leader.state.workloads.get(name):
        standing = views.decision(leader, workload)
        view = replace(standing, accepted=False, trace_id=view.trace_id, rejections=view.rejections)
    else:
        leader.refusals[name] = view
        leader.refusals.move_to_end(name)
        if len(leader.refusals) > _REFUSALS_KEPT:
            leader.refusals.popitem(last=False)
    event = leader.notify("workload.refused", f"{name} is refused", view)
    if leader.history:
        leader.history.of_refusal(event.message, view)
    if asked:
        # Only the list of recent decisions needs it: whoever asked knows what for.
        spec = {"name": name, "replicas": asked.replicas, **specs.as_written(*asked[:2])}
        shown = replace(event, decision=replace(view, spec=spec))
        if len(_as_json(shown)) < _ROOM_TO_GROW * leader.surroundings.max_bytes:
            leader.recent[0] = shown
    return view


def too_large_with(
    leader: LeaderState, workload: WorkloadState, change: Changed, is_move: bool
) -> Records:
    """Why a change that adds replicas cannot be made, if it would leave the workload too large."""
    state, share = leader.state, 1 if is_move else _ROOM_TO_GROW
    added = [replica for replica in change.put if replica.id not in workload.replicas]
    stored, sample = len(records.encode(change)), added[0]
    each = len(_as_json(views.replica(state, workload, sample, explained=False)))
    explained = views.REPLICAS_EXPLAINED * len(sample.rejections) * _MOST_BYTES_OF_A_REJECTION
    replicas = len(workload.replicas) + len(added)
    # Only a workload that may be near the limit is worth measuring whole.
    if not _too_large(leader, max(stored, explained + each * replicas), share * _ESTIMATE_TRUSTED):
        return ()
    later = enumerate(added, len(workload.replicas))
    parts = [views.replica(state, workload, one, i < views.REPLICAS_EXPLAINED) for i, one in later]
    size = len(_as_json([views.decision(leader, workload), *parts]))
    return _too_large(leader, max(stored, size), share)


def alter(
    leader: LeaderState, workload: WorkloadState, change: Changed, why: str, kind: str | None = None
) -> None:
    """The event is of that `kind`, if one is given."""
    indexes = {workload.replicas[replica].index for replica in change.gone}
    leader.commit(change)
    leader.to_reconcile[workload.name] = None
    views.note_health(leader.state, workload, change.put)
    if siblings := leader.siblings.get(workload.name):
        for index in indexes | {replica.index for replica in change.put}:
            head = workload.by_index.head(index)
            siblings.put(index, head.allocations if head else ())
    leader.record(notifications.announce(leader, workload, change, why, kind), workload)


def free(leader: LeaderState, workload: WorkloadState, why: str = "is released") -> None:
    name, status = workload.name, workload.status
    has_run = workload.rules.queue and status.issued and not status.queued
    leader.commit(Freed(name, workload.ran_seconds(leader.wall) if has_run else None))
    leader.forget(name)
    gone = Decision(
        name, workload.uid, True, leader.trace_id, owner=workload.rules.owner, released=True
    )
    event = leader.notify("workload.released", f"{name} {why}", gone)
    if leader.history:
        leader.history.of_workload(event.kind, event.message, workload)


def stopping(replicas: Iterable[Replica]) -> tuple[Replica, ...]:
    return tuple(replace(one, state="stopping") for one in replicas if one.state != "stopping")


def _too_large(leader: LeaderState, size: int, share: float) -> Records:
    most = leader.surroundings.max_bytes * share
    return (RejectionRecord("too_large", 0, numbers=(size, most)),) if size > most else ()
