"""What is adopted is booked once, and replaced by its like."""

import pytest

from tests.support.engine import Cell, cards, node
from wattshed import subjects
from wattshed.messages import Adoption

WHOLE = node("a", cards({}))
SLICED = node("a", cards({}, {"parent": "cuda0", "mig": "1g.10gb"}))


def shapes(decision):
    return [[(len(s.gpus), s.cpus) for s in replica.shards] for replica in decision.replicas]


@pytest.mark.parametrize(
    ("before", "first", "after", "second"),
    [
        (SLICED, "cuda1", SLICED, "cuda0"),
        (SLICED, "cuda1", WHOLE, "cuda0"),
        (WHOLE, "cuda0", SLICED, "cuda1"),
    ],
)
def test_a_slice_and_its_card_are_never_both_booked(before, first, after, second):
    cell = Cell(before)
    assert cell.adopt("first", node="a", gpus=[first]).accepted
    cell.announce(after)
    assert not cell.adopt("second", node="a", gpus=[second]).accepted


def test_one_adoption_cannot_have_a_slice_and_its_card():
    refusal = Cell(SLICED).adopt(node="a", gpus=["cuda0", "cuda1"]).rejections[0]
    assert refusal.message == "cuda0 of a is divided into cuda1; adopt those"


def test_each_replica_of_unlike_ones_is_replaced_by_its_like():
    cell = Cell(node("a", rack="r"), node("b", rack="r"), node("c"), node("d"))
    four = [f"cuda{i}" for i in range(4)]
    layout = [
        [{"node": "a", "gpus": ["cuda7"]}],
        [{"node": "a", "gpus": four}],
        [{"node": "a", "cpus": 2}, {"node": "b", "gpus": four}],
    ]
    before = cell.adopt(replicas=[{"shards": shards} for shards in layout])
    cell.fail_over(from_snapshot=True)
    cell.heartbeat()
    cell.hold("rack:r", drain=True)
    for _ in layout:
        cell.ready()
        after = cell.stopped()
    assert shapes(after) == shapes(before) == [[(1, 0)], [(4, 0)], [(0, 2), (4, 0)]]
    assert cell.domain("rack:r").drain.state == "drained"


def test_a_repeat_finds_its_workload_though_it_has_been_moved_since():
    cell = Cell(node("a"), node("b"))
    cell.hold("node:a", drain=True)
    first = cell.adopt(node="a", gpus=["cuda0"], request_id="once")
    cell.wait(1)
    again = cell.adopt(node="a", gpus=["cuda0"], request_id="once")
    assert (again.uid, len(again.replicas)) == (first.uid, 2)


def test_a_listed_workload_is_adopted_as_it_was_even_in_the_midst_of_an_update():
    old, new = Cell(node("a"), node("b")), Cell(node("a"), node("b"))
    old.place(gpus=0.5, cpus=2, replicas=2, owner="me", watts=200)
    old.ready()
    old.update(gpus=1, max_moving=1)
    new.ask(subjects.ADOPT, Adoption.of(old.explain()))
    for _ in range(3):
        for cell in (old, new):
            cell.wait(1)
            cell.ready()
            cell.stopped()
    assert [(r.id, r.state) for r in new.explain().replicas] == [
        (r.id, r.state) for r in old.explain().replicas
    ]
    assert (new.explain().spec, new.explain().uid) == (old.explain().spec, old.explain().uid)
