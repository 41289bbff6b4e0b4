"""The work that a capped hall does under steering, on measured curves of speed and draw."""

import csv
import random
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks import data, report
from wattshed import Budget, Facility, Workload, subjects
from wattshed._input.strict import convert
from wattshed.messages import CardPower, CardReport
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.engine.io import Continue, FacilityChanged, Input, Request, Tick
from wattshed_services.allocator.engine.state import State
from wattshed_services.files.cluster import NodeEntry
from wattshed_services.store.facility import FacilityState

CAPS = (0.5, 0.6, 0.75)
RACKS, NODES, CARDS = 24, 4, 4
SETTLE_SECONDS, MEASURED_SECONDS = 30, 10
TARGET = 0.6
STEP_WATTS = 5


class Curve(NamedTuple):
    """One job at each limit that was measured. Its speed is 1 at the full limit."""

    limits: np.ndarray
    speeds: np.ndarray
    draws: np.ndarray

    def speed(self, limit: float) -> float:
        return float(np.interp(limit, self.limits, self.speeds))

    def draw(self, limit: float) -> float:
        return float(np.interp(limit, self.limits, self.draws))


def run() -> list[str]:
    rows, missed = [], []
    for path in sorted(data.folder("power-limits").glob("*.csv")):
        curves, rng = _read(path), random.Random(7)
        racks = [[rng.choice(curves) for _ in range(NODES * CARDS)] for _ in range(RACKS)]
        full = curves[0].limits[-1]
        for part in report.progress(CAPS, f"{path.stem}, with the cap at"):
            even = mean(job.speed(part * full) for rack in racks for job in rack)
            best = mean(_best(rack, part * full * len(rack)) for rack in racks)
            work = _Hall(racks, part).work()
            way = (work - even) / (best - even)
            rows.append(
                (path.stem, f"{part:.0%}", *(f"{n:.3f}" for n in (even, work, best)), f"{way:.2f}")
            )
            if way < TARGET:
                missed.append(f"{path.stem} at {part:.0%}: {way:.2f} of the way")
    report.table(["Card", "Cap", "Even split", "Steered", "Best possible", "Of the way"], rows)
    return missed


def _read(path: Path) -> list[Curve]:
    """The jobs that were measured at every limit."""
    points = defaultdict(list)
    with path.open() as file:
        for row in csv.DictReader(file):
            job = row["dataset"], row["network"], row["batch_size"], row["optimizer"]
            columns = ("power_limit", "time_per_epoch", "average_power")
            points[job].append([float(row[column]) for column in columns])
    most = max(map(len, points.values()))
    whole = (np.array(sorted(rows)).T for rows in points.values() if len(rows) == most)
    return [Curve(limits, seconds[-1] / seconds, draws) for limits, seconds, draws in whole]


def _best(jobs: list[Curve], watts: float) -> float:
    """The mean speed of the best split, for one who knows the curves and their noise."""
    least, full = jobs[0].limits[[0, -1]]
    steps = int((watts - least * len(jobs)) // STEP_WATTS)
    work = np.zeros(steps + 1)
    for job in jobs:
        before, work = work, np.full(steps + 1, -np.inf)
        for given in range(min(steps, int(full - least) // STEP_WATTS) + 1):
            with_it = before[: steps + 1 - given] + job.speed(least + STEP_WATTS * given)
            work[given:] = np.maximum(work[given:], with_it)
    return work[-1] / len(jobs)


class _Hall:
    """The real engine, with hosts that obey at once and report each second."""

    def __init__(self, racks: list[list[Curve]], part: float) -> None:
        least, full = map(float, racks[0][0].limits[[0, -1]])
        self._engine, self._now = Engine(State(), "bench", 0), 0.0
        self._jobs: dict[tuple[str, str], Curve] = {}
        self._hosts: dict[str, tuple[int, dict[str, float]]] = {}
        budget = Budget(part * full * NODES * CARDS, control=True)
        budgets = {f"rack:r{number}": budget for number in range(RACKS)}
        self._step(
            FacilityChanged(FacilityState(1, Facility(0, 0, lost_after="1d", budgets=budgets)))
        )
        cards = {"count": CARDS, "limit_watts": full, "limit_range_watts": [least, full]}
        for number in range(RACKS * NODES):
            entry = {"name": f"n{number}", "labels": {"rack": f"r{number // NODES}"}, "gpus": cards}
            self._step(Request(subjects.INVENTORY, convert(entry, NodeEntry).inventory()))
        for number, rack in enumerate(racks):
            for job in rack:
                where = {"rack": f"r{number}"}
                spec = Workload(f"w{len(self._jobs)}", gpus=1, selector=where, min_gpu_watts=least)
                self._step(Request(subjects.PLACE, spec))
                (replica,) = self._engine.state.workloads[spec.name].replicas.values()
                (shard,) = replica.allocations
                self._jobs[shard.node, shard.cards[0][0]] = job

    def work(self) -> float:
        samples = []
        for _ in range(SETTLE_SECONDS + MEASURED_SECONDS):
            self._now += 1
            for node in self._hosts:
                self._report(node)
            self._step(Tick())
            speeds = (job.speed(self._hosts[n][1][card]) for (n, card), job in self._jobs.items())
            samples.append(mean(speeds))
        return mean(samples[SETTLE_SECONDS:])

    def _step(self, given: Input) -> None:
        while given:
            for command in self._engine.step(given, self._now).commands:
                self._hosts[command.node] = command.revision, command.limits
                self._report(command.node)
            given = self._engine.is_busy and Continue()

    def _report(self, node: str) -> None:
        revision, limits = self._hosts[node]
        jobs = ((card, limit, self._jobs.get((node, card))) for card, limit in limits.items())
        cards = tuple(CardPower(card, limit, job and job.draw(limit)) for card, limit, job in jobs)
        self._engine.step(Request(subjects.CARDS, CardReport(node, revision, cards)), self._now)
