import pytest

from tests.support.engine import Cell, node, nodes_of
from wattshed import Adoption, InvalidRequest, subjects
from wattshed.messages import WorkloadRef


def adopt(cell, name, *supersedes):
    (card,) = cell.inventories["a"].cards
    refs = tuple(WorkloadRef(old.workload, old.uid) for old in supersedes)
    return cell.ask(subjects.ADOPT, Adoption(name, "a", gpus=(card.id,), supersedes=refs))


def test_an_adoption_takes_over_a_booking_and_the_line_gets_no_chance_at_it():
    cell = Cell(node("a", gpus=1))
    granted = cell.place("granted", gpus=1)
    cell.place("next", gpus=1, queue=True)
    assert not adopt(cell, "runs").accepted
    first = adopt(cell, "runs", granted)
    assert nodes_of(first) == ["a"]
    again = adopt(cell, "runs", first)
    assert (again.accepted, again.uid != first.uid) == (True, True)
    assert set(cell.engine.state.workloads) == {"runs", "next"}
    assert cell.place("next", gpus=1, queue=True).waiting


def test_a_refused_adoption_releases_nothing_and_a_namesake_is_spared():
    cell = Cell(node("a", gpus=1))
    old = cell.place("w", gpus=1)
    cell.release("w")
    cell.place("w", gpus=1)
    other = cell.place("other", cpus=1)
    assert not adopt(cell, "runs", old, other).accepted
    with pytest.raises(InvalidRequest, match="already placed"):
        adopt(cell, "other", old)
    assert set(cell.engine.state.workloads) == {"w", "other"}
