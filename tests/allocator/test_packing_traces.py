"""Small runs of the benchmarks, so that a change that loosens the packing fails a test."""

from benchmarks import alibaba, curves, halls
from benchmarks.best_fit import SCORERS
from benchmarks.replay import DEMANDS, Replay
from wattshed_services.allocator.engine.scheduler.packing import Packing


def test_it_beats_fgd_on_the_default_trace(data):
    outcome = Replay(alibaba.cluster(), Packing()).fill(alibaba.workloads())
    published = alibaba.published("default", alibaba.SEEDS[0], "FGD")
    for demand, fgd in zip(DEMANDS, published, strict=True):
        assert outcome.allocated_at(demand) > fgd + 0.5


def test_it_fills_a_modern_hall_further_than_best_fit_and_the_curves_are_drawn(tmp_path):
    hall = halls.modern(nodes=80, seed=0)
    runs = {name: [Replay(hall.cluster, new()).fill(hall.pods)] for name, new in SCORERS.items()}
    ours, best_fit = (outcome.allocated_at(130) for (outcome,) in runs.values())
    assert ours > best_fit + 1

    picture = tmp_path / "curves.svg"
    traces = alibaba.TRACES
    curves.draw(dict.fromkeys(traces, runs), dict.fromkeys(traces, (90, 91)), picture)
    assert f"{ours:.1f}" in picture.read_text()


def test_with_departures_it_grants_no_less_than_best_fit():
    hall = halls.modern(nodes=80, seed=0, demand=4)
    ours, best_fit = (
        Replay(hall.cluster, new()).turn_over(hall.pods, load=0.9, seed=0).granted_percent
        for new in SCORERS.values()
    )
    assert ours >= best_fit
