"""Metrics of the line and of teams."""

from collections import Counter
from collections.abc import Callable

from prometheus_client import Metric

from wattshed.messages import Quota, TeamStatus
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.units import parse_watts
from wattshed_services.allocator.engine.handlers import teams
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import Output
from wattshed_services.runtime.metrics import Durations, counters, gauge, gauges

_WAIT_BOUNDS_SECONDS = (1, 10, 60, 300, 900, 3_600, 14_400, 43_200, 86_400, 172_800, 604_800)
_MOST_TEAMS = 1_000
"""With no teams set, any name will do, and each would be a series."""


def _gpus(quota: Quota | None) -> float | None:
    return None if quota is None or isinstance(quota.gpus, dict) else quota.gpus


def _watts(quota: Quota | None) -> float | None:
    return None if quota is None or quota.watts is None else parse_watts(quota.watts)


# A team has no series where the value is None.
_OF_A_TEAM: dict[str, tuple[str, Callable[[TeamStatus], float | None]]] = {
    "waiting": ("Workloads in the line.", lambda t: t.waiting),
    "used_gpus": ("GPUs that are granted, with shares as parts.", lambda t: t.used.gpus),
    "used_watts": ("The planned draw of its shards.", lambda t: t.used.watts),
    "guarantee_gpus": ("Its guarantee, unless that is by model.", lambda t: _gpus(t.guarantee)),
    "guarantee_watts": ("Its guarantee.", lambda t: _watts(t.guarantee)),
    "limit_gpus": ("Its limit, unless that is by model.", lambda t: _gpus(t.limit)),
    "limit_watts": ("Its limit.", lambda t: _watts(t.limit)),
}


class LineTally:
    def __init__(self) -> None:
        text = "From joining the line to a start."
        self._waits = Durations("wait_duration_seconds", text, "team", _WAIT_BOUNDS_SECONDS)
        self._preemptions = Counter({(DEFAULT_TEAM,): 0})
        self._timeouts = 0
        self._teams: set[str] = set()

    def count(self, output: Output) -> None:
        for wait in output.waits:
            self._waits.add(wait.seconds, self._label(wait.team))
        for eviction in output.evictions:
            self._preemptions[self._label(eviction.team),] += 1
        for event in output.events:
            self._timeouts += event.kind == "workload.timed_out"

    def families(self) -> list[Metric]:
        preempted = "Workloads that were asked to stop for others, by their own team."
        timed_out = "Workloads that reached their time limit."
        return [
            self._waits.family(),
            counters("preemptions", preempted, ["team"], self._preemptions.items()),
            counters("timeouts", timed_out, [], [((), self._timeouts)]),
        ]

    def _label(self, team: str) -> str:
        if len(self._teams) < _MOST_TEAMS:
            self._teams.add(team)
        return team if team in self._teams else ""


def of_the_line(leader: LeaderState) -> list[Metric]:
    queue, statuses = leader.queue, sorted(teams.statuses(leader).items())[:_MOST_TEAMS]
    families: list[Metric] = []
    for name, (text, read) in _OF_A_TEAM.items():
        families.append(family := gauges(f"team_{name}", text, "team"))
        for team, status in statuses:
            if (value := read(status)) is not None:
                family.add_metric([team], float(value))
    since = min((entry.since for entry in queue.line if not entry.never_fits), default=leader.wall)
    stopping = (one.since for one in queue.tenants.stopping.values() if one.preempted_by)
    return [
        *families,
        gauge("longest_wait_seconds", "The age of the oldest that could fit.", leader.wall - since),
        gauge(
            "longest_preemption_seconds",
            "For how long the slowest victim has been asked to stop.",
            leader.now - min(stopping, default=leader.now),
        ),
    ]
