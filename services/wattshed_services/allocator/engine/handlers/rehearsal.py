"""Plays moves through on a transaction, as if controllers obeyed at once. It books nothing."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from wattshed_services.allocator.engine.handlers import moves
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.records import Allocation, Rules
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.siblings import Siblings

_MOST_STEPS = 50_000
_PATIENT_ATTEMPTS = 3


class Scene(NamedTuple):
    """The moves to rehearse, in order, after `freed` shards have stopped and `held` is closed."""

    moves: Sequence[tuple[WorkloadState, Rules, Move]]
    freed: Sequence[Allocation] = ()
    held: Collection[Domain] = ()


class Outcome(NamedTuple):
    """Where a replacement would go, or else the `refusal`; with neither, it was not reached."""

    allocations: tuple[Allocation, ...] = ()
    rejections: Records = ()
    refusal: Records = ()
    stops_first: bool = False


def rehearse(
    leader: LeaderState, set_up: Callable[[], Scene]
) -> Sliced[tuple[Scene, list[Outcome]]]:
    """An outcome for each move. If nodes or budgets change meanwhile, it is set up afresh."""
    attempt = 0
    while True:
        layout, scene = leader.index.layout, set_up()
        playing = _play(leader, scene)
        try:
            while leader.index.layout == layout:
                next(playing)
                if attempt < _PATIENT_ATTEMPTS:
                    yield
        except StopIteration as end:
            return scene, end.value
        attempt += 1


def _play(leader: LeaderState, scene: Scene) -> Sliced[list[Outcome]]:
    """A move that ends frees its old room, so those that found none are tried again."""
    transaction = Transaction(leader.index)
    moves.evict(leader, transaction, scene.freed)
    outcomes = [Outcome()] * len(scene.moves)
    siblings: dict[str, Siblings] = {}
    waiting, steps, progress = list(range(len(scene.moves))), 0, True
    while progress and steps < _MOST_STEPS:
        progress = False
        for number in waiting:
            workload, rules, move = scene.moves[number]
            if steps < _MOST_STEPS and _is_current(leader, workload, move):
                own = siblings.get(workload.name) or Siblings(leader.index, workload.heads())
                siblings[workload.name], before = own, outcomes[number]
                outcomes[number], spent = _try(leader, transaction, scene, rules, move, own, before)
                after = outcomes[number]
                progress |= not after.refusal or after.stops_first > before.stops_first
                steps += spent
                yield
        waiting = [number for number in waiting if outcomes[number].refusal]
    return outcomes


def _try(
    leader: LeaderState,
    transaction: Transaction,
    scene: Scene,
    rules: Rules,
    move: Move,
    siblings: Siblings,
    before: Outcome,
) -> tuple[Outcome, int]:
    stopped, start = before.stops_first, transaction.checkpoint()
    move = move._replace(staying=()) if stopped else move
    made, found = moves.search(leader, transaction, move, siblings, scene.held)
    if found.refusal and move.old and rules.break_first and not stopped:
        moves.evict(leader, transaction, move.old.allocations)
        made, found = moves.search(
            leader, transaction, move._replace(staying=()), siblings, scene.held
        )
        stopped = not (found.refusal and move.pending.cause == "update")
        if not stopped:
            transaction.rollback(start)
    if found.refusal:
        return Outcome(refusal=found.refusal, stops_first=stopped), found.steps
    if not stopped:
        moves.evict(leader, transaction, made.leaving)
    allocations = moves.allocations_of(made, found)
    siblings.put(move.pending.index, allocations)
    return Outcome(allocations, found.layouts[0].rejections, (), stopped), found.steps


def _is_current(leader: LeaderState, workload: WorkloadState, move: Move) -> bool:
    """False if another request has changed the replica since the rehearsal began."""
    if leader.state.workloads.get(workload.name) is not workload:
        return False
    now = workload.replicas.get(move.old.id) if move.old else None
    return move.old is None or (now is not None and now.allocations == move.old.allocations)
