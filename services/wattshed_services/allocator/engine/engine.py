"""The engine's front: an input and the time go in; a reply, records and events come out."""

from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import cycle, islice
from types import GeneratorType
from typing import Any, TypeVar, assert_never

from wattshed import subjects
from wattshed.errors import WattshedError
from wattshed.subjects import Route
from wattshed_services.allocator.engine.handlers import (
    admission,
    adoption,
    calendar,
    capacity,
    dispatch,
    drains,
    facility,
    listings,
    liveness,
    making_room,
    nodes,
    notifications,
    outbox,
    placing,
    power_limits,
    readings,
    reconciler,
    replicas,
    time_limits,
    timed_caps,
    updates,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import (
    Continue,
    FacilityChanged,
    HistoryLost,
    HistoryShipped,
    Input,
    Output,
    Request,
    Submit,
    Surroundings,
    Tick,
)
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER
from wattshed_services.allocator.engine.model.records import MinutePassed
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.state import State

Message = TypeVar("Message")
Reply = TypeVar("Reply")

PAUSES_IN_A_SLICE = 16

_WAITS_FOR_WATTS_SECONDS = 1
"""Then the answer is `making_room`, before a client would take the silence for a fault."""

HANDLERS: dict[Route[Any, Any], Callable[[LeaderState, Any], Any]] = {
    subjects.PLACE: placing.place,
    subjects.DRY_RUN: placing.dry_run,
    subjects.RELEASE: placing.release,
    subjects.EXPLAIN: placing.explain,
    subjects.ADOPT: adoption.adopt,
    subjects.UPDATE: updates.update,
    subjects.TRY_UPDATE: updates.dry_run,
    subjects.SCALE: replicas.scale,
    subjects.READY: replicas.ready,
    subjects.STOPPED: replicas.stopped,
    subjects.REPLACE: replicas.replace_one,
    subjects.RENEW: replicas.renew,
    subjects.INVENTORY: nodes.hear,
    subjects.REMOVE_NODE: nodes.remove,
    subjects.DRAW: readings.take,
    subjects.REMOVE_METER: readings.remove_meter,
    subjects.CARDS: power_limits.hear,
    subjects.PREVIEW_CAP: timed_caps.preview,
    subjects.CONFIRM: facility.confirm,
    subjects.RESUME: admission.resume,
    subjects.PREVIEW: drains.preview,
    subjects.CAPACITY: capacity.report,
    subjects.WORKLOADS: listings.workloads,
    subjects.QUEUE: listings.line,
    subjects.TEAMS: listings.quotas,
    subjects.RECENT: listings.recent,
    subjects.NODES: listings.nodes,
    subjects.DOMAINS: listings.domains,
    subjects.METERS: listings.meters,
}
"""A handler gives its reply, or a generator that pauses now and then and returns the reply."""

_IN_TURN = {subjects.PLACE, subjects.ADOPT, subjects.UPDATE, subjects.SCALE, subjects.RELEASE}
"""These set what is wanted of a workload, so each waits for a long one before it on that name."""


class EngineFault(Exception):
    """A handler raised what it never should, so the state can no longer be trusted."""

    def __init__(self, request: Request) -> None:
        super().__init__(request.route.path)
        self.request = request


@dataclass(slots=True)
class _Job:
    request: Request
    began: float
    work: Sliced[Any] | None = None

    @property
    def name(self) -> str | None:
        return self.request.message.name if self.request.route in _IN_TURN else None


class Engine:
    """One term of leadership over a state. The same inputs give the same decisions.

    `seed` makes its uids, and must differ between terms. Until `listening_until` it waits to hear
    from its nodes before it places anything. `now` must never go back.
    """

    def __init__(
        self,
        state: State,
        seed: str,
        now: float,
        listening_until: float = LONG_AGO,
        *,
        records_history: bool = False,
    ) -> None:
        self.state = state
        self.leader = leader = LeaderState(state, seed, now, listening_until, records_history)
        self._jobs: deque[_Job] = deque()
        self._waiting: dict[str, deque[_Job]] = {}
        """By the name of each workload that has a job: the jobs that wait for that one."""
        self._parked: list[tuple[str, _Job]] = []
        """Jobs that wait for power limits to be lowered, each with its workload's name."""
        self._turns = cycle((self._steer, self._dispatch, self._resume))
        for workload in state.workloads.values():
            leader.renew(workload)
            if reconciler.may_be_unfinished(workload):
                leader.to_reconcile[workload.name] = None
        state.meters.inherit(now)
        readings.rejudge(leader)

    @property
    def is_busy(self) -> bool:
        """Whether `Continue` would advance a request, the line or steering."""
        leader = self.leader
        return bool(self._jobs) or dispatch.has_work(leader) or power_limits.has_work(leader)

    @property
    def next_wake(self) -> float:
        """When a `Tick` next matters to time limits, holds or the line."""
        leader, queue = self.leader, self.leader.queue
        deadline = queue.tenants.deadlines[0][0] if queue.tenants.deadlines else NEVER
        by_the_wall = min(deadline, leader.index.calendar.until) - leader.surroundings.wall_offset
        return min(by_the_wall, queue.wake_at if queue.line else NEVER)

    def step(self, given: Input, now: float) -> Output:
        """Each step is short. A request that it leaves unanswered needs `Continue`."""
        leader = self.leader
        leader.now, leader.trace_id, leader.request = now, None, None
        readings.expire(leader)
        if self.state.facility.holds:
            calendar.follow(leader)
        match given:
            case Request():
                self._begin(_Job(given, now))
            case Continue():
                self._continue()
            case Submit():
                placing.submit(leader, given.workload)
            case FacilityChanged():
                facility.put_in_force(leader, given.facility)
            case Tick():
                self._tick(given)
            case Surroundings():
                leader.surroundings = given
            case HistoryShipped():
                outbox.shipped(leader, given)
            case HistoryLost():
                outbox.lost(leader, given)
            case _:
                assert_never(given)
        output, leader.output = leader.output, Output()
        return output

    def ask(self, route: Route[Message, Reply], message: Message, now: float) -> Reply:
        """For a caller that stores nothing and has no other request. An error is raised."""
        output = self.step(Request(route, message), now)
        while output.answered is None:
            if not self.is_busy:
                raise making_room.MakingRoom(self._parked.pop()[0])
            output = self.step(Continue(), now)
        while self.is_busy:
            self.step(Continue(), now)
        if isinstance(output.reply, WattshedError):
            raise output.reply
        reply: Reply = output.reply
        return reply

    def _continue(self) -> None:
        """Steering, the line and the requests take turns."""
        for take_turn in islice(self._turns, 3):
            if take_turn():
                return

    def _steer(self) -> bool:
        did_work = self._advance_rounds(power_limits.has_work, power_limits.advance)
        self._unpark(self.leader.watts_freed_for)
        self.leader.watts_freed_for = []
        return did_work

    def _dispatch(self) -> bool:
        return self._advance_rounds(dispatch.has_work, dispatch.advance)

    def _resume(self) -> bool:
        if has_job := bool(self._jobs):
            self._advance(self._jobs.popleft())
        return has_job

    def _advance_rounds(
        self, has_work: Callable[[LeaderState], bool], advance: Callable[[LeaderState], None]
    ) -> bool:
        pauses = 0
        while pauses < PAUSES_IN_A_SLICE and has_work(self.leader):
            advance(self.leader)
            pauses += 1
        return pauses > 0

    def _unpark(self, names: Container[str]) -> None:
        self._jobs.extend(job for name, job in self._parked if name in names)
        self._parked = [(name, job) for name, job in self._parked if name not in names]

    def _begin(self, job: _Job) -> None:
        if self._waiting and job.name in self._waiting:
            self._waiting[job.name].append(job)
        else:
            self._advance(job, is_new=True)

    def _advance(self, job: _Job, is_new: bool = False) -> None:
        leader, request = self.leader, job.request
        leader.trace_id, leader.request = request.trace_id, request
        try:
            reply = self._run_a_slice(job)
        except StopIteration as end:
            reply = end.value
        except making_room.MakingRoom as error:
            reply = error
            if leader.now < job.began + _WAITS_FOR_WATTS_SECONDS:
                job.work, reply = None, job
                self._parked.append((error.name, job))
        except WattshedError as error:
            reply = error
        except Exception as error:
            raise EngineFault(request) from error
        if reply is job:
            if job.work:
                self._jobs.append(job)
            if job.name:
                self._waiting.setdefault(job.name, deque())
            return
        leader.output.answered, leader.output.reply = request, reply
        if not is_new and job.name:
            if self._waiting[job.name]:
                self._jobs.append(self._waiting[job.name].popleft())
            else:
                del self._waiting[job.name]

    def _run_a_slice(self, job: _Job) -> object:
        """The reply, or the job itself if it is unfinished."""
        leader, request = self.leader, job.request
        if job.work is None:
            if self.state.epoch.paused:
                admission.refuse_while_paused(request.route, request.message)
            reply = HANDLERS[request.route](leader, request.message)
            if not isinstance(reply, GeneratorType):
                return reply
            job.work = reply
        else:
            self.state.index.sync(leader.wall)
        for _ in range(PAUSES_IN_A_SLICE):
            next(job.work)
        return job

    def _tick(self, tick: Tick) -> None:
        leader = self.leader
        if tick.after_deafness:
            leader.restart_clocks()
        liveness.mark_lost(leader)
        notifications.notify_affected_workloads(leader)
        replicas.expire_leases(leader)
        time_limits.expire(leader)
        reconciler.sweep(leader)
        timed_caps.shed(leader)
        dispatch.tick(leader)
        making_room.tick(leader, self._waiting)
        power_limits.tick(leader)
        self._unpark({name for name, _ in self._parked})
        if leader.now - leader.minute_began >= 60:
            leader.minute_began = leader.now
            if self.state.spent:
                leader.commit(MinutePassed())
            if leader.queue.has_teams and (noted := leader.queue.usage.noted()).teams:
                leader.commit(noted)
        if leader.history:
            leader.history.tick()
        if tick.beat:
            leader.notify("beat", "")
