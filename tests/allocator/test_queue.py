"""The line: order, reservations, backfill, time limits, and what a waiting workload is told."""

import pytest

from tests.support.engine import START, Cell, caps, node, nodes_of
from wattshed import InvalidRequest, Unavailable, subjects
from wattshed import messages as m
from wattshed_services.allocator.engine.io import Surroundings
from wattshed_services.allocator.engine.queueing import line, reservations


def hall(nodes=2, busy=None, **facility):
    """Whole nodes in one rack, whose cap lets so many be `busy`."""
    if busy is not None:
        facility["budgets"] = caps(rack_r1=1000 * nodes + 5600 * busy)
    return Cell(*(node(f"n{i}", rack="r1") for i in range(nodes)), **facility)


def queue(cell, name, **spec):
    return cell.place(name, **{"gpus": 8, "queue": True} | spec)


def runs(cell, name):
    return cell.explain(name).accepted


def reasons(decision):
    return [why.reason for why in decision.rejections]


def kinds(cell, name):
    return [e.kind for e in cell.events if e.decision and e.decision.workload == name]


def test_what_has_room_starts_at_once_and_what_has_none_is_told_why_and_when():
    cell = hall(2, busy=1)
    first = queue(cell, "first", time_limit=100)
    assert (first.accepted, first.waiting, first.deadline) == (True, None, cell.time(100))

    second, third = queue(cell, "second", time_limit=50), queue(cell, "third", time_limit=60)
    assert (second.accepted, second.replicas, reasons(second)[0]) == (False, (), "power_cap")
    assert second.waiting == m.Waiting(1, cell.time(), cell.time(100), reserved=True)
    assert third.waiting == m.Waiting(2, cell.time(), cell.time(150))

    cell.release("first")
    assert cell.explain("second").uid == second.uid
    assert kinds(cell, "second") == ["workload.queued", "workload.placed"]
    assert [(d.workload, d.waiting.position) for d in cell.line()] == [("third", 1)]


def test_a_request_starts_whole_or_not_at_all():
    cell = hall(3)
    queue(cell, "a", shards=2)
    assert queue(cell, "b", replicas=2).waiting.replicas == 2
    assert sum(status.shards for status in cell.nodes().values()) == 2
    cell.release("a")
    assert len(cell.explain("b").replicas) == 2


def test_a_plain_request_may_not_take_reserved_watts_unless_it_ends_in_time_or_stands_higher():
    cell = hall(3, busy=2)
    queue(cell, "running", time_limit=100)
    queue(cell, "big", shards=2, time_limit=100)
    refused = cell.place("long", gpus=8)
    assert reasons(refused) == ["reserved"]
    assert "big" in refused.rejections[0].message
    assert not cell.fits(gpus=8, time_limit=101)
    assert cell.fits(gpus=8, time_limit=100)
    assert cell.fits(cpus=1)
    assert cell.place("higher", gpus=8, priority=1).accepted
    assert cell.explain("big").waiting.expected_start is None


def test_a_backfill_that_has_started_does_not_count_twice_against_the_spare_watts():
    cell = hall(5, busy=4)
    queue(cell, "running", shards=2, time_limit=100)
    queue(cell, "big", shards=3, priority=1, time_limit=100)
    assert queue(cell, "short", time_limit=50).accepted
    assert queue(cell, "long", time_limit=900).accepted
    cell.release("short")
    assert not queue(cell, "another", time_limit=900).accepted


def test_a_reservation_waits_for_a_hold_to_end():
    cell = hall(2)
    cell.hold("node:n0", end=cell.time(300))
    assert queue(cell, "big", shards=2, priority=1).waiting.expected_start == cell.time(300)
    assert not queue(cell, "long", time_limit=400).accepted
    assert queue(cell, "short", time_limit=200).accepted
    cell.release("short")
    cell.wait(300)
    assert runs(cell, "big")


def test_what_an_endless_hold_stops_blocks_nobody():
    cell = hall(2, reserve_after=10)
    cell.hold("node:n0")
    queue(cell, "big", shards=2, priority=1)
    cell.wait(20)
    assert queue(cell, "small").accepted


def test_with_no_time_limits_only_the_nearest_nodes_are_reserved_and_only_after_a_while():
    cell = hall(3, reserve_after=60)
    for name, gpus in (("n0", 1), ("n1", 2), ("n2", 6)):
        cell.place(f"on-{name}", gpus=gpus, selector={"node": name})
    queue(cell, "big", shards=2)
    assert cell.fits(gpus=4)
    cell.wait(60)
    assert cell.explain("big").waiting.reserved
    assert not cell.fits(gpus=4)
    assert nodes_of(cell.place("small", gpus=2)) == ["n2"]


def test_past_the_endings_that_are_searched_the_nearest_nodes_are_reserved(monkeypatch):
    monkeypatch.setattr(reservations, "_MOST_ENDINGS", 2)
    monkeypatch.setattr(reservations, "_ENDINGS_FOR_A_SHARD", 1)
    cell = hall(2, reserve_after=60)
    for number, name in enumerate(("n0", "n1") * 2):
        cell.place(f"w{number}", gpus=1, selector={"node": name}, time_limit=f"{number + 1}h")
    assert queue(cell, "soon").waiting.reserved  # n0 is empty after the third ending
    cell.release("soon")

    cell.place("brief", cpus=1, time_limit="10m")
    assert not queue(cell, "late").waiting.reserved
    cell.wait(60)
    assert cell.explain("late").waiting.reserved


def test_what_never_fits_says_so_and_starts_once_the_hall_has_grown():
    cell = hall(2, busy=1)
    huge = queue(cell, "huge", shards=2, priority=9)
    assert reasons(huge)[:2] == ["never_fits", "power_cap"]
    assert queue(cell, "small").accepted
    cell.release("small")
    cell.apply()
    assert runs(cell, "huge")


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_order_ages_and_reservations_outlast_a_failover(from_snapshot):
    cell = hall(2)
    queue(cell, "running", time_limit=500)
    for name, priority in (("b", 1), ("c", 1), ("a", 2)):
        queue(cell, name, shards=2, priority=priority, time_limit=100)
        cell.wait(7)
    before = [(d.workload, d.waiting) for d in cell.line()]
    cell.fail_over(from_snapshot)
    cell.heartbeat()
    assert reasons(cell.place("long", gpus=8)) == ["reserved"]
    assert [(d.workload, d.waiting) for d in cell.line()] == before
    assert [name for name, _ in before] == ["a", "b", "c"]


def test_users_whose_jobs_end_early_go_first_and_nobody_is_passed_after_two_days():
    cell = hall(1, lost_after="10d")
    for user, seconds in (("quick", 20), ("slow", 900)):
        queue(cell, "past", user=user, time_limit=1000)
        cell.now += seconds
        cell.release("past")
    queue(cell, "running")
    for user in ("slow", "quick"):
        queue(cell, user, user=user, time_limit=1000)
    cell.fail_over(from_snapshot=True)
    cell.heartbeat()
    assert [decision.workload for decision in cell.line()] == ["quick", "slow"]
    queue(cell, "long", time_limit="30d")
    cell.now += 49 * 3600
    queue(cell, "brief", time_limit=1)
    assert [decision.workload for decision in cell.line()] == ["slow", "quick", "long", "brief"]


def test_a_time_limit_asks_for_a_stop_and_frees_nothing_until_it_is_reported():
    cell = hall(1)
    queue(cell, "a", time_limit=30)
    queue(cell, "b")
    cell.wait(29)
    cell.fail_over()
    assert cell.states("a") == [("n0", "placed")]
    cell.wait(1)
    assert (cell.states("a"), cell.explain("a").timed_out) == ([("n0", "stopping")], True)
    assert "workload.timed_out" in kinds(cell, "a")
    assert not runs(cell, "b")
    with pytest.raises(InvalidRequest, match="time limit"):
        cell.scale(2, "a")
    cell.stopped("a")
    assert runs(cell, "b")


def test_an_update_can_give_more_time():
    cell = hall(1)
    queue(cell, "a", time_limit=30)
    cell.wait(20)
    assert cell.update("a", gpus=8, queue=True, time_limit=60).deadline == cell.time(40)
    cell.wait(20)
    assert not cell.explain("a").timed_out


def test_work_is_told_of_the_drain_that_would_cut_it_short():
    cell = hall(1)
    cell.hold("rack:r1", drain=True, start=cell.time(100), end=cell.time(200), reason="busbar")
    waiting = queue(cell, "long", time_limit=150)
    assert (reasons(waiting), waiting.waiting.expected_start) == (["drain_ahead"], cell.time(200))
    assert "busbar" in waiting.rejections[0].message


def test_a_waiting_workload_can_be_repeated_changed_scaled_and_released():
    cell = hall(1)
    queue(cell, "running", gpus=6)
    waiting = queue(cell, "w", gpus=4)
    assert queue(cell, "w", gpus=4).waiting == waiting.waiting
    assert cell.scale(3).waiting.replicas == 3
    assert cell.scale(2).waiting.replicas == 2
    cell.wait(5)
    assert cell.update(gpus=3, queue=True).waiting.since == waiting.waiting.since
    cell.update(gpus=1, queue=True)
    assert cell.states() == [("n0", "placed")] * 2

    grown = cell.scale(3)
    assert (grown.accepted, grown.waiting.replicas, grown.blocked[0].reason) == (True, 1, "gpu")
    assert (cell.scale(2).waiting, cell.states()) == (None, [("n0", "placed")] * 2)
    queue(cell, "last")
    cell.release("last")
    assert cell.line() == ()


def test_a_lease_that_runs_out_takes_a_workload_out_of_the_line():
    cell = hall(1)
    queue(cell, "running")
    queue(cell, "forgotten", lease=10)
    cell.wait(15)
    cell.release("running")
    assert (cell.line(), cell.explain("forgotten").replicas) == ((), ())


def test_past_its_limit_the_line_refuses_at_once_what_has_no_room():
    cell = hall(1, max_waiting=1)
    queue(cell, "running", gpus=7)
    queue(cell, "waits")
    refused = queue(cell, "late")
    assert (refused.waiting, reasons(refused)[0]) == (None, "queue_full")
    assert "max_waiting" in refused.rejections[0].message
    assert queue(cell, "fits", gpus=1).accepted


def test_nothing_starts_while_the_store_is_short():
    cell = hall(1)
    queue(cell, "a")
    queue(cell, "b")
    cell.step(Surroundings(store_shortage="the disk is full"))
    cell.release("a")
    assert not runs(cell, "b")
    with pytest.raises(Unavailable):
        queue(cell, "c")
    cell.step(Surroundings())
    cell.wait(1)
    assert runs(cell, "b")


def test_work_far_behind_the_front_still_backfills_and_every_page_is_listed():
    cell = hall(1)
    cell.is_validated = False
    queue(cell, "half", gpus=4, time_limit="1d")
    queue(cell, "other", gpus=4, time_limit="1d")
    names = [f"w{i}" for i in range(3 * line.FRONT)]
    for name in names:
        queue(cell, name, priority=1, time_limit=100)
    queue(cell, "last", gpus=1, time_limit=100)

    listed, query = [], m.QueueListing(limit=250)
    while query:
        page = cell.ask(subjects.QUEUE, query)
        listed += page.items
        query = page.next and m.QueueListing(page.next, 250)
    assert [(d.waiting.position, d.workload) for d in listed] == [*enumerate([*names, "last"], 1)]
    assert all(decision.rejections for decision in listed)

    cell.release("other")
    for _ in range(4):
        cell.wait(0.25)
    assert runs(cell, "last")
    assert cell.line()[0].waiting.since.timestamp() == START


def test_a_waiting_decision_can_be_adopted_back_into_the_line():
    cell = hall(1)
    queue(cell, "running")
    waiting = queue(cell, "w", priority=3)
    cell.release("w")
    assert cell.adopt(spec=waiting.spec, uid=waiting.uid).waiting.position == 1
    cell.release("running")
    assert runs(cell, "w")
