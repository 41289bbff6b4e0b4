from tests.support.engine import Cell, node, nodes_of, reasons_of
from wattshed import Update, subjects


def test_a_request_keeps_to_its_nodes_and_off_those_that_it_excludes():
    cell = Cell(node("a"), node("b"), node("c"))
    placed = cell.place(gpus=8, nodes=["c", "b", "gone"], exclude_nodes=["b"])
    assert nodes_of(placed) == ["c"]
    assert (placed.spec["nodes"], placed.spec["exclude_nodes"]) == (["b", "c", "gone"], ["b"])
    refused = cell.place("more", gpus=8, exclude_nodes=["a", "b"])
    assert sorted(reasons_of(refused)) == [("gpu", None, 1), ("node_list", None, 2)]


def test_each_group_has_its_own_list():
    cell = Cell(node("a"), node("b"), node("c"))
    launcher = {"name": "launcher", "cpus": 1, "nodes": ["c"]}
    worker = {"name": "worker", "gpus": 1, "exclude_nodes": ["a", "c"]}
    assert nodes_of(cell.place(groups=[launcher, worker])) == ["c", "b"]


def test_what_waits_starts_once_an_update_widens_its_list():
    cell = Cell(node("a"), node("b"))
    cell.place("first", gpus=8, nodes=["a"])
    assert cell.place(gpus=8, nodes=["a"], queue=True).waiting
    cell.ask(subjects.UPDATE, Update("w", gpus=8, nodes=("a", "b"), queue=True))
    assert nodes_of(cell.place(gpus=8, nodes=["b", "a"], queue=True)) == ["b"]
