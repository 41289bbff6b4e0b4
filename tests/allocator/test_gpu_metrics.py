import random

import pytest

from tests.support.capacity import capacity
from tests.support.engine import Cell, caps, cards, node
from wattshed_services.allocator.gpu_metrics import of_gpus


def scraped(cell):
    samples = (sample for family in of_gpus(cell.engine.leader) for sample in family.samples)
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.value}


def test_every_healthy_gpu_is_used_free_stranded_or_closed():
    small = cards({"model": "L4"}, {"model": "L4"}, {"model": "L4", "healthy": False})
    slices = cards(*({"model": "A100", "mig": "1g.10gb", "parent": "b"} for _ in range(7)))
    nodes = node("a", rack="r"), node("b"), node("c", small), node("d", slices)
    teams = {"red": {"limit": {"gpus": {"H100": 5}}}, "blue": {"limit": {"watts": 1_400}}}
    cell = Cell(*nodes, budgets=caps(rack_r=4_000), teams=teams)
    cell.hold("node:b")
    cell.place(gpus=0.5, gpu_models=["H100"], team="red")
    cell.place("slice", mig="1g.10gb")
    found = scraped(cell)
    assert {key: gpus for key, gpus in found.items() if len(key) == 2} == {
        ("H100", "used"): 0.5,
        ("H100", "free"): 3.5,
        ("H100", "stranded"): 4,
        ("H100", "closed"): 8,
        ("L4", "free"): 2,
        ("A100", "used"): 0.143,
        ("A100", "free"): 0.857,
    }
    assert {(k[0], k[2]): n for k, n in found.items() if len(k) == 3 and k[1] == "H100"} == {
        ("default", "free"): 3.5,
        ("default", "stranded"): 4,
        ("red", "used"): 0.5,
        ("red", "free"): 3.5,
        ("red", "stranded"): 1,
        ("blue", "free"): 2,
    }
    cell.apply(budgets=caps(rack_r=1_500), teams=teams)
    assert scraped(cell)["H100", "stranded"] == 7.5


def test_a_hall_with_no_gpus_has_no_series():
    assert scraped(Cell()) == scraped(Cell(node("a", 0), budgets=caps(node_a=2_000))) == {}


@pytest.mark.parametrize("seed", range(8))
def test_like_cards_are_counted_as_a_capacity_report_counts_them(seed):
    pick = random.Random(seed)
    gpus = {"count": 8, "model": "X", "limit_watts": 700, "limit_range_watts": [200, 700]}
    places = [{"row": "w", "rack": f"r{i // 2}", "pdu": f"a{i // 2},b{i // 2}"} for i in range(6)]
    budgets = {
        domain: {"cap_watts": pick.randint(1_500, 14_000), "control": seed % 2 == 1}
        for domain in ("rack:r0", "rack:r1", "pdu:a1", "pdu:b1", "pdu:a2")
    } | caps(row_w=pick.randint(10_000, 30_000))
    cell = Cell(*(node(f"n{i}", gpus, **place) for i, place in enumerate(places)), budgets=budgets)
    cell.place(gpus=2)
    found, report = scraped(cell), capacity(cell, gpus=1)
    assert found.get(("X", "free"), 0) == report.fits
    assert found.get(("X", "stranded"), 0) == report.stranded.gpus
