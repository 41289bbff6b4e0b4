"""What each term of the score is worth: the same runs, with one weight at 0.

`rack_caps` does this for the watts term, which is idle without caps.
"""

from benchmarks import alibaba
from benchmarks.departures import steady
from benchmarks.replay import Replay
from benchmarks.report import progress, table
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.packing.weights import Weights

_FILLED = ("default", "cpu250", "gpuspec33", "multigpu50")
_STEADY = ("cpu250", "gpushare60", "multigpu50")


def run() -> list[str]:
    variants = {"Every term": Weights()} | {
        f"Without `{term}`": Weights(**{term: 0}) for term in Weights._fields if term != "watts"
    }
    whole, *others = [_figures(variants[name]) for name in progress(variants, "variant")]
    cells = [[f"{figure:.2f}" for figure in whole]] + [
        [f"{figure - base:+.2f}" for figure, base in zip(figures, whole, strict=True)]
        for figures in others
    ]
    table(
        ("Score", *_FILLED, *(f"{trace}, departures" for trace in _STEADY)),
        ((name, *row) for name, row in zip(variants, cells, strict=True)),
    )
    return []


def _figures(weights: Weights) -> list[float]:
    filled = (
        Replay(alibaba.cluster(trace), Packing(weights)).fill(alibaba.workloads(trace))
        for trace in _FILLED
    )
    return [
        *(outcome.allocated_at(100) for outcome in filled),
        *(steady(trace, Packing(weights)).granted_percent for trace in _STEADY),
    ]
