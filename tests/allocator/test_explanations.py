import pytest

from tests.support.engine import Cell, caps, cards, node, nodes_of, reasons_of
from wattshed import subjects
from wattshed.messages import Confirm
from wattshed_services.allocator.engine.scheduler import search


def test_each_node_counts_once_under_its_first_reason_in_a_stable_order():
    pool = {"labels": {"pool": "x"}}
    half = cards({"used": 0.6}, {"used": 0.6})
    cell = Cell(
        node("power", labels={"pool": "x", "rack": "full"}),
        node("fragmented", half, **pool),
        node("gpu", half[:1], **pool),
        node("quantum", half, quantum=0.2, **pool),
        node("memory", half, memory="1GiB", **pool),
        node("cpu", half, cpus=1, memory="1GiB", **pool),
        node("model", cards({"model": "L4"}), cpus=1, **pool),
        node("held", cpus=1, **pool),
        node("selector", cpus=1),
        node("lost", cpus=1),
        node("fits", **pool),
        budgets=caps(rack_full=1_000),
        holds=[{"domain": f"node:{name}"} for name in ("held", "selector", "lost")],
    )
    cell.silent.add("lost")
    cell.wait(20)
    decision = cell.place(
        gpus=0.5, cpus=2, memory="2GiB", gpu_models=["H100"], selector={"Pool": "x"}
    )
    assert nodes_of(decision) == ["fits"]
    assert [r.reason for r in decision.rejections] == [
        *("node_lost", "selector", "held", "gpu_model", "cpu", "memory"),
        *("quantum", "gpu", "fragmented", "power_cap"),
    ]
    assert {r.nodes for r in decision.rejections} == {1}


def test_the_nearest_miss_is_named():
    cell = Cell(node("a", cpus=2), node("b", cpus=7.5), node("c", cpus=4))
    assert cell.place(cpus=8).rejections[0].message == "needs 8 cpus; the nearest, b, has 7.5 free"


def test_three_domains_are_named_nearest_first_and_the_rest_counted():
    nodes = [node(f"n{i}", rack=f"r{i // 2}") for i in range(10)]
    cell = Cell(*nodes, budgets={f"rack:r{i}": {"cap_watts": 2_000 + 100 * i} for i in range(5)})
    named = [("power_cap", f"rack:r{i}", 2) for i in (4, 3, 2)]
    assert reasons_of(cell.place(gpus=1)) == [*named, ("power_cap", None, 4)]
    cell.apply(holds=[{"domain": f"rack:r{i}"} for i in range(5)])
    assert [nodes for _, _, nodes in reasons_of(cell.place(gpus=1))] == [2, 2, 2, 4]


def test_the_largest_held_domain_is_named():
    cell = Cell(node("a", row="w", rack="r", pdu="p"), node("b", row="w", rack="s"))
    for domain in ("rack:r", "row:w", "pdu:p", "node:a"):
        cell.hold(domain, reason="cooling")
    assert reasons_of(cell.place(gpus=1)) == [("held", "row:w", 2)]


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_replica_keeps_its_rejections_after_their_cause_is_gone(from_snapshot):
    cell = Cell(node("a", gpus=1), node("b", gpus=1), node("c"))
    cell.hold("node:c", reason="cooling")
    decision = cell.place(gpus=1, replicas=2)
    cell.lift("node:c")
    cell.fail_over(from_snapshot)
    assert cell.explain() == decision
    second = cell.explain(replica=decision.replicas[1].id)
    assert reasons_of(second) == [("held", "node:c", 1), ("gpu", None, 1)]


def test_a_refusal_can_be_explained_until_the_name_is_placed():
    cell = Cell(node("a"))
    refusal = cell.place(gpus=9)
    assert cell.explain() == refusal
    cell.place(gpus=8)
    assert cell.explain().accepted


def test_a_cell_with_no_nodes_says_so():
    assert "start discovery" in Cell().place(gpus=1).rejections[0].message


def test_the_shard_that_failed_is_explained():
    cell = Cell(*(node(name, rack="r") for name in "abc"), budgets=caps(rack_r=4_500))
    decision = cell.place(gpus=1, shards=3, keep_within="rack")
    assert reasons_of(decision) == [("power_cap", "rack:r", 1), ("keep_within", "rack:r", 2)]
    assert "1.4 kW for the shards before it" in decision.rejections[0].message


@pytest.mark.parametrize(
    ("spec", "room"),
    [
        ({"gpus": 1}, 60),
        ({"gpus": 0.5, "cpus": 1}, 120),
        ({"gpus": 1, "watts": 350}, 120),
        ({"gpus": 1, "shards": 2, "keep_within": "rack"}, 30),
    ],
)
def test_one_replica_too_many_for_the_caps_is_no_room_rather_than_a_search_limit(spec, room):
    nodes = [node(f"n{i}", rack=f"r{i // 4}") for i in range(40)]
    budgets = {f"rack:r{i}": {"cap_watts": 4_000 + 6 * 700 + 100} for i in range(10)}
    cell = Cell(*nodes, budgets=budgets, cpu_core_watts=5)
    assert cell.fits(replicas=room, **spec)
    reasons = {rejection.reason for rejection in cell.place(replicas=room + 1, **spec).rejections}
    assert "power_cap" in reasons
    assert "search_limit" not in reasons


def crossed_feeds(pairs):
    """Nodes on every pair of PDUs, each of which has the watts for one shard."""
    feeds = [(p, q) for p in range(pairs) for q in range(p)]
    nodes = [node(f"n{p}-{q}", pdu=f"p{p},p{q}") for p, q in feeds]
    return Cell(
        *nodes, node_watts=0, budgets={f"pdu:p{p}": {"cap_watts": 700} for p in range(pairs)}
    )


def test_a_search_that_runs_out_of_steps_says_so_and_books_nothing(monkeypatch):
    monkeypatch.setattr(search, "STEP_BUDGET", 300)
    cell = crossed_feeds(11)
    assert cell.place(gpus=1, replicas=6).rejections[0].reason == "search_limit"
    assert "too_few_nodes" not in {rejection.reason for rejection in cell.explain().rejections}
    assert cell.fits(gpus=1, replicas=5)


def test_what_silently_defeats_a_cap_is_warned_of():
    cell = Cell(
        node("a", row="w", rack="r1"),
        node("b", row="x", rack="r1"),
        node("c"),
        budgets=caps(rack_R1=9_000),
        holds=[{"domain": "room:nowhere"}],
    )
    assert [warning.partition(";")[0] for warning in cell.warnings()] == [
        "the budget on rack:R1 matches no node",
        "the hold on room:nowhere matches no node",
        "no rack cap covers c, for want of a rack label",
        "rack:r1 is in several rows (row:w, row:x)",
    ]
    assert cell.warnings()[0].endswith("did you mean rack:r1?")


def test_a_refusal_leads_with_what_turned_down_a_node_that_has_room():
    cell = Cell(node("small", 1), node("large", rack="r"), budgets=caps(rack_r=2_000))
    assert [reason for reason, _, _ in reasons_of(cell.place(gpus=8))] == ["power_cap", "gpu"]


def test_a_refusal_gives_its_room_as_numbers_and_no_tentative_state_as_fact():
    first, *others = sorted(
        Cell(node("a")).place(cpus=48, replicas=64).rejections, key=lambda r: r.room_for is None
    )
    assert (first.room_for, first.wanted) == (1, 64)
    assert [other.message for other in others] == [
        "needs 48 cpus; a would have 16 free after this request's earlier shards"
    ]


@pytest.mark.parametrize(
    ("rack", "warning"),
    [("typo", "a is no longer under the cap of rack:r"), ("s", "put rack:s 500 W over its limit")],
)
def test_a_label_that_defeats_or_overloads_a_cap_is_warned_of_in_its_receipt(rack, warning):
    cell = Cell(node("a", rack="r"), node("b", rack="s"), budgets=caps(rack_r=9e3, rack_s=1_500))
    cell.label("a", rack=rack)
    (caused,) = cell.ask(subjects.CONFIRM, Confirm(cell.facility.revision)).caused
    assert warning in caused
