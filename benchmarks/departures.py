"""Pods come and go at 90% load, beside best-fit."""

from statistics import mean

from benchmarks import alibaba, halls
from benchmarks.best_fit import SCORERS
from benchmarks.replay import Outcome, Replay
from benchmarks.report import progress, table
from wattshed_services.allocator.engine.scheduler.packing import Packing

_LOAD = 0.9
_NODES = 600
_DEMAND = 3
"""Times the capacity: the hall fills once, and its pods are then replaced twice over."""
_SEEDS = (200, 201, 202)


def steady(trace: str, packing: Packing, seed: int = _SEEDS[0]) -> Outcome:
    hall = halls.sampled(trace, _NODES, seed, _DEMAND)
    return Replay(hall.cluster, packing).turn_over(hall.pods, _LOAD, seed)


def run() -> list[str]:
    rows, missed = [], []
    for trace in progress(alibaba.TRACES, "trace"):
        both = [[steady(trace, new(), seed) for seed in _SEEDS] for new in SCORERS.values()]
        granted = [mean(outcome.granted_percent for outcome in runs) for runs in both]
        refused = [sum((~outcome.gangs()).sum() for outcome in runs) for runs in both]
        asked = sum(len(outcome.gangs()) for outcome in both[0])
        rows.append((trace, *(f"{percent:.2f}" for percent in granted), asked, *refused))
        if granted[0] < granted[1]:
            missed.append(f"no less granted than best-fit on {trace}")
        if refused[0] > refused[1]:
            missed.append(f"no more multi-GPU refusals than best-fit on {trace}")
    table(
        (
            "Trace",
            *(f"{name}, % granted" for name in SCORERS),
            "Multi-GPU requests",
            *(f"{name} refused" for name in SCORERS),
        ),
        rows,
    )
    return missed
