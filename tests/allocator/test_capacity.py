import tracemalloc

import pytest

from tests.support.capacity import capacity, query
from tests.support.engine import Cell, caps, cards, node
from wattshed import InvalidRequest, subjects
from wattshed_services.allocator.engine.handlers import capacity as handler
from wattshed_services.allocator.engine.io import Continue, Request
from wattshed_services.allocator.engine.scheduler import counting

SERVER = 5_600


def hall(racks=2, **facility):
    """Racks of two servers, each of which idles at 1 kW and adds 5.6 kW."""
    places = ({"row": "w", "rack": f"r{i // 2}", "pdu": f"a{i // 2},b{i // 2}"} for i in range(99))
    return Cell(*(node(f"n{i}", **next(places)) for i in range(2 * racks)), **facility)


def gains(report):
    return [(gain.domain, gain.watts, gain.more) for gain in report.gains]


def joint(report):
    return [({r.domain: r.watts for r in gain.raises}, gain.more) for gain in report.joint_gains]


def test_watts_are_added_to_the_cap_as_it_is_written_and_the_cheapest_comes_first():
    cell = hall(3, margin=0.2, budgets=caps(rack_r0=10_000, rack_r1=16_000))
    report = capacity(cell, gpus=8)
    assert (report.fits, report.exact, report.at_most, report.bounds) == (4, True, 4, ())
    assert gains(report) == [("rack:r1", 500, 1), ("rack:r0", 6_500, 1)]
    assert all(gain.exact for gain in report.gains)
    assert (report.binds[0].reason, report.binds[0].domain) == ("power_cap", "rack:r1")
    assert (report.stranded.replicas, report.stranded.by_model) == (2, {"H100": 16})


def test_with_no_cap_cards_bind_and_nothing_is_stranded():
    report = capacity(hall(), gpus=3)
    assert (report.fits, report.binds[0].reason, report.stranded.gpus) == (8, "gpu", 0)
    assert capacity(Cell(), gpus=1).fits == 0


def test_a_rack_and_its_row_or_both_its_feeds_must_rise_together():
    report = capacity(hall(1, budgets=caps(row_w=13_000, rack_r0=12_000)), gpus=8)
    assert (gains(report), joint(report)) == ([], [({"row:w": 200, "rack:r0": 1_200}, 1)])
    report = capacity(hall(1, budgets=caps(pdu_a0=13_000, pdu_b0=13_000, row_w=99_000)), gpus=8)
    assert (gains(report), joint(report)) == ([], [({"pdu:a0": 200, "pdu:b0": 200}, 1)])


def test_a_gang_may_need_two_racks_raised():
    report = capacity(hall(budgets=caps(rack_r0=13_000, rack_r1=12_000)), gpus=8, shards=2)
    assert report.fits == 1
    assert (gains(report), joint(report)) == ([], [({"rack:r0": 200, "rack:r1": 1_200}, 1)])


def test_one_card_that_wakes_takes_several_shares_or_slices():
    assert gains(capacity(hall(1, budgets=caps(rack_r0=3_000)), gpus=0.25)) == [("rack:r0", 400, 4)]
    slices = cards(*({"mig": "1g.10gb", "parent": f"b{i // 7}"} for i in range(14)))
    report = capacity(Cell(node("n", slices), budgets=caps(node_n=1_350)), mig="1g.10gb")
    assert (report.fits, gains(report), report.stranded.gpus) == (7, [("node:n", 250, 7)], 1)


def test_a_quota_binds_and_no_cap_would_help():
    cell = hall(budgets=caps(rack_r0=8_000), teams={"red": {"limit": {"gpus": 20}}})
    cell.place(gpus=4, team="red")
    report = capacity(cell, gpus=8, team="red")
    assert (report.fits, report.binds[0].reason, report.gains) == (2, "quota", ())
    with pytest.raises(InvalidRequest, match="did you mean red"):
        capacity(cell, gpus=8, team="redd")


def test_controlled_cards_count_at_their_floors():
    gpus = {"count": 8, "model": "H100", "limit_watts": 700, "limit_range_watts": [200, 700]}
    cell = Cell(
        node("n", gpus, rack="r"), budgets={"rack:r": {"cap_watts": 3_000, "control": True}}
    )
    report = capacity(cell, gpus=1)
    assert (report.fits, gains(report)) == (5, [("rack:r", 100, 1)])
    assert capacity(cell, gpus=1, min_gpu_watts=500).fits == 4


def test_measured_excess_counts_and_added_nodes_do_not_hide_it():
    cell = hall(1, budgets=caps(rack_r0=14_000))
    assert capacity(cell, gpus=8).fits == 2
    cell.read("rack:r0", 3_500)
    assert gains(capacity(cell, gpus=8)) == [("rack:r0", 700, 1)]
    assert gains(capacity(cell, {"nodes": [{"like": "n0"}]}, gpus=8)) == [("rack:r0", 1_700, 1)]
    cell.wait(125)
    assert capacity(cell, gpus=8).fits == 2


def test_a_timed_cap_binds_work_that_would_run_into_it():
    cell = hall(1, budgets=caps(rack_r0=20_000))
    cell.place(gpus=8, time_limit="30m")
    cell.cap("rack:r0", watts=7_000, start=cell.time(3_600))
    assert capacity(cell, gpus=8, time_limit="10m").fits == 1
    report = capacity(cell, gpus=8, time_limit="2h")
    assert (report.fits, [why.reason for why in report.binds]) == (0, ["cap_ahead", "gpu"])
    (gain,) = report.gains
    assert (gain.watts, gain.cap_watts, gain.timed) == (600, 7_000, True)
    assert capacity(cell, {"lift": ["rack:r0"]}, gpus=8, time_limit="2h").fits == 1
    cell.cap("rack:r0", watts=7_600, start=cell.time(3_600))
    assert cell.fits(gpus=8, time_limit="2h")

    cell.cap("rack:r0", watts=9_000)
    report = capacity(cell, {"caps": {"rack:r0": "30kW"}}, gpus=8)
    assert (report.fits, gains(report), report.gains[0].timed) == (0, [("rack:r0", 4_200, 1)], True)
    assert report.warnings == ("a timed cap keeps rack:r0 at 9.0 kW; try lifting it",)


def test_reserved_room_is_only_for_work_that_ends_first():
    cell = hall(1, budgets=caps(rack_r0=20_000))
    cell.place(gpus=8, time_limit="1h")
    assert cell.place("gang", gpus=8, shards=2, queue=True).waiting
    report = capacity(cell, gpus=4)
    assert (report.fits, report.binds[0].reason, cell.fits(gpus=4)) == (0, "reserved", False)
    assert capacity(cell, gpus=4, time_limit="10m").fits == 2
    assert capacity(cell, {"nodes": [{"like": "n0"}]}, gpus=4).fits == 2


def test_what_is_supposed_counts_for_one_report_and_changes_nothing():
    cell = hall(budgets=caps(rack_r0=8_000, pdu_a1=20_000))
    cell.hold("node:n3")
    stored, domains = len(cell.ledger), cell.domain("rack:r0")
    new_rack = {"like": "n0", "count": 3, "labels": {"rack": "r9"}}
    for supposed, fits in [
        ({"caps": {"rack:r0": "13.2kW"}}, 3),
        ({"caps": {"row:w": "10kW"}}, 1),
        ({"holds": [{"domain": "rack:r0"}]}, 1),
        ({"holds": [{"domain": "pdu:a1", "feed_out": True}]}, 2),
        ({"holds": [{"domain": "pdu:a1", "also": ["pdu:b1"], "feed_out": True}]}, 1),
        ({"lift": ["node:n3"]}, 3),
        ({"nodes": [{"like": "n0"}]}, 1),
        ({"nodes": [{"like": "n0", "count": 3, "labels": {"rack": "r1"}}]}, 3),
        ({"nodes": [new_rack], "caps": {"rack:r9": "20kW"}}, 5),
    ]:
        report = capacity(cell, supposed, gpus=8)
        assert (report.fits, bool(report.supposed)) == (fits, True), supposed
        assert capacity(cell, gpus=8).fits == 2
    assert (len(cell.ledger), cell.domain("rack:r0")) == (stored, domains)
    cell.engine.state.validate(cell.now)


@pytest.mark.parametrize(
    ("supposed", "message"),
    [
        ({"caps": {"rack:R1": 1}}, "the cap on rack:R1 matches no node; did you mean rack:r1"),
        ({"caps": {"rack:r1": 0}}, "must be above 0"),
        ({"holds": [{"domain": "node:n44"}]}, "the hold on node:n44 matches no node"),
        ({"lift": ["rack:r0"]}, "rack:r0 has no hold or timed cap"),
        ({"nodes": [{"like": "m0"}]}, "no node is named 'm0'"),
        ({"nodes": [{"like": "n0", "labels": {"rack": "r7"}}]}, "new rack, give it a cap"),
        ({"nodes": [{"like": "n0", "count": 6_000}] * 2}, "added nodes: 12000 is out of range"),
    ],
)
def test_a_mistyped_supposition_is_an_error(supposed, message):
    cell = hall()
    with pytest.raises(InvalidRequest, match=message):
        capacity(cell, supposed, gpus=8)
    assert capacity(cell, gpus=8).fits == 4


def test_each_report_follows_the_changes_since_the_last():
    cell = hall(budgets=caps(rack_r0=8_000))
    for change, fits in [
        (lambda: None, 3),
        (lambda: cell.place(gpus=8, selector={"rack": "r1"}), 2),
        (lambda: cell.release(), 3),
        (lambda: cell.announce(node("n3", 4, rack="r1")), 2),
        (lambda: cell.announce(node("n4")), 3),
        (lambda: cell.label("n1", rack="r1"), 4),
        (lambda: cell.read("rack:r0", 5_000), 3),
        (lambda: cell.silent.add("n4") or cell.wait(20), 2),
        (lambda: cell.apply(), 3),
        (lambda: cell.silent.clear() or cell.heartbeat(), 4),
        (lambda: cell.apply(budgets=caps(rack_r1=9_000), node_watts=100), 3),
    ]:
        change()
        assert capacity(cell, gpus=8).fits == fits


def test_the_copy_of_the_hall_is_dropped_when_nobody_asks():
    cell = hall()
    copy = cell.engine.leader.queue.hall_copy
    capacity(cell, gpus=8)
    cell.place("a", gpus=8)
    assert len(copy.state.nodes) == 4
    cell.wait(601, by=10)
    cell.place("b", gpus=8)
    assert not copy.state.nodes
    assert capacity(cell, gpus=8).fits == 2


def test_others_are_decided_meanwhile_and_the_report_is_of_the_moment_it_began():
    cell = hall(20, budgets=caps(rack_r0=8_000))
    first, second = (Request(subjects.CAPACITY, query(gpus=1)) for _ in range(2))
    assert not cell.step(first).answered
    assert not cell.step(second).answered
    assert cell.place(gpus=8, selector={"rack": "r5"}).accepted
    cell.hold("rack:r6")
    fits = {}
    while cell.engine.is_busy:
        if (output := cell.step(Continue())).answered:
            fits[output.answered] = output.reply.fits
    assert fits == {first: 312, second: 312 - 8 - 16}


def test_too_many_reports_at_once_are_turned_away(monkeypatch):
    monkeypatch.setattr(handler, "MOST_AT_ONCE", 1)
    cell = hall(20)
    assert not cell.step(Request(subjects.CAPACITY, query(gpus=1))).answered
    assert cell.step(Request(subjects.CAPACITY, query(gpus=1))).reply.code == "overloaded"


@pytest.mark.parametrize("shards", [1, 2])
def test_more_than_one_request_takes_are_counted_pool_by_pool(shards, monkeypatch):
    monkeypatch.setattr(counting.limits, "REPLICAS", 10)
    report = capacity(hall(budgets=caps(rack_r0=2_000 + SERVER)), gpus=0.5, shards=shards)
    assert report.fits * shards in range(32, 49)
    assert report.fits <= 48 // shards <= report.at_most
    assert report.exact or shards > 1
    assert "one request takes at most 10 replicas of these" in report.bounds


def test_a_count_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(counting, "FILL_STEPS", 20)
    report = capacity(hall(), gpus=0.25)
    assert (report.fits, report.exact, report.at_most, report.stranded) == (20, False, 128, None)
    assert report.bounds[0].startswith("the count stopped at 20")


def test_the_memory_of_a_count_does_not_grow_with_the_square_of_a_nodes_shards(monkeypatch):
    monkeypatch.setattr(counting, "FILL_STEPS", 4_000)
    cell = hall()
    tracemalloc.start()
    try:
        assert capacity(cell, cpus=0.001).fits == 4_000
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 << 20
