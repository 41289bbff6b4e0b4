"""Admission on floors, steering, and the protocol's rule. The cell's audit checks every step."""

import math
import random

import pytest
from msgspec.structs import replace

from tests.support.engine import Cell, node, nodes_of
from wattshed import InvalidRequest, Unavailable, Workload, subjects
from wattshed.messages import CardPower, CardReport
from wattshed_services.allocator.engine import engine
from wattshed_services.allocator.engine.io import Request

CARDS = {"count": 4, "model": "H100", "limit_watts": 700, "limit_range_watts": [200, 700]}


def rack(card_watts, nodes=2, control=True, **facility):
    """Nodes of four cards, whose floors are 350 W."""
    hosts = (node(f"n{i}", CARDS, rack="r1") for i in range(nodes))
    return Cell(*hosts, budgets=budget(card_watts, nodes, control), **facility)


def budget(card_watts, nodes=2, control=True):
    return {"rack:r1": {"cap_watts": 1000 * nodes + card_watts, "control": control}}


def limits(cell, name="w"):
    shards = (shard for replica in cell.explain(name).replicas for shard in replica.shards)
    return [cell.hosts[shard.node].limits[card.id] for shard in shards for card in shard.gpus]


def draws(cell, name, draw):
    for shard in cell.explain(name).replicas[0].shards:
        cell.hosts[shard.node].draws.update({card.id: draw for card in shard.gpus})


def settle(cell, seconds=6):
    cell.wait(seconds, by=0.5)


def test_a_listing_says_what_each_card_would_count_as():
    def counts(cell):
        return {card.busy_watts for card in cell.nodes()["n0"].gpus}

    assert (counts(rack(3200)), counts(rack(3200, control=False))) == ({350}, {700})


def test_all_cards_run_on_half_the_power_and_each_says_which_cap_limits_it():
    cell = rack(3200)
    assert cell.place(gpus=4, replicas=2).accepted
    settle(cell)
    assert limits(cell) == [400] * 8
    card = cell.explain().replicas[0].shards[0].gpus[0]
    assert (card.limit_watts, card.limited_by) == (400, "rack:r1")
    assert cell.nodes()["n0"].gpus[0].limited_by == "rack:r1"
    status = cell.domain("rack:r1")
    assert (status.planned_watts, status.steered_watts, status.over_watts) == (4800, 400, 0)


@pytest.mark.parametrize(
    ("spec", "fit"),
    [
        ({}, 6),
        ({"min_gpu_watts": 300}, 7),
        ({"min_gpu_watts": 1}, 8),
        ({"min_gpu_watts": 900}, 3),
        ({"watts": 0}, 6),
        ({"watts": 650}, 6),
    ],
)
def test_admission_is_on_floors_whatever_is_declared(spec, fit):
    cell = rack(2100)
    granted = [cell.place(f"w{i}", gpus=1, **spec).accepted for i in range(8)]
    assert granted == [True] * fit + [False] * (8 - fit)


def test_a_shared_card_has_the_highest_floor_and_slices_follow_their_card():
    cell = rack(600, nodes=1)
    for name, floor in (("a", 250), ("b", 600), ("c", 300)):
        assert cell.place(name, gpus=0.25, min_gpu_watts=floor).accepted
    assert (cell.domain("rack:r1").planned_watts, limits(cell, "a")) == (1600, [600])
    cell.release("b")
    assert cell.domain("rack:r1").planned_watts == 1300

    board = {key: CARDS[key] for key in ("model", "limit_watts", "limit_range_watts")}
    slices = [board | {"id": f"s{i}", "parent": "card", "mig": "3g.40gb"} for i in range(2)]
    cell = Cell(node("n0", [board | {"id": "card"}, *slices], rack="r1"), budgets=budget(400, 1))
    assert cell.place(mig="3g.40gb", replicas=2).accepted
    settle(cell)
    assert cell.hosts["n0"].limits == {"card": 400}


def test_nothing_is_limited_unless_both_sides_ask_or_while_there_is_power_for_all():
    cell = rack(2800, control=False)
    assert not cell.fits(gpus=1, replicas=5)
    settle(cell)
    assert not cell.commands

    cell = Cell(node("n0", 4, rack="r1"), budgets=budget(1400, 1))
    assert not cell.fits(gpus=3)
    assert "none of its hosts offers" in cell.warnings()[0]

    cell = rack(5600)
    cell.place(gpus=1)
    cell.fail_over()
    settle(cell)
    assert {watts for command in cell.commands for watts in command.limits.values()} == {700}


def test_watts_go_to_higher_priorities_and_then_to_cards_that_use_them():
    cell = rack(2000, nodes=1)
    for name, priority in (("high", 1), ("hungry", 0), ("light", 0)):
        cell.place(name, gpus=1, priority=priority, min_gpu_watts=200)
    draws(cell, "light", lambda limit: min(limit, 180))
    cell.apply(budgets=budget(1500, 1))
    settle(cell, 40)
    (high,), (hungry,), (light,) = (limits(cell, name) for name in ("high", "hungry", "light"))
    assert (high, light) == (700, pytest.approx(207, abs=15))
    assert hungry == pytest.approx(800 - light, abs=15)


def test_a_gang_has_one_limit_under_nested_caps_and_feeds_and_others_get_what_it_cannot_use():
    hosts = [node(f"n{i}", CARDS, row="w", rack=f"r{i // 2}", pdu=f"p{i},q") for i in range(4)]
    caps = {"row:w": 12_000, "rack:r1": 6_400, "pdu:p0": 2_600}
    cell = Cell(*hosts, budgets={d: {"cap_watts": w, "control": True} for d, w in caps.items()})
    cell.place("other", gpus=4, selector={"node": "n3"})
    cell.place("gang", gpus=4, shards=3)
    settle(cell)
    assert limits(cell, "gang") == [400] * 12
    assert limits(cell, "other") == [700] * 4
    assert cell.explain("gang").replicas[0].shards[2].gpus[0].limited_by == "pdu:p0"


def test_a_steady_hall_sends_almost_nothing_though_draws_are_noisy():
    cell, rng = rack(3600), random.Random(1)
    for number in range(8):
        cell.place(f"w{number}", gpus=1, min_gpu_watts=200)
        use = 200 + 60 * number
        draws(cell, f"w{number}", lambda limit, use=use: min(limit, use) * rng.uniform(0.95, 1))
    settle(cell, 60)
    sent = len(cell.commands)
    settle(cell, 120)
    assert len(cell.commands) - sent <= 12, "of 120 chances"


def test_a_grant_is_shown_to_nobody_until_its_watts_are_confirmed_free():
    cell = rack(2800)
    cell.place("first", gpus=4, selector={"node": "n0"})
    settle(cell)
    cell.hosts["n0"].is_deaf = True
    with pytest.raises(Unavailable) as raised:
        cell.place("second", gpus=4)
    assert (raised.value.code, raised.value.retry) == ("making_room", True)
    assert [event.kind for event in cell.events if "second" in event.message] == []
    assert cell.place("thief", gpus=4).rejections[0].reason == "reserved"

    cell.hosts["n0"].is_deaf = False
    assert cell.place("second", gpus=4).accepted
    assert limits(cell, "first") + limits(cell, "second") == [350] * 8


@pytest.mark.parametrize("is_retried", [True, False])
def test_room_is_kept_for_as_long_as_a_retry_takes(is_retried, monkeypatch):
    cell = rack(2800)
    cell.place("first", gpus=4, selector={"node": "n0"})
    settle(cell)
    cell.hosts["n0"].is_deaf = True
    with pytest.raises(Unavailable):
        cell.place("second", gpus=4)
    cell.hosts["n0"].is_deaf = False

    if is_retried:
        with monkeypatch.context() as patch:
            patch.setattr(engine, "PAUSES_IN_A_SLICE", 0)
            assert not cell.step(Request(subjects.PLACE, Workload("second", gpus=4))).answered
    settle(cell, 10)

    assert ("second" in cell.engine.leader.queue.claims.awaiting_watts) == is_retried


@pytest.mark.parametrize("how", ["queue", "scale", "drain", "replace", "no cards"])
def test_every_way_to_a_grant_waits_for_its_watts(how):
    cell = rack(2800, nodes=3, cpu_core_watts=10)
    cell.place("big", gpus=4, selector={"node": "n0"})
    (home,) = nodes_of(cell.place("w", gpus=1))
    settle(cell)
    assert cell.domain("rack:r1").steered_watts > 1040
    match how:
        case "queue":
            cell.place("new", gpus=1, queue=True)
        case "scale":
            cell.scale(2)
        case "drain":
            cell.hold(f"node:{home}", drain=True)
        case "replace":
            cell.ask(subjects.REPLACE, subjects.REPLACE.message("w"))
        case _:
            cell.place("new", cpus=30)
    settle(cell, 1)
    assert sum(status.shards for status in cell.nodes().values()) == 3


def test_a_host_that_does_not_obey_is_warned_of_and_holds_up_no_other():
    cell = rack(3500, nodes=3)
    for name in ("n0", "n1"):
        cell.place(name, gpus=2, selector={"node": name})
    settle(cell)
    cell.hosts["n0"].is_deaf = True
    cell.place("waits", gpus=4, selector={"node": "n2"}, queue=True)
    assert cell.explain("waits").rejections[0].reason == "making_room"
    settle(cell, 7)
    assert limits(cell, "n0") + limits(cell, "waits") == [700] * 2 + [350] * 4
    assert cell.place("more", gpus=1, min_gpu_watts=200).rejections[0].reason == "power_cap"
    assert "not confirmed by n0" in cell.warnings()[0]

    cell.hosts["n0"].is_deaf = False
    settle(cell, 8)
    assert limits(cell, "n0") == limits(cell, "waits")[:2] == [437] * 2
    told = [event.kind for event in cell.events if event.kind.startswith("limits.")]
    assert told == ["limits.ignored", "limits.obeyed"]


def test_draw_above_a_limit_counts_while_it_lasts():
    cell = rack(2800)
    cell.place("over", gpus=4, selector={"node": "n0"})
    cell.place("other", gpus=3)
    draws(cell, "over", lambda limit: limit + 30)
    settle(cell, 10)
    assert sum(limits(cell, "over")) + 120 + sum(limits(cell, "other")) <= 2800
    for _ in range(3):
        try:
            last = cell.place("last", gpus=1)
        except Unavailable:
            settle(cell, 1)
    assert last.rejections[0].reason == "power_cap"
    draws(cell, "over", float)
    settle(cell, 2)
    assert cell.place("last", gpus=1).accepted


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"node": "nobody"}, "no node named"),
        ({"revision": 10**12}, "never sent"),
        ({"cards": (CardPower("cuda0", 100),)}, "cannot have a limit"),
        ({"cards": (CardPower("cuda0", math.nan),)}, "cannot have a limit"),
        ({"cards": (CardPower("cuda0", 350, -5),)}, "cannot draw"),
        ({"cards": (CardPower("cuda0", 350),) * 2}, "twice"),
        ({"cards": (CardPower("cuda0", 350), CardPower("other", 350))}, "no range"),
        ({"revision": 0}, None),
        ({"cards": ()}, None),
    ],
)
def test_a_bad_or_an_old_report_frees_nothing(change, words):
    cell = rack(2800)
    cell.place(gpus=4, selector={"node": "n0"})
    settle(cell)
    cell.silent.add("n0")
    cell.hosts["n0"].is_deaf = True
    cell.place("waits", gpus=4, queue=True)
    low = tuple(CardPower(card, 350, 300) for card in cell.hosts["n0"].limits)
    last = max(command.revision for command in cell.commands if command.node == "n0")
    reply = cell.step(Request(subjects.CARDS, replace(CardReport("n0", last, low), **change))).reply
    assert reply is None if words is None else words in reply.message
    assert words is None or isinstance(reply, InvalidRequest)
    cell.settle()
    assert not cell.explain("waits").accepted


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_new_leader_raises_nothing_until_every_host_has_confirmed(from_snapshot):
    cell = rack(3200)
    cell.place(gpus=4, replicas=2)
    settle(cell)
    last, cell.commands = cell.commands[-1].revision, []
    cell.hosts["n0"].is_deaf = True
    cell.fail_over(from_snapshot)
    settle(cell, 4)
    assert min(command.revision for command in cell.commands) > last
    assert {watts for command in cell.commands for watts in command.limits.values()} == {350}
    cell.hosts["n0"].is_deaf = False
    settle(cell, 2)
    assert limits(cell) == [400] * 8


def test_a_host_that_is_ahead_of_a_restored_ledger_is_overtaken():
    cell = rack(2800)
    cell.hosts["n0"].revision = 5 << 30
    cell.place(gpus=4, selector={"node": "n0"})
    settle(cell)
    assert cell.place("more", gpus=4).accepted
    assert cell.hosts["n0"].revision > 5 << 30


def test_without_control_the_cards_get_their_full_limits_once_those_fit():
    cell = rack(3200)
    for name in "ab":
        cell.place(name, gpus=4)
    settle(cell)
    cell.apply(budgets=budget(3200, control=False))
    cell.fail_over()
    settle(cell)
    assert limits(cell, "a") == [400] * 4
    cell.release("b")
    settle(cell)
    assert [*cell.hosts["n0"].limits.values(), *cell.hosts["n1"].limits.values()] == [700] * 8


def test_steered_watts_are_no_excess_to_a_meter_and_a_real_one_lowers_limits():
    cell = rack(2400, nodes=1, settle="0s", meter_lag="2s")
    cell.place(gpus=4)
    settle(cell, 2)
    for _ in range(6):
        cell.read("rack:r1", 1000 + sum(limits(cell)))
        settle(cell, 2)
    assert (limits(cell), cell.domain("rack:r1").excess_watts) == ([600] * 4, 0)
    for _ in range(6):
        cell.read("rack:r1", 1400 + sum(limits(cell)))
        settle(cell, 2)
    assert (limits(cell), cell.domain("rack:r1").excess_watts) == ([500] * 4, 400)


def test_placement_prefers_where_it_would_be_limited_least():
    hosts = [node(f"n{i}", CARDS, rack=f"r{i}") for i in range(2)]
    caps = {"rack:r0": 2_500, "rack:r1": 3_400}
    cell = Cell(*hosts, budgets={d: {"cap_watts": w, "control": True} for d, w in caps.items()})
    assert [nodes_of(cell.place(f"w{i}", gpus=3)) for i in range(2)] == [["n1"], ["n0"]]
