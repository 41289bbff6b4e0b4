"""Partitions and dies that are granted as cards, and draw power as one board."""

import pytest

from tests.support.engine import PLAIN, Cell, caps, node, reasons_of


@pytest.fixture
def cell():
    """Two boards of four partitions, under a cap with room for one board."""
    partitions = [
        {"id": f"p{i}", "model": "MI300X", "limit_watts": 750, "parent": f"board{i % 2}"}
        for i in range(8)
    ]
    return Cell(node("n", partitions, rack="r1"), budgets=caps(rack_r1=1750), **PLAIN)


@pytest.mark.parametrize(
    "spec",
    [
        {"gpus": 4},
        {"gpu_shares": 3.5},
        {"gpus": 1, "replicas": 4},
        {"gpus": 2, "replicas": 2},
        {"gpus": 0.5, "replicas": 8},
    ],
)
def test_a_board_is_counted_once_for_all_its_partitions(cell, spec):
    assert cell.place(**spec).accepted


@pytest.mark.parametrize("spec", [{"gpus": 5}, {"gpus": 1, "replicas": 5}])
def test_a_partition_of_a_second_board_wakes_that_board(cell, spec):
    assert ("power_cap", "rack:r1", 1) in reasons_of(cell.place(**spec))
