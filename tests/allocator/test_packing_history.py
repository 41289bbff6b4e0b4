"""What the score learns, from what, and how that survives a failover."""

import random

import msgspec
import pytest

from tests.support.engine import Cell, node, nodes_of, shares_of
from wattshed.messages import Workload
from wattshed_services.allocator.engine.model.records import Allocation
from wattshed_services.allocator.engine.model.shapes import shape_of
from wattshed_services.allocator.engine.model.specs import template_of
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.packing.history import History


def hall():
    cell = Cell(*(node(f"n{i}", 2 << i % 3, cpus=32 << i % 2) for i in range(24)))
    cell.is_validated = False  # other tests do that, and here it would take most of the time
    return cell


def ask(randomness):
    gpus = randomness.choice([0.1, 0.3, 0.45, 0.8, 1, 1, 2])
    return {"gpus": gpus, "cpus": randomness.choice([1, 4, 12])}


def play(cell, numbers, meanwhile=lambda: None):
    """Where each of some seeded requests goes, while older ones leave."""
    places = []
    for i in numbers:
        meanwhile()
        decision = cell.place(f"w{i}", **ask(random.Random(i)))
        places.append(decision.accepted and (nodes_of(decision), shares_of(decision)))
        if i >= 100:
            cell.release(f"w{i - 100}")
    return places


def shape_for(**spec):
    return shape_of(template_of(Workload("w", **spec)).groups[0].resources)


def arrive(history, gpus=0.5, times=1, **spec):
    shape = shape_for(gpus=gpus, **spec)
    for _ in range(times):
        history.arrive(shape, [shape.shares] if shape.shares else [1000] * shape.whole)


def test_dry_runs_and_refusals_change_no_later_decision():
    quiet, pestered = hall(), hall()

    def pester():
        pestered.fits(gpus=0.7, cpus=20)
        assert not pestered.place("huge", gpus=64).accepted

    assert play(pestered, range(300), pester) == play(quiet, range(300))
    assert pestered.engine.state.packing.dump() == quiet.engine.state.packing.dump()


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_new_leader_decides_as_the_old_one_would_have(from_snapshot):
    steady, failing = hall(), hall()
    play(steady, range(200))
    play(failing, range(200))
    failing.fail_over(from_snapshot)
    failing.heartbeat()
    assert play(failing, range(200, 350)) == play(steady, range(200, 350))
    assert failing.engine.state.packing.dump() == steady.engine.state.packing.dump()


@pytest.mark.parametrize(
    "memory",
    [b"", b"\xc1", *map(msgspec.msgpack.encode, ([3, {500: 3}], {"novel": 1}, {"recent": "x"}))],
)
def test_a_memory_in_another_form_is_dropped(memory):
    packing = Packing()
    packing.learn(shape_for(gpus=1), Allocation(0, "n", "n", (("cuda0", 1000),)))
    assert packing.dump() != Packing().dump()
    packing.load(memory)
    assert packing.dump() == Packing().dump()


def test_memory_is_bounded_however_many_shapes_come():
    history, randomness, sizes = History(), random.Random(0), []
    for i in range(5_000):
        arrive(
            history,
            gpus=randomness.choice([randomness.randrange(1, 1000) / 1000, i % 64 + 1]),
            cpus=randomness.randrange(100_000),
            memory=f"{randomness.randrange(1 << randomness.randrange(1, 37))}MiB",
            gpu_models=tuple(f"model-{i}-{k}" for k in range(randomness.choice([1, 8, 64]))),
        )
        if i % 50 == 0:
            sizes.append(len(msgspec.msgpack.encode(history)))
    assert max(sizes) < 100_000


def test_it_follows_a_changing_demand():
    history = History()
    arrive(history, gpus=0.3, times=20_000)
    arrive(history, gpus=0.6, times=5_000)
    assert history.expected.sizes[600] / history.expected.cards > 0.8


def test_it_notices_when_work_starts_and_stops_leaving():
    history = History()
    arrive(history, times=5_000)
    assert history.expected.turnover == 0
    for _ in range(2_000):
        history.depart()
        arrive(history)
    assert history.expected.turnover > 0.8
    arrive(history, times=8_000)
    assert history.expected.turnover < 0.25


def test_a_steady_demand_is_seldom_refitted():
    history, randomness, fitted_at = History(), random.Random(0), set()
    for _ in range(15_000):
        arrive(history, randomness.randrange(1, 1000) / 1000, cpus=randomness.randrange(1, 64))
        fitted_at.add(history.copied_at)
    assert len([shards for shards in fitted_at if shards > 1_000]) <= 3
