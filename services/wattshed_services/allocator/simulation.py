"""Runs jobs through the engine on a simulated clock, with a controller that obeys at once."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from wattshed import subjects
from wattshed.errors import InvalidRequest, WattshedError
from wattshed.messages import (
    Facility,
    Ready,
    Rejection,
    Shard,
    Stopped,
    Workload,
    WorkloadListing,
    WorkloadRef,
)
from wattshed.subjects import Route
from wattshed_services.allocator.engine.handlers import teams, views, warnings
from wattshed_services.allocator.engine.index import capacity
from wattshed_services.allocator.engine.io import Continue, Input, Output, Request, Submit, Tick
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Use
from wattshed_services.allocator.engine.model.records import Replica
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import Cluster

_FOR_EVER = "3650d"
_LEAST_STEP_SECONDS = 1e-3


class Job(NamedTuple):
    """It is submitted so many seconds after the start, and `runs` so many if nothing stops it."""

    workload: Workload
    submit: float
    runs: float


@dataclass(slots=True)
class Run:
    """Replicas that started together and ended together. `watts` are planned."""

    start: float
    end: float
    shards: tuple[Shard, ...]
    gpus: float
    watts: float
    preempted_by: str | None = None


@dataclass(slots=True)
class Outcome:
    """`why` says what kept a job that has not `finished` in the line."""

    runs: list[Run] = field(default_factory=list)
    finished: bool = False
    timed_out: bool = False
    why: tuple[Rejection, ...] = ()


class Result(NamedTuple):
    """By job, and what the hall has to give."""

    outcomes: dict[str, Outcome]
    gpus: float
    watts: float


class JobError(InvalidRequest):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def simulate(
    cluster: Cluster,
    jobs: Sequence[Job],
    start: float,
    progress: Callable[[int], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> Result:
    """`start` is wall-clock time. `progress` is told how many jobs have ended."""
    return _Simulation(cluster, jobs, start, warn).run(progress)


@dataclass(slots=True)
class _Progress:
    """Each replica has its own run time to do. `left` holds what those that wait have yet to."""

    job: Job
    left: list[float]
    outcome: Outcome = field(default_factory=Outcome)
    running: dict[str, tuple[Run, float]] = field(default_factory=dict)
    """By replica: its run, and when it will have done its work."""


class _Simulation:
    def __init__(
        self, cluster: Cluster, jobs: Sequence[Job], start: float, warn: Callable[[str], None]
    ) -> None:
        # Nodes and meters are heard once, and stay as they were.
        facility = replace(cluster.facility or Facility(), lost_after=_FOR_EVER)
        facility = replace(facility, measured_fresh=_FOR_EVER, peak_window=_FOR_EVER)
        self._engine = engine_for(replace(cluster, facility=facility), 0, warn=warn, wall=start)
        for warning in warnings.of_facility(self._engine.leader):
            warn(warning)
        for job in jobs:
            try:
                teams.check(self._engine.leader, specs.rules_of(job.workload))
            except InvalidRequest as error:
                raise JobError(job.workload.name, error.message) from None
        self._arrivals = deque(sorted(jobs, key=lambda job: job.submit))
        self._jobs = {j.workload.name: _Progress(j, [j.runs] * j.workload.replicas) for j in jobs}
        self._ends: list[tuple[float, str, str]] = []
        self._changed: deque[str] = deque()
        self._now, self._ended = 0.0, 0

    def run(self, progress: Callable[[int], None]) -> Result:
        engine = self._engine
        while (time := self._next_time()) < math.inf:
            self._now = max(time, self._now)
            while self._ends and self._ends[0][0] <= self._now:
                self._finish(*heapq.heappop(self._ends)[1:])
            while self._arrivals and self._arrivals[0].submit <= self._now:
                self._submit(self._arrivals.popleft().workload)
            self._step(Tick())
            self._obey()
            while engine.is_busy:
                self._step(Continue())
                self._obey()
            progress(self._ended)
        self._explain_the_rest()
        hall = capacity.of_hall(engine.leader.index)
        outcomes = {name: job.outcome for name, job in self._jobs.items()}
        return Result(outcomes, hall.gpu_units / UNITS_PER_GPU, to_watts(hall.power_units))

    def _next_time(self) -> float:
        while self._ends and self._ends[0][2] not in self._jobs[self._ends[0][1]].running:
            heapq.heappop(self._ends)
        return min(
            self._arrivals[0].submit if self._arrivals else math.inf,
            self._ends[0][0] if self._ends else math.inf,
            max(self._engine.next_wake, self._now + _LEAST_STEP_SECONDS),
        )

    def _submit(self, workload: Workload) -> None:
        try:
            self._step(Submit(replace(workload, queue=True, lease=None, keep_replicas=False)))
        except InvalidRequest as error:
            raise JobError(workload.name, error.message) from None

    def _obey(self) -> None:
        while self._changed:
            name = self._changed.popleft()
            if (workload := self._engine.state.workloads.get(name)) is None:
                continue
            job = self._jobs[name]
            for replica in list(workload.replicas.values()):
                if replica.state == "stopping":
                    self._stop(job, replica)
                elif replica.id not in job.running:
                    self._start(job, workload, replica)
            if workload.status.phase == "timed_out":
                job.outcome.timed_out = True
                self._release(job)

    def _start(self, job: _Progress, workload: WorkloadState, replica: Replica) -> None:
        state = self._engine.state
        plans, shards = (
            state.index.power.plans,
            views.replica(state, workload, replica, False).shards,
        )
        use = Use.sum(plans[state.nodes[one.node]].use(one) for one in replica.allocations)
        run = Run(
            self._now, math.inf, shards, use.gpu_units / UNITS_PER_GPU, to_watts(use.power_units)
        )
        if replica.replaces in job.running:  # it is moved, and takes over at once
            self._pause(job, replica.replaces)
        ends = self._now + (job.left.pop() if job.left else 0)
        job.running[replica.id] = run, ends
        job.outcome.runs.append(run)
        heapq.heappush(self._ends, (ends, workload.name, replica.id))
        if replica.replaces:
            self._ask(subjects.READY, Ready(workload.name, replica=replica.id, brief=True))

    def _stop(self, job: _Progress, replica: Replica) -> None:
        if replica.id in job.running:
            self._pause(job, replica.id).preempted_by = replica.preempted_by
        self._ask(subjects.STOPPED, Stopped(job.job.workload.name, replica=replica.id, brief=True))

    def _pause(self, job: _Progress, replica: str) -> Run:
        run, ends = job.running.pop(replica)
        run.end = self._now
        job.left.append(ends - self._now)
        return run

    def _finish(self, name: str, replica: str) -> None:
        job = self._jobs[name]
        if replica not in job.running:
            return
        job.running.pop(replica)[0].end = self._now
        if not job.left and all(ends <= self._now for _, ends in job.running.values()):
            self._release(job)
        else:
            self._ask(subjects.STOPPED, Stopped(name, replica=replica, brief=True))

    def _release(self, job: _Progress) -> None:
        for run, _ in job.running.values():
            run.end = self._now
        job.running.clear()
        job.outcome.finished, job.outcome.runs = True, _joined(job.outcome.runs)
        self._ended += 1
        self._ask(subjects.RELEASE, WorkloadRef(job.job.workload.name))

    def _explain_the_rest(self) -> None:
        query = WorkloadListing()
        while self._ended < len(self._jobs):
            page = self._engine.ask(subjects.WORKLOADS, query, self._now)
            for decision in page.items:
                outcome = self._jobs[decision.workload].outcome
                outcome.why, outcome.runs = (
                    decision.blocked or decision.rejections,
                    _joined(outcome.runs),
                )
            if page.next is None:
                return
            query = WorkloadListing(page.next)

    def _ask(self, route: Route[Any, Any], message: object) -> None:
        """Of a request that is answered in one step, so that no round runs before its time."""
        if isinstance(reply := self._step(Request(route, message)).reply, WattshedError):
            raise reply

    def _step(self, given: Input) -> Output:
        output = self._engine.step(given, self._now)
        told = (event.decision or event.change for event in output.events)
        self._changed.extend(decision.workload for decision in told if decision)
        return output


def _joined(runs: list[Run]) -> list[Run]:
    together: dict[tuple[float, float, str | None], Run] = {}
    for run in runs:
        if (first := together.setdefault((run.start, run.end, run.preempted_by), run)) is not run:
            first.shards += run.shards
            first.gpus, first.watts = first.gpus + run.gpus, first.watts + run.watts
    return list(together.values())
