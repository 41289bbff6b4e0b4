"""Who is asked to stop, what is kept meanwhile, and how a victim comes back."""

import pytest

from tests.allocator.test_queue import hall, kinds, queue, reasons, runs
from tests.support.engine import nodes_of
from wattshed import Workload, subjects


def stopping(cell):
    workloads = cell.engine.state.workloads
    return sorted(n for n in workloads if any(state == "stopping" for _, state in cell.states(n)))


def test_a_victim_on_another_node_gives_up_its_watts_and_comes_back_with_its_age_and_time():
    cell = hall(2, busy=1)
    since = cell.time()
    queue(cell, "sweep", selector={"node": "n0"}, preemptible=True, time_limit=100)
    cell.wait(30)
    tried = Workload("urgent", gpus=8, queue=True, priority=9)
    assert (cell.ask(subjects.DRY_RUN, tried).waiting.victims, stopping(cell)) == (("sweep",), [])
    urgent = queue(cell, "urgent", selector={"node": "n1"}, priority=9)
    assert (urgent.accepted, urgent.waiting.victims) == (False, ("sweep",))
    assert cell.explain("sweep").replicas[0].preempted_by == "urgent"
    assert "workload.preempted" in kinds(cell, "sweep")

    cell.wait(10)
    victim = cell.stopped("sweep")
    assert reasons(victim) == ["reserved"]
    assert nodes_of(cell.explain("urgent")) == ["n1"]
    assert (victim.preempted_by, victim.waiting.since, victim.deadline) == ("urgent", since, None)
    cell.wait(500)
    cell.release("urgent")
    assert cell.explain("sweep").deadline == cell.time(60)


def test_only_queued_work_preempts():
    cell = hall(1)
    queue(cell, "low", preemptible=True)
    assert not cell.place("plain", gpus=8, priority=9).accepted
    assert not queue(cell, "equal").waiting.victims
    assert stopping(cell) == []


@pytest.mark.parametrize("fails_over", [False, True])
def test_freed_room_is_kept_from_all_until_the_last_victim_has_stopped(fails_over):
    cell = hall(2)
    for name in "ab":
        queue(cell, name, gpus=4, selector={"node": "n0"}, preemptible=True)
    cell.place("mover", gpus=4, selector={"rack": "r1"})
    queue(cell, "urgent", priority=5)
    cell.stopped("a")
    if fails_over:
        cell.fail_over()
        cell.heartbeat()
    assert reasons(cell.place("thief", gpus=4, selector={"node": "n0"}, priority=9)) == ["reserved"]
    cell.hold("node:n1", drain=True)
    cell.wait(1)
    assert cell.states("mover") == [("n1", "placed")]
    cell.stopped("b")
    assert runs(cell, "urgent")


def test_no_second_preemptor_counts_on_the_same_room():
    cell = hall(3)
    for number in range(3):
        queue(cell, f"low{number}", preemptible=True, priority=number)
    for name in ("first", "second"):
        queue(cell, name, priority=9)
    assert stopping(cell) == ["low0", "low1"]
    cell.fail_over()
    cell.wait(30)
    assert stopping(cell) == ["low0", "low1"]


def test_work_that_is_stopping_already_spares_a_victim():
    cell = hall(2)
    queue(cell, "low", preemptible=True)
    queue(cell, "ending", time_limit=10)
    cell.wait(10)
    queue(cell, "urgent", priority=9)
    assert stopping(cell) == ["ending"]
    cell.stopped("ending")
    assert runs(cell, "urgent")


def test_a_victim_that_never_stops_is_given_up_on():
    cell = hall(2)
    queue(cell, "deaf", preemptible=True)
    queue(cell, "next", preemptible=True, priority=1)
    queue(cell, "urgent", priority=9)
    cell.wait(590)
    assert stopping(cell) == ["deaf"]
    cell.wait(25)
    cell.stopped("next")
    assert runs(cell, "urgent")


def test_a_victim_comes_back_when_its_preemptor_has_left():
    cell = hall(1)
    queue(cell, "low", preemptible=True)
    queue(cell, "urgent", priority=9)
    cell.release("urgent")
    cell.stopped("low")
    assert cell.states("low") == [("n0", "placed")]


def test_a_gang_goes_whole_and_only_as_many_replicas_as_are_needed():
    cell = hall(4)
    queue(cell, "low", shards=2, replicas=2, preemptible=True, keep_replicas=True)
    queue(cell, "urgent", priority=9)
    assert sorted(state for _, state in cell.states("low")) == ["placed", "stopping"]
    low = cell.stopped("low")
    assert (low.accepted, low.wanted, low.waiting.replicas) == (True, 2, 1)
    cell.release("urgent")
    assert len(cell.explain("low").replicas) == 2


def test_a_team_at_its_limit_makes_room_among_its_own():
    cell = hall(3, teams={"a": {"limit": {"gpus": 8}}})
    queue(cell, "others", preemptible=True, priority=-5)
    queue(cell, "own", team="a", preemptible=True)
    queue(cell, "urgent", team="a", priority=1)
    assert stopping(cell) == ["own"]


def test_a_team_within_its_guarantee_loses_nothing_to_any_priority():
    cell = hall(2, teams={name: {"guarantee": {"gpus": 8}} for name in "ab"})
    for number in range(2):
        queue(cell, f"a{number}", team="a", preemptible=True)
    queue(cell, "wide", team="b", shards=2, priority=9, preemptible=True)
    assert stopping(cell) == []
    for number in range(2):
        queue(cell, f"b{number}", team="b", priority=9, preemptible=True)
    assert len(stopping(cell)) == 1


def test_two_workloads_never_evict_each_other_in_turn():
    cell = hall(1)
    queue(cell, "a", preemptible=True)
    queue(cell, "b", preemptible=True, priority=1)
    cell.stopped("a")
    cell.update("a", gpus=8, queue=True, preemptible=True, priority=2)
    cell.wait(20)
    assert stopping(cell) == []
