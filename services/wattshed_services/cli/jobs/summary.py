"""The figures of a simulation: waits, slowdown and use, of all jobs and of each team's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.names import in_natural_order
from wattshed_services.allocator.simulation import Job, Outcome, Result

SLOWDOWN_BOUND_SECONDS = 10

History = tuple[Job, Outcome]


class Spread(msgspec.Struct):
    mean: float
    median: float
    p95: float
    max: float


class Use(msgspec.Struct):
    """`of_hall` is the mean as a part of what the hall has."""

    mean: float
    peak: float
    of_hall: float | None


class Figures(msgspec.Struct):
    """Waits are until the first start. Slowdown counts later waits too, of jobs that ended."""

    jobs: int
    never_started: int
    never_resumed: int
    timed_out: int
    preemptions: int
    wait_seconds: Spread | None
    bounded_slowdown: Spread | None
    gpus: Use
    watts: Use
    gpu_hours: float
    kilowatt_hours: float


class Summary(Figures):
    """`seconds` are from the first submit to the last end, and means are over those."""

    seconds: float
    hall_gpus: float
    hall_watts: float | None
    teams: dict[str, Figures]
    skipped: dict[str, int]


def summarise(jobs: Sequence[Job], result: Result, skipped: dict[str, int]) -> Summary:
    teams = by_team(jobs, result)
    every = [history for histories in teams.values() for history in histories]
    first, last = period(every)
    return Summary(
        **msgspec.structs.asdict(_figures(every, result, last - first)),
        seconds=last - first,
        hall_gpus=result.gpus,
        hall_watts=result.watts if math.isfinite(result.watts) else None,
        teams={team: _figures(some, result, last - first) for team, some in teams.items()},
        skipped=skipped,
    )


def by_team(jobs: Sequence[Job], result: Result) -> dict[str, list[History]]:
    teams = defaultdict(list)
    for job in jobs:
        teams[job.workload.team or DEFAULT_TEAM].append((job, result.outcomes[job.workload.name]))
    return {team: teams[team] for team in sorted(teams, key=in_natural_order)}


def period(histories: Sequence[History]) -> tuple[float, float]:
    ends = (outcome.runs[-1].end if outcome.runs else job.submit for job, outcome in histories)
    return min(job.submit for job, _ in histories), max(ends)


def _figures(histories: Sequence[History], result: Result, seconds: float) -> Figures:
    started = [(job, outcome) for job, outcome in histories if outcome.runs]
    runs = [run for _, outcome in started for run in outcome.runs]
    gpu_seconds = math.fsum(run.gpus * (run.end - run.start) for run in runs)
    joules = math.fsum(run.watts * (run.end - run.start) for run in runs)
    peak_gpus = _peak((run.start, run.end, run.gpus) for run in runs)
    peak_watts = _peak((run.start, run.end, run.watts) for run in runs)
    return Figures(
        jobs=len(histories),
        never_started=len(histories) - len(started),
        never_resumed=sum(not outcome.finished for _, outcome in started),
        timed_out=sum(outcome.timed_out for _, outcome in started),
        preemptions=sum(run.preempted_by is not None for run in runs),
        wait_seconds=_spread([outcome.runs[0].start - job.submit for job, outcome in started]),
        bounded_slowdown=_spread([_slowdown(*pair) for pair in started if pair[1].finished]),
        gpus=_use(gpu_seconds, seconds, peak_gpus, result.gpus),
        watts=_use(joules, seconds, peak_watts, result.watts),
        gpu_hours=round(gpu_seconds / 3_600, 3),
        kilowatt_hours=round(joules / 3_600_000, 3),
    )


def _slowdown(job: Job, outcome: Outcome) -> float:
    ran = sum(run.end - run.start for run in outcome.runs)
    return max(1, (outcome.runs[-1].end - job.submit) / max(ran, SLOWDOWN_BOUND_SECONDS))


def _spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    figures = (math.fsum(values) / len(values), *np.percentile(values, (50, 95, 100)))
    return Spread(*(round(float(figure), 3) for figure in figures))


def _use(total: float, seconds: float, peak: float, capacity: float) -> Use:
    mean = total / seconds if seconds else 0
    of_hall = round(mean / capacity, 4) if 0 < capacity < math.inf else None
    return Use(round(mean, 3), round(peak, 3), of_hall)


def _peak(spans: Iterable[tuple[float, float, float]]) -> float:
    # At one instant the ends sort first, as their steps are negative.
    steps = sorted(step for start, end, n in spans for step in ((start, n), (end, -n)))
    return float(np.cumsum([amount for _, amount in steps]).max(initial=0))
