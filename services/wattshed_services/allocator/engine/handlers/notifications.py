"""Tells watchers of a workload's changes, at a cost that follows the change."""

from wattshed.messages import Decision, Event
from wattshed_services.allocator.engine.handlers import views
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import Changed
from wattshed_services.allocator.engine.model.workloads import WorkloadState

MANY_REPLICAS = 16
"""With more, a change is announced by itself, and the whole workload only now and then."""

_SHARDS_IN_A_TICK = 1_000
_SECONDS_BETWEEN_SUMMARIES_FOR_A_REPLICA = 0.001


def announce(
    leader: LeaderState, workload: WorkloadState, change: Changed, why: str, kind: str | None
) -> Event:
    if kind:
        leader.pending_summaries.pop(workload.name, None)
        return leader.notify(kind, f"{workload.name} {why}", views.decision(leader, workload))
    if len(workload.replicas) <= MANY_REPLICAS or change.templates:
        return announce_whole(leader, workload, why)
    event = leader.notify("replica.changed", f"{workload.name}: {why}")
    event.change = views.partial(leader, workload, change.put, change.gone)
    # Programs that know only `workload.changed` get it a little later, once for many changes.
    delay = len(workload.replicas) * _SECONDS_BETWEEN_SUMMARIES_FOR_A_REPLICA
    leader.pending_summaries.setdefault(workload.name, leader.now + delay)
    return event


def announce_whole(
    leader: LeaderState, workload: WorkloadState, why: str, repeats: bool = False
) -> Event:
    leader.pending_summaries.pop(workload.name, None)
    view = views.decision(leader, workload)
    event = leader.notify("workload.changed", f"{workload.name}: {why}", view)
    event.repeats = repeats
    return event


def announce_queued(leader: LeaderState, workload: WorkloadState) -> Decision:
    view = views.decision(leader, workload)
    leader.notify("workload.queued", f"{workload.name} waits in line", view)
    return view


def note_change_of(leader: LeaderState, node: Node, why: str) -> None:
    leader.pending_notifications.update((name, why) for name, _, _ in node.bookings)


def notify_affected_workloads(leader: LeaderState) -> None:
    """Some in each tick, and each once: a lost row may have thousands, each on many nodes."""
    shards = 0
    due = [name for name, time in leader.pending_summaries.items() if time <= leader.now]
    while shards < _SHARDS_IN_A_TICK and (leader.pending_notifications or due):
        repeats = not leader.pending_notifications
        name, why = (
            (due.pop(0), "has changed") if repeats else leader.pending_notifications.popitem()
        )
        if workload := leader.state.workloads.get(name):
            announce_whole(leader, workload, why, repeats)
            shards += len(workload.replicas) * workload.current.shards
