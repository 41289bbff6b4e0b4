"""Timed caps, feeds that are out, and drains that are scheduled."""

import pytest

from tests.allocator.test_power_control import limits, rack, settle
from tests.allocator.test_preemption import stopping
from tests.allocator.test_queue import hall, queue, reasons, runs
from tests.support.engine import Cell, caps, node, nodes_of
from wattshed import Hold, TimedCap, subjects


def told(cell, *kinds):
    return [event.kind for event in cell.events if event.kind.startswith(kinds)]


def test_a_cut_of_a_fifth_is_met_by_its_start_with_nothing_stopped_and_then_lifted():
    cell = rack(5000, shed_lead=20)
    cell.place(gpus=4, replicas=2, preemptible=True)
    cell.cap("rack:r1", percent=80, start=cell.time(60), end=cell.time(90))
    settle(cell, 38)
    assert limits(cell) == [625] * 8
    settle(cell, 4)
    assert (limits(cell), stopping(cell), told(cell, "cap.")) == ([450] * 8, [], [])
    settle(cell, 52)
    assert (limits(cell), told(cell, "cap.")) == ([625] * 8, ["cap.started", "cap.ended"])


def test_shedding_takes_the_lowest_and_no_more_than_it_must_and_all_comes_back():
    cell = rack(2800)
    cell.place("fixed", gpus=2, priority=-9)
    for name, gpus, priority in (("small", 1, 0), ("large", 3, 1), ("high", 2, 2)):
        cell.place(name, gpus=gpus, priority=priority, preemptible=True)
    preview = cell.ask(subjects.PREVIEW_CAP, TimedCap("rack:r1", 3800))
    assert [(one.workload, one.watts) for one in preview.victims] == [("large", 1050)]
    assert (preview.floor_watts, preview.shed_watts, preview.over_watts) == (4800, 3750, 0)
    assert stopping(cell) == []

    cell.cap("rack:r1", watts=3800, start=cell.time(60), end=cell.time(100))
    settle(cell, 20)
    cell.fail_over()
    settle(cell, 20)
    assert (stopping(cell), limits(cell, "fixed")) == (["large"], [350] * 2)
    assert cell.stopped("large").preempted_by == "cap:rack:r1"
    assert reasons(cell.explain("large"))[0] == "power_cap"
    settle(cell, 62)
    assert runs(cell, "large")


def test_limits_go_under_the_floors_last_and_what_is_still_over_is_told():
    cell = rack(2800)
    cell.place("low", gpus=4)
    cell.place("high", gpus=4, priority=1)
    cell.cap("rack:r1", watts=4400)
    settle(cell)
    assert (limits(cell, "high"), limits(cell, "low")) == ([350] * 4, [250] * 4)
    assert cell.domain("rack:r1").over_watts == 0

    preview = cell.ask(subjects.PREVIEW_CAP, TimedCap("rack:r1", 3000))
    cell.cap("rack:r1", watts=3000)
    settle(cell)
    assert (limits(cell, "high"), stopping(cell)) == ([200] * 4, [])
    assert cell.domain("rack:r1").over_watts == preview.over_watts == 600
    cell.lift("cap-rack:r1")
    settle(cell)
    assert limits(cell, "low") == [350] * 4


def test_limits_make_up_for_a_victim_that_has_not_stopped_by_the_start():
    cell = rack(2800)
    cell.place("fixed", gpus=4)
    cell.place("slow", gpus=4, preemptible=True)
    cell.cap("rack:r1", watts=4000, start=cell.time(60))
    settle(cell, 40)
    assert (stopping(cell), limits(cell, "fixed")) == (["slow"], [350] * 4)
    settle(cell, 19)
    assert limits(cell, "fixed") + limits(cell, "slow") == [250] * 8


def test_the_lowest_cap_counts_with_no_control_and_no_budget():
    cell = hall(2)
    queue(cell, "ending", preemptible=True, time_limit=50)
    queue(cell, "staying", preemptible=True)
    cell.cap("rack:r1", watts=8000, start=cell.time(60))
    cell.cap("node:n1", watts=90_000, start=cell.time(9000))
    cell.wait(10)
    assert (stopping(cell), cell.domain("rack:r1").limit_watts) == ([], 8000)
    assert cell.domain("node:n1").limit_watts is None
    cell.release("ending")
    assert not cell.fits(gpus=8)
    cell.lift("cap-rack:r1")
    assert cell.fits(gpus=8)


def test_work_with_a_time_limit_does_not_run_into_a_cap_and_is_told_when_it_can_start():
    cell = hall(3, busy=3, shed_lead=0)
    cell.cap("rack:r1", watts=3000 + 5600, start=cell.time(600), end=cell.time(900))
    assert queue(cell, "short", time_limit=500).accepted
    assert queue(cell, "long", time_limit=5000).accepted
    waiting = queue(cell, "second", time_limit=700)
    assert (reasons(waiting), waiting.waiting.expected_start) == (["cap_ahead"], cell.time(900))
    assert queue(cell, "third", time_limit=800).waiting.expected_start == cell.time(900)
    cell.wait(500)
    cell.release("short")
    cell.wait(400)
    assert runs(cell, "second")


def dual_fed(**facility):
    hosts = node("dual", rack="r1", pdu="a,b"), node("single", 1, rack="r1", pdu="b")
    budgets = caps(rack_r1=10_000, pdu_a=7_000, pdu_b=10_000)
    cell = Cell(*hosts, budgets=budgets, settle="0s", meter_lag="0s", **facility)
    cell.place(gpus=4)
    return cell


def test_a_feed_that_is_out_mirrors_nothing_even_if_it_died_before_anyone_said_so():
    cell = dual_fed(on_stale="refuse")
    cell.read("pdu:b", 0, age=100)
    cell.read("pdu:a", 3800)
    assert not cell.fits(gpus=4)
    cell.hold("pdu:b", feed_out=True)
    assert cell.domain("pdu:a").counted_watts == 3800
    assert cell.domain("rack:r1").counted_watts == 4800
    assert cell.fits(gpus=4)
    refused = cell.place("c", gpus=1, selector={"node": "single"})
    assert "pdu b is out" in refused.rejections[0].message
    assert cell.warnings() == ()


def test_an_outage_that_was_a_slip_erases_no_peak_and_one_that_ends_leaves_none():
    cell = dual_fed()
    cell.read("pdu:a", 1900 + 500)
    before = cell.domain("pdu:a").counted_watts
    cell.hold("pdu:b", feed_out=True, end=cell.time(10))
    cell.read("pdu:a", 4800)
    assert cell.domain("pdu:a").counted_watts == 4800
    cell.wait(10)
    assert cell.domain("pdu:a").counted_watts == before == 4800
    assert told(cell, "hold.") == ["hold.started", "hold.ended"]


@pytest.mark.parametrize(("cap_watts", "is_over"), [(7000, False), (5000, True)])
def test_a_preview_says_whether_the_other_side_carries_it(cap_watts, is_over):
    cell = Cell(node("n", pdu="a,b,c"), node("m", pdu="b,c"), budgets=caps(pdu_a=cap_watts))
    cell.place(gpus=8, selector={"node": "n"})
    preview = cell.ask(subjects.PREVIEW, Hold("pdu:b", also=("pdu:c",), feed_out=True))
    (feed,) = preview.feeds
    assert (preview.nodes, feed.domain, feed.counted_watts, feed.over) == (
        1,
        "pdu:a",
        6600,
        is_over,
    )
    for domain in ("pdu:b", "pdu:c"):
        cell.hold(domain, feed_out=True)
    assert cell.domain("pdu:a").counted_watts == 6600


def test_a_scheduled_outage_empties_only_the_nodes_with_no_other_feed_and_does_so_ahead():
    cell = dual_fed()
    cell.place("mover", gpus=1, selector={"rack": "r1"})
    assert nodes_of(cell.explain("mover")) == ["single"]
    cell.hold("pdu:b", feed_out=True, drain=True, start=cell.time(100), lead=30)
    cell.wait(69)
    assert len(cell.states("mover")) == 1
    cell.wait(2)
    assert (cell.states("mover")[1], cell.states()) == (("dual", "placed"), [("dual", "placed")])
    assert told(cell, "hold.") == []


def test_new_work_prefers_other_nodes_from_the_moment_that_a_drain_is_scheduled():
    cell = hall(2)
    (home,) = nodes_of(cell.place(gpus=1))
    cell.hold(f"node:{home}", drain=True, start=cell.time(86_400))
    assert nodes_of(cell.place("brief", gpus=1, time_limit=60)) == [home]
    assert nodes_of(cell.place("lasting", gpus=4)) != [home]
    assert nodes_of(cell.place("no choice", gpus=6)) == [home]


def test_several_domains_are_previewed_as_one_so_nothing_moves_from_one_to_another():
    cell = hall(2)
    cell.place(gpus=1)
    preview = cell.ask(subjects.PREVIEW, Hold("node:n0", also=("node:n1", "node:n9"), drain=True))
    assert (preview.nodes, preview.drain.state) == (2, "blocked")
    assert "node:n9 matches no node" in preview.warnings[0]
