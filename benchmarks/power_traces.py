"""Admissions near a rack's limit, on real training power, beside "last reading + new shard".

Eight servers run a recorded MLPerf job, and each also draws 500 W that nobody declared. The rack's
limit leaves 5 kW above the true peak. After each reading, shards of 0.25 to 10 kW are tried, so
half of them truly fit. The whole trace comes first, and then its parts before and after a peak.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import data, report
from wattshed import Budget, Facility, Workload, subjects
from wattshed.messages import Draw, Draws, Ready
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import CardSet, Cluster, NodeEntry

NODES = 8
BASE_WATTS = 900
UNDECLARED_WATTS = 500
SPARE_WATTS = 5_000
SHARD_WATTS = range(250, 2 * SPARE_WATTS + 1, 250)
STEP_SECONDS = 2
NEAR_PEAK = 0.99
"""The window has seen a peak once a reading has come this near to the job's highest."""
MOST_WRONG = 0.01
"""The target, for each job and plan, once the window has seen a peak."""

PLANS = {"declared at its peak": 1.0, "declared 20% too low": 0.8, "derived from the cards": None}


class Trial(NamedTuple):
    """One shard that was tried: whether it truly fits, and whether each rule admitted it."""

    after_peak: bool
    fits: bool
    wattshed: bool
    last_reading: bool


def run() -> list[str]:
    runs: dict[tuple[str, str], list[Trial]] = {}
    for path in sorted(data.folder("hardware/power-traces").glob("*.csv")):
        job = path.stem.removeprefix("mlperf-h100-").removesuffix("-8node")
        draws = list(_rack_draws(path))
        for plan in report.progress(PLANS, job):
            runs[job, plan] = list(_replay(draws, PLANS[plan]))
    before = {key: [t for t in trials if not t.after_peak] for key, trials in runs.items()}
    after = {key: [t for t in trials if t.after_peak] for key, trials in runs.items()}
    report.console.print("Wrong admissions / needless refusals, of all requests:")
    for part, shown in (("Whole trace", runs), ("Before a peak", before), ("After a peak", after)):
        rows = ([*key, f"{len(trials):,}", *_cells(trials)] for key, trials in shown.items())
        report.table([part, "Plan", "Requests", "Wattshed", "Last reading"], rows)
    return [
        f"{job}, {plan}: {wrong:.1%} wrong after a peak, over {MOST_WRONG:.0%}"
        for (job, plan), trials in after.items()
        if (wrong := _rates(trials, "wattshed")[0]) > MOST_WRONG
    ]


def _rack_draws(path: Path) -> Iterator[float]:
    """The rack's true draw at each step, once every server has been read."""
    with path.open(newline="") as file:
        rows = sorted((int(r["t_ms"]), r["node"], float(r["watts"])) for r in csv.DictReader(file))
    last: dict[str, float] = {}
    due = 0
    for milliseconds, node, watts in rows:
        while due < milliseconds:
            due += 1000 * STEP_SECONDS
            if len(last) == NODES:
                yield sum(last.values()) + NODES * UNDECLARED_WATTS
        last[node] = watts


def _replay(draws: list[float], declared: float | None) -> Iterator[Trial]:
    peak = max(draws)
    limit = peak + SPARE_WATTS
    h100s = CardSet(count=8, limit_watts=700)
    nodes = [
        NodeEntry(f"n{i}", {"rack": "r"}, gpus=h100s, base_watts=BASE_WATTS) for i in range(NODES)
    ]
    spare = NodeEntry("spare", {"rack": "r"}, cpus=1, base_watts=0)
    facility = Facility(margin=0, budgets={"rack:r": Budget(limit)})
    engine = engine_for(Cluster((*nodes, spare), facility), now=0)
    watts = declared and declared * (peak / NODES - UNDECLARED_WATTS - BASE_WATTS)
    engine.ask(subjects.PLACE, Workload("job", shards=NODES, gpus=8, watts=watts), 0)
    engine.ask(subjects.READY, Ready("job"), 0)

    highest = 0.0
    for step, draw in enumerate(draws):
        # The recordings begin with the job already loaded, so its shards have settled.
        now = 60 + step * STEP_SECONDS
        engine.ask(subjects.DRAW, Draws((Draw("rack:r", "meter", draw),)), now)
        highest = max(highest, draw)
        for shard in SHARD_WATTS:
            decision = engine.ask(subjects.DRY_RUN, Workload("new", cpus=1, watts=shard), now)
            yield Trial(
                after_peak=highest >= NEAR_PEAK * peak,
                fits=shard <= SPARE_WATTS,
                wattshed=decision.accepted,
                last_reading=draw + shard <= limit,
            )


def _rates(trials: list[Trial], rule: str) -> tuple[float, float]:
    """The shares of the trials that a rule wrongly admitted, and that it needlessly refused."""
    outcomes = [(getattr(trial, rule), trial.fits) for trial in trials]
    asked = len(outcomes) or 1
    return outcomes.count((True, False)) / asked, outcomes.count((False, True)) / asked


def _cells(trials: list[Trial]) -> list[str]:
    return ["{:.1%} / {:.1%}".format(*_rates(trials, r)) for r in ("wattshed", "last_reading")]
