"""Plays moves through on a transaction, as if controllers obeyed at once. It books nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from wattshed_services.allocator.engine.handlers import moves
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.model.records import Allocation, Rules
from wattshed_services.allocator.engine.model.slices import Sliced, patiently
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.scheduler.search import Found
from wattshed_services.allocator.engine.scheduler.siblings import Siblings

_MOST_STEPS = 50_000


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
    return patiently(lambda: _Rehearsal(leader, set_up()).play(), lambda: leader.index.layout)


class _Rehearsal:
    def __init__(self, leader: LeaderState, scene: Scene) -> None:
        self._leader, self._scene = leader, scene
        self._transaction = moves.begin(leader)
        self._siblings: dict[str, Siblings] = {}
        self._changes: defaultdict[str, Holding] = defaultdict(Holding)
        """By team."""
        self._steps = 0

    def play(self) -> Sliced[tuple[Scene, list[Outcome]]]:
        """A move that ends frees its old room, so those that found none are tried again."""
        scene = self._scene
        moves.evict(self._leader, self._transaction, scene.freed)
        outcomes = [Outcome()] * len(scene.moves)
        waiting, progress = list(range(len(scene.moves))), True
        while progress and self._steps < _MOST_STEPS:
            progress = False
            for number in waiting:
                workload, rules, move = scene.moves[number]
                if self._steps < _MOST_STEPS and _is_current(self._leader, workload, move):
                    stopped = outcomes[number].stops_first
                    outcomes[number] = after = self._try(workload, rules, move, stopped)
                    progress |= not after.refusal or after.stops_first > stopped
                    yield
            waiting = [number for number in waiting if outcomes[number].refusal]
        return scene, outcomes

    def _try(self, workload: WorkloadState, rules: Rules, move: Move, stopped: bool) -> Outcome:
        start = self._transaction.checkpoint()
        made, found = self._search(workload, rules, move._replace(staying=()) if stopped else move)
        if found.refusal and move.old and rules.break_first and not stopped:
            self._free(move.old.allocations, rules)
            made, found = self._search(workload, rules, move._replace(staying=()))
            stopped = not (found.refusal and move.pending.cause == "update")
            if not stopped:
                self._transaction.rollback(start)
                self._count(move.old.allocations, rules, 1)
        if found.refusal:
            return Outcome(refusal=found.refusal, stops_first=stopped)
        if not stopped:
            self._free(made.leaving, rules)
        self._count([one.allocation for one in found.layouts[0].assignments], rules, 1)
        allocations = moves.allocations_of(made, found)
        self._siblings[workload.name].put(move.pending.index, allocations)
        return Outcome(allocations, found.layouts[0].rejections, (), stopped)

    def _search(self, workload: WorkloadState, rules: Rules, move: Move) -> tuple[Move, Found]:
        leader, name = self._leader, workload.name
        if name not in self._siblings:
            self._siblings[name] = Siblings(leader.index, workload.heads())
        allowance = moves.allowance(leader, workload, rules, move, self._changes[rules.team])
        terms = Terms(allowance=allowance, also_held=self._scene.held)
        made, found = moves.search(leader, self._transaction, move, self._siblings[name], terms)
        self._steps += found.steps
        return made, found

    def _free(self, allocations: Sequence[Allocation], rules: Rules) -> None:
        moves.evict(self._leader, self._transaction, allocations)
        self._count(allocations, rules, -1)

    def _count(self, allocations: Sequence[Allocation], rules: Rules, times: int) -> None:
        self._changes[rules.team].count(moves.use_of(self._leader, allocations), rules, times)


def _is_current(leader: LeaderState, workload: WorkloadState, move: Move) -> bool:
    """False if another request has changed the replica since the rehearsal began."""
    if leader.state.workloads.get(workload.name) is not workload:
        return False
    now = workload.replicas.get(move.old.id) if move.old else None
    return move.old is None or (now is not None and now.allocations == move.old.allocations)
