"""Which nodes are heard from, and when a silent one is given up."""

from bisect import bisect_right

from wattshed.errors import Unavailable
from wattshed_services.allocator.engine.handlers import notifications
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, Node
from wattshed_services.allocator.engine.model.records import NodeLost

_QUIET_SECONDS = 0.3


def startup_complete(leader: LeaderState) -> bool:
    """Whether enough has been heard since a start to decide.

    A refusal would be wrong while a node with room is yet to speak, and an unknown node's base
    draw is missing from its rack. So we wait for those known and a lull, though not for ever.
    """
    if leader.now >= leader.listening_until:
        return True
    nodes = leader.state.nodes.values()
    if not nodes or leader.now < leader.last_joined + _QUIET_SECONDS:
        return False
    if len(leader.state.lost) == len(nodes) or any(node.state == "unheard" for node in nodes):
        return False
    leader.listening_until = LONG_AGO
    return True


def may_act(leader: LeaderState) -> bool:
    """Whether to start, stop or limit work unasked. A restored ledger may not know what runs."""
    return not leader.state.epoch.paused and startup_complete(leader)


def require_startup(leader: LeaderState) -> None:
    if not startup_complete(leader):
        raise Unavailable("the allocator is still hearing from its nodes; try again", "starting")


def mark_heard(leader: LeaderState, node: Node) -> None:
    node.heard_at = leader.now
    if node.state == "lost":
        _turn(leader, node, None)
    if node.state != "ready":
        node.state = "ready"
        leader.state.index.note_liveness(node)


def mark_lost(leader: LeaderState) -> None:
    overdue = leader.now - leader.state.policy.lost_seconds
    for node in leader.state.nodes.values() if leader.clocks_from < overdue else ():
        if node.heard_at < overdue and node.state != "lost":
            last_heard = node.heard_at if node.heard_at > LONG_AGO else leader.clocks_from
            _turn(leader, node, last_heard + leader.surroundings.wall_offset)
    leader.suspected = _silenced_together(leader)
    still_lost = leader.state.lost
    leader.suspected_until = {n: t for n, t in leader.suspected_until.items() if n in still_lost}
    leader.suspected_until.update(dict.fromkeys(leader.suspected, leader.now))


def past_grace(leader: LeaderState, node: Node) -> bool:
    policy = leader.state.policy
    return (
        node.state == "lost"
        and node not in leader.suspected
        and leader.now - max(node.heard_at, leader.clocks_from)
        > policy.lost_seconds + policy.grace_seconds
        and leader.now - leader.suspected_until.get(node, LONG_AGO) > policy.grace_seconds
    )


def _turn(leader: LeaderState, node: Node, last_heard: float | None) -> None:
    leader.commit(NodeLost(node.name, last_heard))
    kind = "back" if last_heard is None else "lost"
    leader.notify(f"node.{kind}", f"{node.name} is {kind}", domain=f"node:{node.name}")
    notifications.note_change_of(leader, node, f"node {node.name} is {kind}")
    # What was replaced meanwhile runs twice now.
    leader.to_reconcile.update((name, None) for name, _, _ in node.bookings)


def _silenced_together(leader: LeaderState) -> set[Node]:
    """The nodes that fell silent at one time, where they were more than went on speaking.

    That is likelier the bus than the nodes. It says nothing of a node that fell silent later.
    """
    state = leader.state
    lost = sorted(state.lost, key=lambda node: node.silent_since or 0)
    times = [node.silent_since or 0 for node in lost]
    suspected: set[Node] = set()
    reached = 0
    for first, time in enumerate(times):
        end = bisect_right(times, time + state.policy.lost_seconds)
        if end - first > max(1, len(state.nodes) - end):
            suspected.update(lost[max(first, reached) : end])
            reached = end
    return suspected
