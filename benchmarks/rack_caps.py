"""GPUs placed when every rack has a tight cap, beside best-fit."""

from itertools import product

from benchmarks import alibaba, halls
from benchmarks.best_fit import BestFit
from benchmarks.replay import Replay
from benchmarks.report import progress, table
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.packing.weights import Weights

_NODES = 160
_POWERED = (0.6, 0.85)
_CARDS_DIFFER = {"300 W each": False, "70 to 400 W": True}
_SEED = 300


def run() -> list[str]:
    drawn = [halls.sampled(trace, _NODES, seed) for seed, trace in enumerate(alibaba.TRACES, _SEED)]
    rows, missed = [], []
    for powered, cards in progress(product(_POWERED, _CARDS_DIFFER), "part powered, and cards"):
        placed = [0.0, 0.0, 0.0]
        for hall in drawn:
            cluster = halls.under_rack_caps(
                hall.cluster, powered, cards_differ=_CARDS_DIFFER[cards]
            )
            for k, packing in enumerate((Packing(), Packing(Weights(watts=0)), BestFit())):
                outcome = Replay(cluster, packing).fill(hall.pods)
                placed[k] += outcome.gpus[outcome.accepted].sum()
        rows.append((f"{powered:.0%}", cards, *(f"{gpus:,.0f}" for gpus in placed)))
        if placed[0] < placed[-1]:
            missed.append(f"no fewer GPUs than best-fit at {powered:.0%} with cards of {cards}")
    table(("Caps cover", "Cards", "Wattshed", "Without the watts term", "Best-fit"), rows)
    return missed
