"""What was measured keeps counting through slips, and what cannot be true does not count."""

import pytest

from tests.support.engine import Cell, caps, node
from wattshed import subjects
from wattshed.messages import Listing

BUDGETS = caps(rack_r=10_000)


def hot_rack(busy_cards=0):
    """It reads 9.5 of its 10 kW, so it has no room for a 700 W card."""
    cell = Cell(node("a", rack="r"), node("b", rack="r"), budgets=BUDGETS)
    if busy_cards:
        cell.place("job", gpus=busy_cards, selector={"node": "a"})
        cell.ready("job")
        cell.wait(30)
    cell.read("rack:r", 9_500)
    return cell


def counted(cell):
    return cell.domain("rack:r").counted_watts


def meters(cell):
    return cell.ask(subjects.METERS, Listing()).items


SLIPS = {
    "rack": lambda cell: cell.label("a", rack="rr"),
    "base": lambda cell: cell.label("a", base_watts="9000"),
    "other": lambda cell: cell.apply(budgets={"rack:r": {"cap_watts": 1e4, "other_watts": 9_000}}),
    "node_watts": lambda cell: cell.apply(budgets=BUDGETS, node_watts=9_000),
    "no budget": lambda cell: cell.apply(),
    "inventory": lambda cell: cell.announce(node("a", rack="rr")),
}


@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.parametrize("busy_cards", [0, 8])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_that_is_mended_leaves_the_peak_as_it_was(slip, busy_cards, fails_over):
    cell = hot_rack(busy_cards)
    SLIPS[slip](cell)
    assert slip == "no budget" or not cell.fits(gpus=1, selector={"rack": "r"})
    if fails_over:
        cell.fail_over()
    cell.label("a", rack="", base_watts="")
    cell.apply(budgets=BUDGETS)
    cell.announce(node("a", rack="r"))
    cell.heartbeat()
    assert counted(cell) == 9_500
    assert not cell.fits(gpus=1)


@pytest.mark.parametrize(
    ("domain", "watts", "why"),
    [
        ("rack:r", 12e6, "could not draw over"),
        ("node:a", 65_535, "could not draw over"),
        ("node:a", 0, "reads 0 W, and a is running"),
    ],
)
def test_a_reading_that_cannot_be_true_is_unknown_and_says_why(domain, watts, why):
    cell = Cell(node("a", rack="r"), budgets=BUDGETS)
    cell.read(domain, 1_500)
    (doubt,) = cell.read(domain, watts).doubts
    (meter,) = meters(cell)
    assert why in doubt.warning
    assert why in meter.error
    assert (meter.watts, counted(cell)) == (1_500, 1_500)


def test_a_real_overload_counts():
    cell = Cell(node("a", rack="r"), budgets=BUDGETS)
    assert not cell.read("rack:r", 30_000).doubts
    assert counted(cell) == 30_000


def test_a_reading_of_no_domain_is_warned_of_and_kept_for_when_it_has_nodes():
    cell = Cell(node("a", rack="r1"))
    (doubt,) = cell.read("rack:R1", 5_000).doubts
    assert "matches no node; did you mean rack:r1?" in doubt.warning
    cell.label("a", rack="R1")
    assert cell.domain("rack:R1").counted_watts == 5_000


@pytest.mark.parametrize(
    ("floor", "watts", "counts"),
    [(None, 0, 560), (None, 5.6, 560), (None, 3_000, 3_000), (0, 5.6, 5.6), (1, 3_000, 5_600)],
)
def test_a_declaration_counts_as_no_less_than_a_part_of_the_derived_draw(floor, watts, counts):
    settings = {} if floor is None else {"declared_floor": floor}
    cell = Cell(node("a", rack="r"), budgets=BUDGETS, **settings)
    decision = cell.place(gpus=8, watts=watts)
    assert counted(cell) == 1_000 + counts
    assert any("declared_floor" in warning for warning in decision.warnings) == (counts != watts)


def test_no_declaration_puts_32_cards_in_a_kilowatt():
    cell = Cell(*(node(name, rack="r") for name in "abcd"), budgets=caps(rack_r=5_000))
    refusal = cell.place(gpus=8, replicas=4, watts=0).rejections[0]
    assert refusal.reason == "power_cap"
    assert "it declares 0 W, under declared_floor" in refusal.message


def test_a_partner_that_is_idle_elsewhere_hides_no_overload_of_a_pdu():
    others = (node(name, pdu="b,c") for name in "xyz")
    cell = Cell(node("n", pdu="a,b"), *others, budgets=caps(pdu_a=3_000))
    cell.place(gpus=8, replicas=3, selector={"pdu": "c"})
    cell.ready()
    cell.wait(30)
    cell.read("pdu:b", 2_500)
    cell.read("pdu:a", 2_900)
    assert cell.domain("pdu:a").counted_watts >= 2_900
    assert not cell.fits(gpus=1, selector={"node": "n"})


def test_a_meter_says_which_excess_counts():
    cell = Cell(node("n", pdu="a,b"), budgets=caps(pdu_a=9_000))
    cell.read("pdu:a", 800)
    cell.read("pdu:b", 600)
    first = meters(cell)[0]
    assert (first.excess_watts, first.counted_excess_watts) == (300, 400)
    assert first.counted_excess_watts == cell.domain("pdu:a").excess_watts
    assert "partner" in first.note
    cell.wait(600)
    first = meters(cell)[0]
    assert first.counted_excess_watts == cell.domain("pdu:a").excess_watts
