"""Prints what a simulation came to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from wattshed.messages import Rejection
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.units import counted, format_watts
from wattshed_services.allocator.simulation import Job, Outcome, Result
from wattshed_services.cli.decisions import word_some
from wattshed_services.cli.jobs.summary import Figures, Summary, Use
from wattshed_services.cli.output import Cell, Styled, print_json, print_table, say
from wattshed_services.cli.times import word_span

_WAITS = ("JOBS", "MEAN WAIT", "MEDIAN", "95%", "LONGEST", "SLOWDOWN", "PREEMPTIONS", "TIMED OUT")
_USE = ("GPU-HOURS", "MEAN GPUS", "OF HALL", "PEAK GPUS", "MEAN POWER", "OF CAPS", "PEAK POWER")
_CAUSES_SHOWN = 20


# A month of jobs has millions of cards, so only what tells one from another is printed.
class _Card(msgspec.Struct, gc=False):
    id: str
    share: str


class _Shard(msgspec.Struct, gc=False):
    node: str
    gpus: tuple[_Card, ...]


class _Run(msgspec.Struct, gc=False):
    start: float
    end: float
    shards: tuple[_Shard, ...]
    gpus: float
    watts: float
    preempted_by: str | None


class _Job(msgspec.Struct, gc=False):
    name: str
    team: str
    user: str | None
    submit: float
    runs: list[_Run]
    finished: bool
    timed_out: bool
    rejections: tuple[Rejection, ...]


def print_as_json(jobs: Sequence[Job], result: Result, summary: Summary, start: datetime) -> None:
    listed = [_job(job, result.outcomes[job.workload.name]) for job in jobs]
    print_json({"start": start.astimezone(UTC), "jobs": listed, "summary": summary}, one_line=True)


def print_summary(result: Result, summary: Summary, start: datetime) -> None:
    power = f" and {format_watts(summary.hall_watts)} for shards" if summary.hall_watts else ""
    say(
        Styled(counted(summary.jobs, "job"), "strong"),
        f" over {word_span(summary.seconds)} from {start.astimezone(UTC):%Y-%m-%d %H:%M} UTC, ",
        f"on {summary.hall_gpus:,.10g} GPUs{power}",
    )
    groups: list[tuple[Cell, Figures]] = [(Styled("(all)", "strong"), summary)]
    if list(summary.teams) != [DEFAULT_TEAM]:
        groups += summary.teams.items()
    for headers, cells in ((_WAITS, _waits), (_USE, _use)):
        say()
        rows = ([team, *cells(figures)] for team, figures in groups)
        print_table(("TEAM", *headers), rows, right=headers)
    unfinished = {name: o for name, o in result.outcomes.items() if not o.finished}
    _print_causes("never started", {n: o for n, o in unfinished.items() if not o.runs})
    _print_causes("never resumed", {n: o for n, o in unfinished.items() if o.runs})


def _job(job: Job, outcome: Outcome) -> _Job:
    runs = [
        _Run(
            run.start,
            run.end,
            msgspec.convert(run.shards, tuple[_Shard, ...], from_attributes=True),
            run.gpus,
            run.watts,
            run.preempted_by,
        )
        for run in outcome.runs
    ]
    name, team, user = job.workload.name, job.workload.team or DEFAULT_TEAM, job.workload.user
    return _Job(
        name, team, user, job.submit, runs, outcome.finished, outcome.timed_out, outcome.why
    )


def _waits(figures: Figures) -> list[Cell]:
    waits, slowdown = figures.wait_seconds, figures.bounded_slowdown
    return [
        f"{figures.jobs:,}",
        *(map(word_span, msgspec.structs.astuple(waits)) if waits else [None] * 4),
        f"{slowdown.mean:,.1f}" if slowdown else None,
        f"{figures.preemptions:,}",
        f"{figures.timed_out:,}",
    ]


def _use(figures: Figures) -> list[Cell]:
    gpus, watts = figures.gpus, figures.watts
    return [
        f"{figures.gpu_hours:,.1f}",
        f"{gpus.mean:,.1f}",
        _percent(gpus),
        f"{gpus.peak:,.10g}",
        format_watts(watts.mean),
        _percent(watts),
        format_watts(watts.peak),
    ]


def _percent(use: Use) -> str | None:
    return None if use.of_hall is None else f"{use.of_hall:.0%}"


def _print_causes(what: str, outcomes: dict[str, Outcome]) -> None:
    """Jobs with one cause share a row."""
    if not outcomes:
        return
    causes = defaultdict(list)
    for name, outcome in outcomes.items():
        causes[next(((why.reason, why.message) for why in outcome.why), ("", ""))].append(name)
    commonest = sorted(causes.items(), key=lambda cause: -len(cause[1]))
    say()
    say(Styled(f"{counted(len(outcomes), 'job')} {what}:", "bad"))
    rows = (
        (word_some(names, 3), Styled(reason, "notable"), message)
        for (reason, message), names in commonest[:_CAUSES_SHOWN]
    )
    print_table(("JOBS", "REASON", "WHY"), rows, indent=2)
    if more := sum(len(names) for _, names in commonest[_CAUSES_SHOWN:]):
        say(f"  and {more:,} more, which -o json lists")
