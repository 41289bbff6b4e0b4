"""Turns the difference between what is wanted and what is granted into steps, make before break.

A drain, a lost node and an update only change what is wanted. What to do next is read from the
state each time, so a new leader, or a second look, carries on where the last left off.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from wattshed_services.allocator.engine.handlers import (
    booking,
    liveness,
    making_room,
    moves,
    sizing,
)
from wattshed_services.allocator.engine.handlers.leader import Blocked, LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import Changed, MoveCause, Replica
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.scheduler.search import Found
from wattshed_services.allocator.engine.scheduler.siblings import Siblings

_STEPS_IN_A_SWEEP = 500
_STEPS_IN_A_MOVE = 4
"""What a move costs besides its search."""
_REPLICAS_SCANNED_IN_A_STEP = 25
_RETRY_SECONDS = 0.5
_URGENCY = {"lost": 0, "drain": 2, "update": 3}


def sweep(leader: LeaderState) -> None:
    """Reconcile the workloads that may need it, as many as a budget allows."""
    state = leader.state
    if state.epoch.paused:
        return
    if not leader.agenda:
        draining = leader.index.holds.draining if state.facility.holds else ()
        troubled = sorted({*draining, *state.lost}, key=lambda node: node.name)
        affected = (name for node in troubled for name, _, _ in node.bookings)
        leader.agenda.extend(dict.fromkeys((*leader.to_reconcile, *leader.blocked, *affected)))
    steps = 0
    while leader.agenda and steps < _STEPS_IN_A_SWEEP:
        if workload := state.workloads.get(leader.agenda.popleft()):
            steps += 1 + reconcile(leader, workload)


def reconcile(leader: LeaderState, workload: WorkloadState) -> int:
    """Look at every replica, and take each step that is allowed now. Gives the steps spent."""
    name, moving = workload.name, workload.by_index.moving
    causes = {i: _cause(leader, workload, head) for i, head in workload.heads().items()}
    urgency = {i: min(_URGENCY[c], 1 if i in moving else 9) for i, c in causes.items() if c}
    leader.due[name] = dict.fromkeys(sorted(urgency, key=urgency.__getitem__))
    steps = follow_up(leader, workload, list(moving))
    if not (leader.due[name] or workload.pending or _moving(leader, workload)):
        leader.forget_moves(name)
    return steps + len(causes) // _REPLICAS_SCANNED_IN_A_STEP


def follow_up(leader: LeaderState, workload: WorkloadState, indexes: Collection[int]) -> int:
    """After a change to some indexes, take the steps that it allows. It looks at no others."""
    _stop_superseded(leader, workload, indexes)
    blocked = leader.blocked.get(workload.name)
    if not liveness.startup_complete(leader) or (blocked and leader.now < blocked.retry_at):
        return 0
    leader.blocked.pop(workload.name, None)
    steps = 0
    refusals: dict[int, Records] = {}
    hopeless: set[int] = set()
    while steps < _STEPS_IN_A_SWEEP:
        due = (m for m in _due(leader, workload, indexes) if m.pending.index not in refusals)
        move = next((m for m in due if _is_worth_trying(workload, m, hopeless)), None)
        if move is None:
            break
        found = carry_out(leader, workload, move)
        steps += found.steps + _STEPS_IN_A_MOVE
        if found.refusal:
            refusals[move.pending.index] = found.refusal
            hopeless.add(move.template.revision)
        if making_room.WHY in found.refusal:  # a workload has one claim at a time
            break
    if refusals:
        # A search that took long is not repeated soon.
        retry_at = leader.now + _RETRY_SECONDS + steps / _STEPS_IN_A_SWEEP
        leader.blocked[workload.name] = Blocked(refusals, retry_at)
    return steps


def may_be_unfinished(workload: WorkloadState) -> bool:
    """Whether a new leader should look at it, even if its nodes are neither drained nor lost."""
    return len(workload.replicas) > 1 or len(workload.templates) > 1 or bool(workload.pending)


def carry_out(
    leader: LeaderState, workload: WorkloadState, move: Move, request_id: str | None = None
) -> Found:
    """Place a replacement, or where the rules say so, ask the old replica to stop first."""
    name, old, transaction = workload.name, move.old, moves.begin(leader, workload.name)
    if name not in leader.siblings:
        leader.siblings[name] = Siblings(leader.index, workload.heads())
    terms = Terms(allowance=moves.allowance(leader, workload, workload.rules, move, Holding()))
    move, found = moves.search(leader, transaction, move, leader.siblings[name], terms)
    booking.describe(leader, found)
    status = sizing.remembering(workload.status, request_id)
    if not found.refusal:
        change = moves.as_change(workload, move, found, sizing.running(status, leader.wall))
        if too_large := booking.too_large_with(leader, workload, change, is_move=True):
            return found._replace(refusal=too_large)
        if not making_room.may_book(leader, workload, Size(move.template, 0), found):
            return found._replace(refusal=(making_room.WHY,))
        new, cause = change.put[-1], move.pending.cause
        what = f"replaces {new.replaces}" if new.replaces else "is added"
        booking.alter(leader, workload, change, f"{new.id} {what} ({cause})")
        if old and _is_broken_gang(move) and not move.staying:
            _ask_to_stop(leader, workload, [old], f"{old.id} has lost a node, and is asked to stop")
    elif old and _stops_first(leader, workload, move, transaction):
        members = list(workload.by_index.members[old.index].values())
        ending = [old] if _is_broken_gang(move) else members
        remnants, pending = moves.vacated(workload, ending, move.pending.cause)
        change = Changed(name, (*booking.stopping(ending), *remnants), (), status, pending)
        booking.alter(leader, workload, change, f"{old.id} is asked to stop first, to make room")
        found = found._replace(refusal=())
    if not found.refusal and move.pending.index in leader.due.get(name, ()):
        del leader.due[name][move.pending.index]
    return found


def _is_broken_gang(move: Move) -> bool:
    """Its survivors serve nobody, and their nodes may be the room that its replacement needs."""
    return move.pending.cause == "lost" and move.old is not None and len(move.old.allocations) > 1


def _stops_first(
    leader: LeaderState, workload: WorkloadState, move: Move, transaction: Transaction
) -> bool:
    if move.pending.cause == "lost":
        return _is_broken_gang(move)
    if move.pending.cause != "update" or not workload.rules.break_first:
        return workload.rules.break_first
    # A drain must empty its domain in any case, but an update stops nothing in vain.
    moves.evict(leader, transaction, move.leaving)
    freed, rules = Holding(), workload.rules
    freed.count(moves.use_of(leader, move.leaving), rules, -1)
    terms = Terms(allowance=moves.allowance(leader, workload, rules, move, freed))
    _, found = moves.search(leader, transaction, move, leader.siblings[workload.name], terms)
    return not found.refusal


def _is_worth_trying(workload: WorkloadState, move: Move, hopeless: set[int]) -> bool:
    """Where one replica of a revision has found no room, so would the next, unless it differs."""
    return (
        move.template.revision not in hopeless
        or move.template.spread == "strict"
        or bool(move.staying)
        or _is_broken_gang(move)
        or (move.old is not None and workload.rules.break_first and move.pending.cause != "lost")
    )


def _cause(leader: LeaderState, workload: WorkloadState, head: Replica) -> MoveCause | None:
    state = leader.state
    if state.lost or state.facility.holds:
        nodes = _nodes(leader, head)
        if any(liveness.past_grace(leader, node) for node in nodes):
            return "lost"
        if not leader.index.holds.draining.isdisjoint(nodes):
            return "drain"
    return "update" if workload.is_outdated(head) else None


def _due(leader: LeaderState, workload: WorkloadState, first: Collection[int]) -> Iterator[Move]:
    """The moves that may be made now, most urgent first. Growth comes last."""
    waiting = workload.pending.values()
    yield from (Move(p, workload.template_to_replace(p)) for p in waiting if p.replaces)

    def must_leave(node: Node) -> bool:
        return node.state == "lost" or node in leader.index.holds.draining

    by_index, moving = workload.by_index, None
    for position, index in enumerate(chain(first, leader.due.get(workload.name, ()))):
        head = by_index.head(index)
        if head is None or not (cause := _cause(leader, workload, head)):
            continue
        moving = _moving(leader, workload) if moving is None else moving
        if cause == "lost":
            may_move = True  # it serves nobody, so it waits for no other move
        elif index in moving:
            may_move = cause == "drain" or len(_reachable(leader, workload, index)) == 1
        elif not (may_move := len(moving) < workload.rules.max_moving) and position >= len(first):
            break
        if may_move:
            yield Move.of(leader, workload, head, cause, must_leave)
    yield from (Move(p, workload.template_to_replace(p)) for p in waiting if not p.replaces)


def _moving(leader: LeaderState, workload: WorkloadState) -> set[int]:
    """The indexes that count against `max_moving`. A replica on a lost node holds up none."""
    by_index = workload.by_index

    def counts(index: int) -> bool:
        head = by_index.head(index)
        starting = head is not None and head.replaces is not None and head.state == "placed"
        return starting or len(_reachable(leader, workload, index)) > 1

    waiting = {index for index, pending in workload.pending.items() if pending.replaces}
    return waiting | set(filter(counts, by_index.moving))


def _reachable(leader: LeaderState, workload: WorkloadState, index: int) -> list[Replica]:
    members = workload.by_index.members[index].values()
    return [r for r in members if all(node.state != "lost" for node in _nodes(leader, r))]


def _stop_superseded(
    leader: LeaderState, workload: WorkloadState, indexes: Collection[int]
) -> None:
    by_index = workload.by_index
    ending = [
        replica
        for index in indexes
        if index in by_index.moving
        for replica in _superseded(leader, workload, index)
    ]
    if ending:
        why = f"{', '.join(replica.id for replica in ending[:5])} asked to stop"
        _ask_to_stop(leader, workload, ending, why)


def _superseded(leader: LeaderState, workload: WorkloadState, index: int) -> Iterator[Replica]:
    """An old replica stops once its head is ready, or on coming back from being given up."""
    head = workload.by_index.head(index)
    live = [r for r in workload.by_index.members[index].values() if r.state != "stopping"]
    if head is None or len(live) == 1:
        return
    if head.state == "placed" and head.cause == "update" and workload.is_outdated(head):
        yield head  # a later update has overtaken it before it served
        return
    given_up = {replica.replaces for replica in live if replica.cause == "lost"}
    for old in (replica for replica in live if replica is not head):
        heard = [node.state == "ready" for node in _nodes(leader, old)]
        if (head.state == "ready" and any(heard)) or (old.id in given_up and all(heard)):
            yield old


def _ask_to_stop(
    leader: LeaderState, workload: WorkloadState, replicas: Sequence[Replica], why: str
) -> None:
    remnants, pending = moves.vacated(workload, replicas, "stopped")
    change = Changed(workload.name, (*booking.stopping(replicas), *remnants), pending=pending)
    booking.alter(leader, workload, change, why)


def _nodes(leader: LeaderState, replica: Replica) -> list[Node]:
    return [leader.state.nodes[allocation.node] for allocation in replica.allocations]
