"""How energy is divided, on cases small enough to work out by hand.

A node idles at 1 kW, and each card that is in use counts 700 W.
"""

import pytest

from tests.support.engine import START, cards, node
from tests.support.history import HOUR
from wattshed_services.allocator.engine.io import HistoryLost
from wattshed_services.store.history import Lane, pack


def an_hour(cell, **watts):
    """`node_n1=2000` is what the meter of node:n1 reads all along."""
    for _ in range(12):
        for domain, reading in watts.items():
            cell.read(domain.replace("_", ":"), reading)
        cell.wait(300, by=300)


def approx(**kwh):
    names = {"idle": "(idle)", "other": "(other)"}
    return pytest.approx({names.get(name, name): value for name, value in kwh.items()})


def test_with_no_meter_all_is_planned(recording):
    cell = recording(node("n1"))
    cell.place("w", gpus=2, team="vision", user="ann")
    an_hour(cell)

    work, idle = cell.usage(by="user").rows

    assert (work.user, work.team, work.gpu_hours, work.kwh) == ("ann", "vision", 2, 1.4)
    assert (work.measured_kwh, work.planned_kwh) == (0, 1.4)
    assert (idle.user, idle.load, idle.gpu_hours, idle.kwh) == ("(idle)", "idle", 0, 1)


def test_the_tenants_of_a_card_divide_it_by_their_shares(recording):
    cell = recording(node("n1", 2))
    for name, gpus in (("beside", 1), ("large", 0.3), ("small", 0.1)):
        cell.place(name, gpus=gpus)
    an_hour(cell)
    assert cell.kwh() == approx(beside=0.7, large=0.525, small=0.175, idle=1)
    assert [row.gpu_hours for row in cell.usage(by="workload").rows] == [1, 0.3, 0.1, 0]

    cell.release("large")
    an_hour(cell)
    assert cell.kwh(since=START + HOUR) == approx(beside=0.7, small=0.7, idle=1)


def test_the_slices_of_a_card_divide_it_too(recording):
    slices = [{"id": f"cuda0-{k}", "parent": "cuda0", "mig": "2g.20gb"} for k in range(3)]
    cell = recording(node("n1", [*cards({}, {}), *slices]), gpu_watts=600)
    for name in ("a", "b"):
        cell.place(name, gpus=1, mig="2g.20gb")
    cell.place("beside", gpus=1)
    an_hour(cell)
    assert cell.kwh() == approx(a=0.3, b=0.3, beside=0.6, idle=1)


@pytest.mark.parametrize(
    ("reading", "expected"),
    [(4_000, approx(a=2, b=1, idle=1)), (800, approx(a=0, b=0, idle=0.8))],
)
def test_a_meter_pays_the_idle_draw_first_and_then_the_work(reading, expected, recording):
    cell = recording(node("n1"))
    cell.place("a", gpus=2)
    cell.place("b", gpus=1)
    an_hour(cell, node_n1=reading)
    assert cell.kwh() == expected
    assert not any(row.planned_kwh for row in cell.usage().rows)


def test_the_nearest_meter_decides_and_a_wider_one_shares_the_rest(recording):
    cell = recording(node("n1", rack="r1"), node("n2", rack="r1"))
    cell.adopt("a", replicas=[{"shards": [{"node": "n1", "gpus": ["cuda0"]}]}])
    cell.adopt("b", replicas=[{"shards": [{"node": "n2", "gpus": ["cuda0"]}]}])
    an_hour(cell, node_n1=1_200, rack_r1=3_000)
    assert cell.kwh() == approx(a=0.2, b=0.8, idle=2)


def test_what_no_node_accounts_for_is_other_load(recording):
    cell = recording(node("n1", rack="r1"))
    an_hour(cell, node_n1=900, rack_r1=1_400)
    assert cell.kwh() == approx(idle=0.9, other=0.5)


def test_feeds_count_only_together(recording):
    cell = recording(node("n1", rack="r1", pdu="a,b"), measured_fresh=300)
    cell.place("w", gpus=1)
    an_hour(cell, pdu_a=700, pdu_b=800)
    an_hour(cell, pdu_a=700)
    work, _ = cell.usage().rows
    assert (work.measured_kwh, work.planned_kwh) == (0.5, 0.7)
    assert cell.kwh(by="domain", level="pdu") == pytest.approx({"pdu:a": 1.6, "pdu:b": 1.6})


def test_a_node_that_moves_takes_only_its_future_along(recording):
    cell = recording(node("n1", rack="r1"))
    an_hour(cell)
    cell.label("n1", rack="r2")
    cell.wait(0)
    an_hour(cell)
    an_hour(cell)
    assert cell.kwh(by="domain") == pytest.approx({"rack:r1": 1, "rack:r2": 2})


def test_work_counts_only_while_it_holds_cards(recording):
    cell = recording(node("n1", 1))
    cell.place("first", gpus=1)
    cell.place("second", gpus=1, queue=True)
    an_hour(cell)
    cell.release("first")
    an_hour(cell)
    an_hour(cell)
    assert cell.kwh() == approx(first=0.7, second=1.4, idle=3)
    middle = {"since": START + HOUR / 2, "until": START + 1.25 * HOUR}
    assert cell.kwh(**middle) == approx(first=0.35, second=0.175, idle=0.75)


def test_idle_cards_that_a_front_end_has_booked_are_no_use(recording):
    cell = recording(node("n1"))
    cell.place("job", gpus=1)
    cell.place("slurm/idle/n1", gpus=7, owner="slurm")
    an_hour(cell)
    an_hour(cell, node_n1=1_500)
    assert cell.kwh() == approx(job=0.7 + 0.5, idle=2)


def test_the_time_with_no_leader_counts_as_planned(recording):
    cell = recording(node("n1"))
    cell.place("w", gpus=1)
    an_hour(cell, node_n1=1_500)
    cell.now += HOUR
    assert "is an allocator running?" in cell.usage().warnings[0]

    cell.fail_over()
    an_hour(cell, node_n1=1_500)

    report = cell.usage()
    work, _ = report.rows
    assert (work.gpu_hours, work.measured_kwh, work.planned_kwh) == (3, 1, 0.7)
    assert not report.warnings


def test_a_period_from_before_the_history_says_so(recording):
    cell = recording(node("n1"))
    an_hour(cell)
    (warning,) = cell.usage(since=START - HOUR).warnings
    assert warning.startswith("the history begins at 2030-01-01 00:00 UTC")


def test_after_a_gap_nothing_is_made_up_and_counting_goes_on(recording):
    cell = recording(node("n1"))
    cell.place("gone", gpus=1)
    cell.place("staying", gpus=1)
    cell.ship()
    cell.release("gone")
    cell.step(HistoryLost(Lane.MAIN, "the store is full"))
    cell.ship()
    cell.wait(0)
    an_hour(cell)

    assert cell.kwh() == approx(staying=0.7, idle=1)
    assert "lacks events and usage" in cell.usage().warnings[0]


@pytest.mark.parametrize("gaps", [1, 2])
def test_a_deposed_leader_cannot_bring_back_what_was_given_up(recording, gaps):
    cell = recording(node("n1"))
    cell.place("gone", gpus=1)
    on_its_way = pack(list(cell.engine.state.outboxes[Lane.MAIN].items))
    cell.fail_over()
    cell.release("gone")
    for _ in range(gaps):
        cell.step(HistoryLost(Lane.MAIN, "the store is full"))
    cell.ship()
    cell.wait(0)
    cell.ship()

    cell.index.take(Lane.MAIN, [(len(cell.messages[Lane.MAIN]), on_its_way)])
    an_hour(cell)

    assert cell.kwh() == approx(idle=1)
