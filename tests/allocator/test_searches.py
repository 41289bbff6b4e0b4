"""Listings as a display asks for them: by terms, by position, and with totals."""

import pytest

from tests.support.engine import Cell, caps, cards, node
from wattshed import InvalidRequest, subjects
from wattshed import messages as m
from wattshed.messages.status import Closure
from wattshed_services.allocator.engine.io import Continue, Request


def search(cell, route, *terms, offset=0, **more):
    return cell.ask(route, route.message(terms=terms, offset=offset, **more))


def nodes(cell, words="", **more):
    return [one.name for one in search(cell, subjects.NODES, *words.split(), **more).items]


def domains(cell, *terms, **more):
    return [one.domain for one in search(cell, subjects.DOMAINS, *terms, **more).items]


def workloads(cell, words="", route=subjects.WORKLOADS, **more):
    return [one.workload for one in search(cell, route, *words.split(), **more).items]


def hall(**facility):
    """Racks r1, r2 and r10 of two nodes each, on two feeds."""
    racks = {"n1": "r1", "n2": "r1", "n3": "r2", "n4": "r2", "n10": "r10", "n11": "r10"}
    return Cell(
        *(node(n, room="hall", rack=r, pdu=f"{r}a,{r}b") for n, r in racks.items()), **facility
    )


def test_a_term_matches_whole_names_labels_models_and_workloads():
    cell = Cell(
        node("n1", cards({"model": "NVIDIA A10"}), rack="r1", pdu="a,b"),
        node("n2", cards({"model": "NVIDIA A100-SXM4-40GB", "mig": "1g.5gb"}), rack="r10"),
        node("n10", rack="r1"),
    )
    cell.place("etl", cpus=2, nodes=["n2"])
    cell.hold("node:n10")
    for words, found in {
        "": "n1 n2 n10",
        "a10": "n1",
        "A100-SXM4": "n2",
        "A10*": "n1 n2",
        "rack=r1": "n1 n10",
        "Rack:R1 held": "n10",
        "pdu=b": "n1",
        "n1": "n1",
        "n1*": "n1 n10",
        "etl": "n2",
        "1g.5gb": "n2",
        "mig=*": "n2",
        "model=etl": "",
        "state=open": "n1 n2",
        "-": "",
    }.items():
        assert nodes(cell, words) == found.split(), words


def test_a_search_is_numbered_and_past_its_end_gives_the_last_page():
    cell = hall()
    assert nodes(cell, offset=2, limit=3) == ["n3", "n4", "n10"]
    page = search(cell, subjects.NODES, "r1*", offset=99, limit=3)
    assert (page.offset, page.total, page.known, page.next) == (3, 4, 6, None)
    assert [one.name for one in page.items] == ["n11"]


def test_a_page_that_outgrows_a_message_comes_in_parts():
    cell = hall()
    cell.limit_messages(7_000)
    first = search(cell, subjects.NODES, offset=1, limit=3)
    assert [one.name for one in first.items] == ["n2", "n3"]
    assert nodes(cell, offset=1, limit=3, after=first.next) == ["n4"]


def test_a_long_search_pauses_and_outlasts_the_removal_of_a_node():
    cell = Cell(*(node(f"n{i}", 0) for i in range(600)))
    cell.is_validated = False
    output = cell.step(Request(subjects.NODES, m.NodeListing(terms=("n*", "ready"), offset=0)))
    assert not output.answered
    cell.step(Request(subjects.REMOVE_NODE, m.NodeRef("n0")))
    while not output.answered:
        output = cell.step(Continue())
    assert (output.reply.total, output.reply.items[0].name) == (599, "n1")


def test_cards_of_a_node_that_takes_nothing_are_not_free():
    cell = hall()
    cell.place(gpus=1.5, nodes=["n1"])
    cell.hold("rack:r2")
    cell.silent.add("n10")
    cell.wait(20)
    assert nodes(cell, "free") == ["n1", "n2", "n11"]
    counts = {"held": 2, "silent": 1, "gpus": 48, "used_gpus": 1.5, "free_gpus": 22.5}
    assert search(cell, subjects.NODES).counts == counts


def test_the_halls_totals_count_whole_gpus_whatever_their_shares_and_slices():
    sliced = {"mig": "1g.10gb", "parent": "GPU-1"}
    cell = Cell(node("n1", cards({"shares": 4}, sliced, sliced, {"healthy": False})))
    cell.place(gpu_shares=1)
    counts = search(cell, subjects.NODES).counts
    assert (counts["gpus"], counts["used_gpus"]) == (pytest.approx(1 + 2 / 7, abs=0.01), 0.25)


def test_a_card_gives_each_tenants_share_and_what_is_used_outside():
    cell = Cell(node("n1", cards({"used": 0.1})))
    cell.place("a", gpus=0.25, replicas=2, spread="none")
    cell.place("b", gpus=0.3)
    (card,) = cell.nodes()["n1"].gpus
    assert (card.tenants, card.used, card.free) == ({"a": "0.5", "b": "0.3"}, "0.1", "0.1")


def test_a_domain_says_what_closes_it_and_which_other_cap_binds():
    budgets = caps(rack_r1=9000, rack_r2=9000, pdu_r2a=5000, pdu_r10a=1500)
    budgets["rack:r1"]["on_stale"] = "refuse"
    cell = hall(budgets=budgets)
    cell.read("rack:r1", 2000, age=3600)
    cell.hold("node:n3")
    r1, r2, r10 = (cell.domain(f"rack:{rack}") for rack in ("r1", "r2", "r10"))
    assert (r1.closed_nodes, r1.closed_by) == (2, (Closure("stale_reading", "rack:r1"),))
    assert (r2.closed_nodes, r2.closed_by) == (1, (Closure("held", "node:n3"),))
    assert (r2.headroom_watts, r2.bound_by, r2.bound_watts) == (7000, "pdu:r2a", 3000)
    assert (r10.closed_nodes, r10.closed_by) == (2, (Closure("power_cap", "pdu:r10a"),))
    assert nodes(cell, "open") == ["n4"]
    assert domains(cell, "troubled") == ["pdu:r10a", "rack:r1", "node:n3"]


def test_the_floor_is_paged_by_racks_with_what_is_around_and_in_them():
    cell = hall()
    assert domains(cell, "floor", offset=2, limit=1) == [
        *("room:hall", "rack:r10", "pdu:r10a", "pdu:r10b")
    ]
    assert search(cell, subjects.DOMAINS, "floor", "inside=room:hall").total == 3


def test_holds_are_found_by_the_nodes_and_workloads_that_they_touch():
    cell = hall()
    cell.place(gpus=1, nodes=["n1"])
    cell.hold("room:hall", start=cell.time(600))
    cell.hold("pdu:r1b", feed_out=True)
    cell.hold("rack:r2")
    for term in ("touching=node:n1", "touching=rack:r1", "workload=w"):
        assert domains(cell, "scheduled", term) == ["pdu:r1b", "room:hall"]
    assert cell.nodes()["n1"].holds_ahead == ("room:hall",)


def test_one_stale_meter_is_one_trouble_and_the_first_of_the_meters():
    cell = hall()
    cell.read("rack:r1", 2000)
    cell.read("node:n2", 1000, age=3600)
    cell.read("node:n3", 1000)
    assert domains(cell, "troubled") == ["rack:r1"]
    page = search(cell, subjects.METERS, "within=rack:r1")
    assert [meter.domain for meter in page.items] == ["node:n2", "rack:r1"]


def test_a_blocked_drain_shows_on_its_node_and_its_workload():
    cell = hall()
    cell.place("pinned", gpus=1, nodes=["n1"])
    cell.place("other", gpus=1, nodes=["n3"], owner="ml")
    cell.hold("rack:r1", drain=True)
    cell.wait(1)
    assert nodes(cell, "blocked") == ["n1"]
    assert [move.workload for move in cell.nodes("node:n1")["n1"].drain.moves] == ["pinned"]
    assert search(cell, subjects.WORKLOADS, "blocked").items[0].blocked
    for words, found in {"": "other pinned", "n1": "pinned", "ML": "other", "pin": ""}.items():
        assert workloads(cell, words) == found.split(), words


def test_a_preview_counts_what_would_stop_with_nowhere_to_go():
    cell = hall()
    cell.place("movable", gpus=1, selector={"room": "hall"}, nodes=["n1", "n3"])
    cell.place("pinned", gpus=1, nodes=["n1"], break_first=True)
    drain = cell.ask(subjects.PREVIEW, m.Hold("rack:r1", drain=True)).drain
    assert (drain.stranded, drain.moves[0].workload) == (1, "pinned")


def test_the_line_is_searched_in_its_order():
    cell = Cell(node("n1"), teams={"a": {}, "b": {}})
    cell.place("running", gpus=8, time_limit="1h")
    for name, priority in {"a1": 1, "b1": 4, "a2": 3, "b2": 2}.items():
        cell.place(name, gpus=8, queue=True, team=name[0], priority=priority, time_limit="1h")
    assert workloads(cell, route=subjects.QUEUE, offset=1, limit=2) == ["a2", "b2"]
    assert workloads(cell, "team=a", route=subjects.QUEUE) == ["a2", "a1"]
    first = search(cell, subjects.QUEUE, team="b").items[0]
    assert (first.waiting.expected_start, first.rejections[0].reason) == (cell.time(3600), "gpu")


def test_a_rack_that_may_be_mistyped_is_warned_of_for_as_long_as_it_has_no_cap():
    cell = hall(budgets=caps(rack_r1=9000, rack_r2=9000))
    assert not cell.warnings()
    cell.label("n1", rack="r11")
    assert cell.warnings()[0] == (
        "rack:r11 has no cap over n1, though its agent says rack:r1; "
        "check the label, or give it a budget"
    )
    cell = hall(budgets=caps(rack_r1=9000, rack_r2=9000, rack_r10=9000))
    cell.announce(node("n5", rack="R1"))
    assert "rack:R1 has no cap over n5, though most racks have one" in cell.warnings()[0]


def test_a_search_that_cannot_be_read_is_an_error():
    with pytest.raises(InvalidRequest, match="give offset as well"):
        m.NodeListing(terms=("held",))
    with pytest.raises(InvalidRequest, match="write floor, troubled"):
        domains(hall(), "racks")
