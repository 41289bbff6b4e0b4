from pathlib import Path

import pytest

from tests.support.engine import Cell, caps, cards, node, nodes_of, reasons_of, shares_of
from wattshed import subjects
from wattshed.messages import Draw, Draws, Listing, MeterRef, NodeRef


def rack(cap=10_000, **facility):
    return Cell(node("a", rack="r"), node("b", rack="r"), budgets=caps(rack_r=cap), **facility)


def excess(cell, domain="rack:r"):
    return cell.domain(domain).excess_watts


def test_a_refusal_shows_its_arithmetic():
    cell = Cell(node("a", rack="r12", base_watts=22_400), margin=0.1, budgets=caps(rack_r12=30_000))
    cell.read("rack:r12", 25_600)
    for _ in range(4):
        cell.wait(60)
        cell.read("rack:r12", 23_000)
    assert cell.place(gpus=8).rejections[0].message == (
        "rack r12 would draw 31.2 kW, over its 27.0 kW limit (cap 30.0 kW less 10%): "
        "22.4 kW planned, 3.2 kW measured above plan (peak, 4 min ago), 5.6 kW for this shard"
    )


def test_a_near_miss_is_shown_in_watts():
    message = rack(2_699).place(gpus=1).rejections[0].message
    assert "would draw 2,700 W, over its 2,699 W limit" in message


def test_a_domain_counts_the_other_load_of_those_within_it():
    budgets = {
        "row:w": {"cap_watts": 9_000, "other_watts": 10},
        "rack:r": {"cap_watts": 9_000, "other_watts": 200},
        "node:a": {"cap_watts": 9_000, "other_watts": 3},
    }
    cell = Cell(node("a", row="w", rack="r", pdu="p", site="s"), budgets=budgets)
    counted = [cell.domain(name).counted_watts for name in ("pdu:p", "rack:r", "row:w", "site:s")]
    assert counted == [1003, 1203, 1213, 1213]


def test_a_label_sets_the_base_and_beats_the_agent():
    cell = Cell(node("a", rack="r", base_watts=900))
    cell.label("a", base_watts="1.2kW", rack="other")
    assert cell.domain("rack:other").counted_watts == 1200


def test_lowering_a_cap_evicts_nothing_and_closes_the_domain():
    cell = rack()
    cell.place(gpus=0.5)
    cell.apply(budgets=caps(rack_r=2_500))
    assert cell.states() == [("a", "placed")]
    assert cell.domain("rack:r").over
    assert not cell.fits(gpus=0.1)


def test_under_a_cap_a_share_joins_the_card_that_is_already_counted():
    deck = cards({"limit_watts": 700}, {"limit_watts": 700, "used": 0.1})
    assert shares_of(
        Cell(node("a", deck, rack="r"), budgets=caps(rack_r=1700)).place(gpus=0.2)
    ) == {"cuda1": "0.2"}


def test_with_three_feeds_each_pdu_carries_half_and_with_four_exactly_a_third():
    cell = Cell(node("a", pdu="p,q,s"), *(node(name, pdu="t,u,v,w") for name in "bcd"))
    assert (cell.domain("pdu:p").counted_watts, cell.domain("pdu:t").counted_watts) == (500, 1000)


def test_a_loading_shard_is_neither_hidden_nor_counted_twice():
    cell = rack()
    cell.read("rack:r", 2_500)
    cell.place(gpus=4)
    for watts in (2_500, 3_500, 5_300):
        cell.wait(10)
        cell.read("rack:r", watts)
        assert cell.domain("rack:r").counted_watts == 2_000 + 2_800 + 500
    cell.read("rack:r", 6_000)
    assert excess(cell) == 1_200


@pytest.mark.parametrize(("ready", "settled_after"), [(True, 30), (False, 330)])
def test_a_first_reading_takes_off_only_the_shards_that_had_settled(ready, settled_after):
    cell = rack()
    cell.place(gpus=4)
    if ready:
        cell.ready()
    cell.wait(settled_after - 1)
    cell.read("rack:r", 4_800, meter="early")
    cell.wait(1)
    cell.read("rack:r", 4_800, meter="late")
    assert [bool(m.excess_watts) for m in cell.ask(subjects.METERS, Listing()).items] == [
        True,
        False,
    ]
    assert excess(cell) == 2_800


def test_a_shard_that_just_left_is_not_taken_for_excess_until_the_meter_has_caught_up():
    cell = rack()
    cell.place(gpus=4)
    cell.ready()
    cell.wait(40)
    cell.read("rack:r", 4_800)
    cell.release()
    cell.wait(29)
    cell.read("rack:r", 4_800)
    assert excess(cell) == 0
    cell.wait(2)
    cell.read("rack:r", 4_800)
    assert excess(cell) == 2_800


def test_a_lull_frees_nothing_until_the_peak_leaves_the_window():
    cell = rack()
    cell.read("rack:r", 5_000)
    for _ in range(15):
        cell.wait(60)
        cell.read("rack:r", 2_100)
    assert excess(cell) == 3_000
    cell.wait(1)
    cell.read("rack:r", 2_100)
    assert excess(cell) == 100


def test_a_reading_of_cards_is_compared_with_the_cards_alone():
    cell = rack(cpu_core_watts=10)
    cell.place(gpus=2, cpus=8)
    cell.ready()
    cell.wait(30)
    cell.read("node:a", 1_500, cards_only=True)
    assert excess(cell) == 100


def test_a_domain_takes_the_larger_of_its_meter_and_its_parts():
    racks = {"a": "r", "b": "r", "c": "s"}
    cell = Cell(*(node(name, row="w", rack=rack) for name, rack in racks.items()))
    for domain, watts in {
        "node:a": 1_300,
        "node:b": 1_300,
        "rack:r": 2_500,
        "rack:s": 1_050,
    }.items():
        cell.read(domain, watts)
    assert (excess(cell), excess(cell, "row:w")) == (600, 650)
    cell.read("row:w", 4_000)
    assert excess(cell, "row:w") == 1_000


def test_a_rack_counts_once_where_only_some_of_its_nodes_name_its_row():
    cell = Cell(node("a", room="h", row="w", rack="r"), node("b", room="h", rack="r"))
    cell.read("rack:r", 2_500)
    assert excess(cell, "room:h") == 500


@pytest.mark.parametrize(
    ("p", "q", "above"),
    [(700, 600, 300), (1_000, 0, 0), (700, None, 400), (None, 600, 200), (100, 100, 0)],
)
def test_a_pdu_and_its_rack_count_both_sides(p, q, above):
    cell = Cell(node("a", rack="r", pdu="p,q"))
    for name, watts in (("pdu:p", p), ("pdu:q", q)):
        cell.read(name, watts)
    assert [excess(cell, name) for name in ("pdu:p", "pdu:q", "rack:r")] == [above] * 3


def test_a_pdu_alone_counts_its_own_side_and_in_two_racks_meters_neither():
    cell = Cell(node("a", rack="r", pdu="p"), node("b", rack="s", pdu="p"))
    cell.read("pdu:p", 2_300)
    assert (excess(cell, "pdu:p"), excess(cell)) == (300, 0)
    assert "pdu:p is in several racks" in cell.warnings()[0]


def test_a_racks_other_load_is_not_excess_on_the_pdus_that_meter_it():
    budgets = {"rack:r": {"cap_watts": 9_000, "other_watts": 400}}
    cell = Cell(node("a", rack="r", pdu="p,q"), budgets=budgets)
    cell.read("pdu:p", 700)
    cell.read("pdu:q", 750)
    assert cell.domain("rack:r").counted_watts == 1_450


@pytest.mark.parametrize(
    ("policy", "reason"), [("ignore", None), ("keep", "power_cap"), ("refuse", "stale_reading")]
)
@pytest.mark.parametrize("per_budget", [False, True])
def test_a_reading_goes_stale_by_itself(policy, reason, per_budget):
    budget = {"cap_watts": 5_000} | ({"on_stale": policy} if per_budget else {})
    cell = Cell(
        node("a", rack="r"), budgets={"rack:r": budget}, on_stale="keep" if per_budget else policy
    )
    cell.read("node:a", 4_900)
    cell.wait(120)
    assert not cell.fits(gpus=1)
    cell.now += 0.1
    assert reasons_of(cell.place(gpus=1)) == ([(reason, "rack:r", 1)] if reason else [])
    assert "meter.stale" in [event.kind for event in cell.events]


def test_a_stale_meter_closes_only_capped_domains_until_it_is_removed():
    cell = Cell(
        node("a", rack="r"),
        node("b", rack="r"),
        node("c", rack="s"),
        budgets=caps(rack_r=9_000),
        on_stale="refuse",
    )
    for name in "abc":
        cell.read(f"node:{name}", 1_000, age=600)
    assert nodes_of(cell.place(gpus=8)) == ["c"]
    cell.ask(subjects.REMOVE_NODE, NodeRef("a"))
    assert not cell.fits(gpus=1)
    cell.ask(subjects.REMOVE_METER, MeterRef("node:b"))
    assert cell.fits(gpus=1)


@pytest.mark.parametrize("unknown", [None, -1, float("nan")])
def test_an_unknown_reading_is_not_zero_and_refreshes_nothing(unknown):
    cell = rack()
    cell.read("rack:r", 5_000)
    cell.wait(100)
    cell.read("rack:r", unknown)
    assert excess(cell) == 3_000
    cell.wait(21)
    assert cell.domain("rack:r").stale


def test_an_older_reading_does_not_replace_a_newer():
    cell = rack()
    cell.read("rack:r", 5_000)
    cell.read("rack:r", 9_000, age=600)
    assert (excess(cell), cell.domain("rack:r").stale) == (3_000, False)


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_new_leader_counts_a_stored_excess_for_one_more_period(from_snapshot):
    cell = rack(measured_fresh="5m")
    cell.read("node:a", 1_400)
    cell.read("node:b", 1_900, age=290)
    cell.wait(200)
    cell.fail_over(from_snapshot)
    cell.wait(300)
    assert excess(cell) == 400
    cell.wait(1)
    assert excess(cell) == 0


def test_the_manuals_dual_fed_rack_adds_up():
    servers = (node(name, rack="r1", pdu="a,b") for name in ("n1", "n2"))
    cell = Cell(*servers, margin=0.1, budgets=caps(pdu_a=12_000, pdu_b=12_000))
    cell.place("job", gpus=8)
    cell.ready("job")
    cell.wait(30)
    cell.read("pdu:a", 4_300)
    cell.read("pdu:b", 4_100)
    manual = " ".join((Path(__file__).parents[2] / "docs/power.md").read_text().split())
    assert cell.place(gpus=4).rejections[0].message in manual
    assert cell.fits(gpus=3)


def test_a_reading_repeated_to_a_new_leader_does_not_turn_a_released_shard_into_excess():
    cell = rack()
    cell.place(gpus=8)
    cell.ready()
    cell.wait(40)
    cell.read("rack:r", 7_700)
    cell.release()
    cell.wait(5)
    cell.fail_over()
    cell.ask(subjects.DRAW, Draws((Draw("rack:r", "push", 7_700, 5, repeat=True),)))
    assert (excess(cell), cell.domain("rack:r").reading_age_seconds) == (100, 5)


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_load_that_the_plan_takes_in_after_a_reading_is_no_longer_excess(from_snapshot):
    cell = Cell(node("a"), budgets=caps(rack_r=9_000))
    cell.read("rack:r", 2_500)
    cell.announce(node("b", rack="r"))
    assert excess(cell) == 1_500
    cell.label("a", rack="r")
    cell.apply(budgets={"rack:r": {"cap_watts": 9_000, "other_watts": 200}})
    cell.fail_over(from_snapshot)
    assert (excess(cell), cell.domain("rack:r").counted_watts) == (300, 2_500)


@pytest.mark.parametrize(("on_rack", "counted"), [(0, 1_300), (300, 1_300), (500, 1_500)])
def test_a_switch_counts_once_whether_its_rack_or_its_pdus_declare_it(on_rack, counted):
    other = {"rack:r": on_rack, "pdu:p": 200, "pdu:q": 100}
    budgets = {name: {"cap_watts": 9_000, "other_watts": watts} for name, watts in other.items()}
    cell = Cell(node("a", row="w", rack="r", pdu="p,q"), budgets=budgets)
    assert cell.domain("rack:r").counted_watts == cell.domain("row:w").counted_watts == counted
