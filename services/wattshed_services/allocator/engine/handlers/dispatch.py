"""Rounds: each goes through the line in order, and starts, preempts and reserves.

There is one round at a time. It pauses like a long request, and whoever needs its outcome helps
it to its end.
"""

from collections.abc import Iterable

from wattshed_services.allocator.engine.handlers import (
    liveness,
    making_room,
    preempting,
    reserving,
    starting,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.nodes import NEVER
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.line import FRONT
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.victims import may_have_victims

_SWEEP_SECONDS = 60
"""With no ticks, as in a simulation, a sweep of a long line goes on after this."""
_WORK_ON_PREEMPTION = 20_000
_WORK_RESUMES_SECONDS = 0.25


def has_work(leader: LeaderState) -> bool:
    queue = leader.queue
    return queue.round is not None or (queue.is_due and _may_start(leader))


def advance(leader: LeaderState) -> None:
    """Up to the next pause of the round, which is begun if it is only due."""
    queue = leader.queue
    queue.round = queue.round or _Round(leader).run()
    leader.state.index.sync(leader.wall)
    trace_id, leader.trace_id = leader.trace_id, None
    try:
        next(queue.round)
    except StopIteration:
        queue.round = None
    leader.trace_id = trace_id


def catch_up(leader: LeaderState) -> Sliced[None]:
    """Until the line has had what it is due, and the reservation is known."""
    queue = leader.queue
    if queue.round and queue.is_due:
        yield from _finish_round(leader)
    if has_work(leader):
        yield from _finish_round(leader)
    if queue.unreserved and _may_start(leader):
        queue.round = queue.round or reserving.settle(leader)
        yield from _finish_round(leader)


def tick(leader: LeaderState) -> None:
    queue = leader.queue
    queue.line.ticks_unsorted += 1
    leader.state.index.sync(leader.wall)
    if queue.has_teams:
        queue.usage.advance(leader.wall)
    has_changed = queue.round_saw != queue.version or leader.now >= queue.wake_at
    if queue.line and (has_changed or queue.unswept or queue.line.needs_sorting):
        queue.is_due = True


def _finish_round(leader: LeaderState) -> Sliced[None]:
    queue = leader.queue
    advance(leader)
    under_way = queue.round
    while under_way and queue.round is under_way:
        yield
        if queue.round is under_way:
            advance(leader)


def _may_start(leader: LeaderState) -> bool:
    return not leader.surroundings.store_shortage and liveness.may_act(leader)


class _Round:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._queue = leader, leader.queue
        self._has_reservation = False
        """Whether one that was passed in this round has it, so that it binds the rest."""
        self._work = self._starts = 0

    def run(self) -> Sliced[None]:
        leader, queue, line = self._leader, self._queue, self._queue.line
        has_changed = queue.round_saw != queue.version
        queue.is_due, queue.wake_at, queue.round_saw = False, NEVER, queue.version
        if line.needs_sorting:
            yield from line.sort(queue.order(leader.wall))
        queue.probes.begin_round()
        for claim in list(queue.claims.awaiting_watts.values()):
            if claim.entry in line:
                yield from starting.resume(leader, claim.entry)
        for entry in preempting.under_way(leader):
            yield from preempting.follow_up(leader, entry)
        while not (yield from self._go_through_the_front()):
            if self._starts >= FRONT:
                queue.is_due = True
                return
        if has_changed or queue.unswept:
            yield from self._sweep(line.behind_the_front if has_changed else queue.unswept)
        if not (self._has_reservation or queue.unreserved):
            queue.claims.reservation = None

    def _go_through_the_front(self) -> Sliced[bool]:
        """False if a start has changed the order, or brought others to the front."""
        queue = self._queue
        front, starts = queue.line.front(queue.order(self._leader.wall)), self._starts
        queue.unreserved, self._has_reservation = [], False
        is_short = len(front) == len(queue.line)
        for entry in front:
            if (yield from self._offer(entry)):
                yield
                if queue.has_teams or entry.workload.status.queued:
                    return False
        return is_short or starts == self._starts

    def _sweep(self, unswept: int) -> Sliced[None]:
        """Some from behind the front may fit where none of the front does."""
        queue = self._queue
        behind: Iterable[Entry] = queue.line.next_behind() if unswept else ()
        queue.unswept = max(unswept - FRONT, 0)
        for entry in behind:
            yield from self._offer(entry)
        if queue.unswept:
            queue.wake_at = min(queue.wake_at, self._leader.now + _SWEEP_SECONDS)

    def _offer(self, entry: Entry) -> Sliced[bool]:
        """Says whether it started."""
        leader, queue, state = self._leader, self._queue, self._leader.state
        name, awaiting = entry.workload.name, queue.claims.awaiting_watts
        has_room = name in queue.claims.of_preemptors or name in awaiting
        if has_room or entry not in queue.line or entry.too_large:
            return False
        if len(awaiting) >= making_room.MOST_AWAITING:
            queue.wake_at = min(queue.wake_at, leader.now + _WORK_RESUMES_SECONDS)
            return False
        if entry.judged_in < 0 or (entry.never_fits and entry.judged_in != state.index.layout):
            yield from reserving.judge(leader, entry)
        if entry.never_fits:
            return False
        has_quota = queue.uses.may_take(state.teams.allowance(entry.rules), entry.size)
        if has_quota and queue.probes.may_fit(entry.size, leader.now):
            yield from self._reserve()
            if (yield from starting.start(leader, entry, is_behind=self._has_reservation)):
                self._starts += 1
                return True
            if name in awaiting:
                return False
        if queue.tenants.preemptible and (yield from self._preempt(entry)):
            return False
        if has_quota and not self._has_reservation:
            queue.unreserved.append(entry)
        return False

    def _reserve(self) -> Sliced[None]:
        if self._queue.unreserved:
            yield from reserving.settle(self._leader)
            self._has_reservation = self._queue.claims.reservation is not None

    def _preempt(self, entry: Entry) -> Sliced[bool]:
        leader, queue = self._leader, self._queue
        guaranteed = queue.order(leader.wall).is_guaranteed(entry.rules, entry.size)
        if not may_have_victims(leader.state, queue.tenants, entry, guaranteed):
            return False
        if self._work > _WORK_ON_PREEMPTION:
            queue.wake_at = min(queue.wake_at, leader.now + _WORK_RESUMES_SECONDS)
            return False
        yield from self._reserve()
        self._work += yield from preempting.preempt(leader, entry, is_behind=self._has_reservation)
        return entry.workload.name in queue.claims.of_preemptors
