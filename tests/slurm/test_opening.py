"""The choice of open nodes. None of this needs Slurm."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.engine import Cell, caps, node
from tests.support.slurm_plans import job, plan_of
from wattshed_services.slurm.demand import Free, Need, has_features
from wattshed_services.slurm.opening import Load, choose

CARDS = 4


def hall(**facility):
    """Two racks of two nodes, which draw 1 kW idle and 5.6 kW more in full."""
    nodes = (node(f"n{i}", rack=f"r{i // 2}", row="a", pdu="a,b,c") for i in range(4))
    return Cell(*nodes, **facility)


def test_nested_caps_and_cores_count():
    assert len(plan_of(hall(budgets=caps(row_a=4000 + 3 * 5600))).open) == 3
    assert plan_of(hall(budgets=caps(row_a=4000 + 3 * 5600, rack_r0=2000))).open == {"n2", "n3"}
    assert len(plan_of(hall(budgets=caps(row_a=4000 + 3 * 5600), cpu_core_watts=1)).open) == 2


def test_jobs_get_the_nodes_that_they_need_in_slurms_order():
    cell = hall(budgets=caps(row_a=4000 + 2 * 5600))
    wide = job(2, tres_per_job="gres:gpu:16", excluded_nodes="n[0-1]")
    named = job(1, tres_per_node="gres:gpu:8", required_nodes="n1")
    too_wide = job(0, tres_per_node="gres:gpu:8", node_count=3)
    held = job(0, required_nodes="n0", state_reason="JobHeldUser", priority=0)
    assert plan_of(cell, [wide, too_wide, held]).open == {"n2", "n3"}
    assert "n1" in plan_of(cell, [wide, named]).open


def test_a_feed_outage_to_come_closes_what_the_other_feeds_could_not_carry():
    cell = hall(budgets=caps(pdu_a=13_200))
    start = datetime.fromtimestamp(cell.now + 3600, UTC)
    cell.hold("pdu:b", feed_out=True, start=start)
    plan = plan_of(cell)
    _, ahead = plan.reservations
    assert (len(plan.open), len(ahead.nodes), ahead.start) == (4, 3, start.timestamp())
    cell.now += 3600
    cell.heartbeat()
    assert len(plan_of(cell).open) == 1


@pytest.mark.parametrize(
    ("expression", "holds"),
    [("a&b", True), ("a&c", False), ("c|a", True), ("a|c&d", False), ("c|(a&b)", True)],
)
def test_features(expression, holds):
    assert has_features(expression, {"a", "b"}) == holds
    assert has_features("[a*2&c*1]", {"a"})


@pytest.mark.parametrize("seed", range(25))
def test_no_burst_passes_a_cap_and_the_first_in_line_starts_despite_endless_small_jobs(seed):
    """A card draws 1 W. The stand-in for Slurm starts whatever fits on the open nodes."""
    rng = random.Random(seed)
    over = {f"n{i}": {f"rack{i // 3}": 1.0, "row": 1.0} for i in range(9)}
    limits = {f"rack{i}": rng.randint(4, 12) for i in range(3)} | {"row": rng.randint(8, 30)}
    small = Need(tuple(over), (), frozenset(), 1, 1, 0)
    named = [frozenset({f"n{rng.randrange(3)}", f"n{rng.randrange(3, 9)}"}) for _ in range(4)]
    line = [Need(tuple(nodes), (), nodes, 2, CARDS, 0) for nodes in named]
    running, opened = [], set()

    def drawn(cards):
        return Counter(cap for name in cards.elements() for cap in over[name])

    for step in range(150):
        running = [one for one in running if one[0] > step]
        busy = sum((cards for _, cards in running), Counter())
        free = Free(Counter({name: CARDS - busy[name] for name in over}), Counter())
        loads = {name: Load(busy[name], CARDS - busy[name], over[name]) for name in over}
        headroom = {cap: limit - drawn(busy)[cap] for cap, limit in limits.items()}
        needs = [*line[: step // 10], *[small] * 40]
        opened = choose(loads, headroom, opened, needs, free).open
        worst = drawn(busy | Counter(dict.fromkeys(opened, CARDS)))
        assert all(worst[cap] <= limit for cap, limit in limits.items())
        first = needs[0].required  # Slurm's backfill keeps these for it
        for need in needs:
            fitting = [n for n in need.candidates if n in opened and free.has(need, n)]
            nodes = [n for n in fitting if need is needs[0] or n not in first][: need.nodes]
            if len(nodes) == need.nodes:
                free.take(need, nodes)
                running.append((step + rng.randint(1, 8), Counter(dict.fromkeys(nodes, need.gpus))))
                line = [one for one in line if one is not need]
    assert not line
