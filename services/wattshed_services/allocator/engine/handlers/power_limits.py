"""Steers cards' power limits: hears hosts' reports, sets targets in rounds, and sends commands."""

import math
from itertools import islice

from wattshed.errors import InvalidRequest
from wattshed.messages import CardReport, Limits
from wattshed_services.allocator.engine.handlers import liveness, making_room, timed_caps
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.host_limits import TOLERANCE_WATTS, Board, HostLimits
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.model.records import RevisionsTaken
from wattshed_services.allocator.engine.model.slices import Sliced, finish
from wattshed_services.allocator.engine.steering import commands
from wattshed_services.allocator.engine.steering.targets import Outlook, Survey

IGNORING_SECONDS = 5
"""A host that has confirmed nothing for so long is no longer counted on."""

_ROUND_SECONDS = 2
_ROUND_SECONDS_FOR_A_HOST = 0.0005
_REPEAT_SECONDS = 0.5
_REVISIONS_TAKEN_AT_ONCE = 1 << 20
_MOST_REVISION_BELIEVED = 1 << 48
_HOSTS_BETWEEN_PAUSES = 16
_RAISES_TRIED_AT_ONCE = 128
_UNPINNED_WATTS = 3


def hear(leader: LeaderState, report: CardReport) -> None:
    control, node = leader.control, leader.state.nodes.get(report.node)
    if node is None or (host := control.hosts.get(node)) is None:
        raise InvalidRequest(f"no node named {report.node!r} has a card with limit_range_watts")
    if fault := host.fault_in(report):
        raise InvalidRequest(f"the report of {node.name} is dropped, since {fault}")
    if report.revision > control.revision:
        if report.revision < _MOST_REVISION_BELIEVED:  # as after a restore from a backup
            control.revision = host.host_revision = report.revision
        raise InvalidRequest(f"{node.name} reports the revision {report.revision}, never sent")
    host.hear(report, leader.now)
    if leader.history:
        leader.history.samples.hear_cards(node)
    if host.is_confirmed:
        control.unconfirmed.pop(node, None)
        if host.is_ignoring:
            _turn(leader, node, is_ignoring=False)
    else:
        control.unconfirmed[node] = None
    control.has_news |= bool(leader.queue.claims.awaiting_watts)
    _recount(leader, node)


def round_seconds(leader: LeaderState) -> float:
    return max(_ROUND_SECONDS, len(leader.control.hosts) * _ROUND_SECONDS_FOR_A_HOST)


def has_work(leader: LeaderState) -> bool:
    if not leader.state.has_limit_ranges:  # asking for `control` would sync the index
        return False
    control = leader.control
    is_due = control.round or control.urgent or control.has_news or leader.now >= control.round_at
    return bool(control.hosts and is_due) and liveness.may_act(leader)


def advance(leader: LeaderState) -> None:
    """One step of whatever is most urgent."""
    control = leader.control
    if control.urgent:
        _cut(leader, list(control.urgent))
        control.urgent.clear()
    elif control.has_news:
        control.has_news = False
        making_room.wake_those_with_room(leader)
        _command(leader, list(islice(control.raising, _RAISES_TRIED_AT_ONCE)))
    else:
        control.round = control.round or _round(leader)
        try:
            next(control.round)
        except StopIteration:
            control.round = None


def tick(leader: LeaderState) -> None:
    control, now = leader.control, leader.now
    if not (control.hosts and liveness.may_act(leader)):
        return
    for node in list(control.unconfirmed):
        host = control.hosts[node]
        if (
            not host.is_ignoring
            and now - max(host.waiting_since, leader.clocks_from) > IGNORING_SECONDS
        ):
            _turn(leader, node, is_ignoring=True)
            _recount(leader, node)
        if now >= host.repeat_at:
            # A host ignores a revision that it has had, whether or not it carried that out.
            _send(leader, node, host.told, is_repeat=host.host_revision < host.revision)
    control.has_news |= bool(control.raising)


def _outlook(leader: LeaderState) -> Outlook:
    return Outlook(*making_room.awaited(leader), timed_caps.deficits(leader))


def _round(leader: LeaderState) -> Sliced[None]:
    """It is dropped if the layout changes, which makes another due."""
    control, index = leader.control, leader.state.index
    nodes, layout = list(control.hosts), index.layout
    control.round_at = leader.now + round_seconds(leader)
    survey = Survey(leader.state, control)
    for _ in survey.gather(nodes, _outlook(leader)):
        yield
        if index.layout != layout:
            return
    survey.aim(_outlook(leader))
    for first in range(0, len(nodes), _HOSTS_BETWEEN_PAUSES):
        _command(leader, nodes[first : first + _HOSTS_BETWEEN_PAUSES])
        yield
        if index.layout != layout:
            return


def _cut(leader: LeaderState, nodes: list[Node]) -> None:
    """Nothing rises past its floor here, as the rest of a gang is not looked at."""
    control, outlook = leader.control, _outlook(leader)
    survey = Survey(leader.state, control)
    finish(survey.gather(nodes, outlook))
    survey.aim(outlook)
    for node in nodes:
        for board in control.hosts[node].boards.values():
            if board.target and board.floor:
                board.target = min(board.target, max(board.told or 0, board.floor))
    _command(leader, nodes)


def _command(leader: LeaderState, nodes: list[Node]) -> None:
    if not nodes:
        return
    control, power, outlook = leader.control, leader.state.index.power, _outlook(leader)
    for node in nodes:
        limits, is_held_back = commands.next_limits(power, control, node, outlook)
        control.raising.pop(node, None)
        if is_held_back:
            control.raising[node] = None
        if limits != control.hosts[node].told:
            _send(leader, node, limits)


def _send(
    leader: LeaderState, node: Node, limits: dict[str, float], *, is_repeat: bool = False
) -> None:
    control = leader.control
    host = control.hosts[node]
    if not is_repeat:
        control.revision += 1
        if control.revision > leader.state.revisions.last:
            leader.commit(RevisionsTaken(control.revision + _REVISIONS_TAKEN_AT_ONCE))
        host.tell(control.revision, limits, leader.now)
        control.unconfirmed[node] = None
        _recount(leader, node)
    host.repeat_at = leader.now + (IGNORING_SECONDS if host.is_ignoring else _REPEAT_SECONDS)
    leader.output.commands.append(Limits(node.name, host.revision, limits))


def _turn(leader: LeaderState, node: Node, *, is_ignoring: bool) -> None:
    control = leader.control
    control.hosts[node].is_ignoring, control.urgent[node] = is_ignoring, None
    if is_ignoring:
        control.ignoring[node] = None
    else:
        del control.ignoring[node]
    kind, what = ("ignored", "does not confirm") if is_ignoring else ("obeyed", "again confirms")
    leader.notify(f"limits.{kind}", f"{node.name} {what} its limits", domain=f"node:{node.name}")


def _recount(leader: LeaderState, node: Node) -> None:
    """What steering cannot take back goes into the plan, so that no grant waits for it."""
    control = leader.control
    host = control.hosts[node]
    pinned = {name: units for name, b in host.boards.items() if (units := _pin(host, name, b))}
    if pinned != host.pinned:
        host.pinned = pinned
        leader.state.index.rebook(node)
    control.recount(node, leader.now)


def _pin(host: HostLimits, name: str, board: Board) -> int:
    if host.is_ignoring:
        watts = board.exposure
    elif board.overshoot and board.floor and board.ceiling < board.floor + TOLERANCE_WATTS:
        watts = board.ceiling + board.overshoot
    else:
        return 0
    units, before = to_units(math.ceil(watts)), host.pinned.get(name, 0)
    return before if 0 < before - units < to_units(_UNPINNED_WATTS) else units
