import pytest
from msgspec.structs import replace

from tests.support.engine import Cell, caps, node, nodes_of
from wattshed import Hold, InvalidRequest, subjects
from wattshed.messages import NodeRef, Replace


def with_spare(spare=8, **spec):
    """A ready workload in rack r, and a node in rack s that came later."""
    cell = Cell(node("a", rack="r"))
    cell.place(**{"gpus": 1} | spec)
    cell.ready()
    cell.announce(node("b", spare, rack="s"))
    return cell


def drain(cell):
    return cell.domain("rack:r").drain


def test_a_hold_is_in_force_from_its_start_to_its_end():
    cell = Cell(node("a", rack="r"))
    cell.hold("rack:r", start=cell.time(60), end=cell.time(120))
    assert cell.fits(gpus=1)
    cell.now += 60
    assert not cell.fits(gpus=1)
    cell.now += 60
    assert cell.fits(gpus=1)


def test_a_plain_hold_moves_nothing_and_a_file_does_not_lift_it():
    cell = with_spare()
    cell.hold("rack:r")
    cell.apply()
    cell.wait(10)
    assert cell.states() == [("a", "ready")]
    assert cell.domain("rack:r").held


def test_a_drain_makes_before_it_breaks_one_replica_at_a_time():
    cell = with_spare(replicas=2)
    cell.hold("rack:r", drain=True)
    cell.wait(600)
    assert cell.states() == [("a", "ready"), ("a", "ready"), ("b", "placed")]
    assert [move.state for move in drain(cell).moves] == ["replacing", "waiting"]
    replicas = cell.ready().replicas
    assert replicas[2].replaces == replicas[0].id
    assert cell.states() == [("a", "stopping"), ("a", "ready"), ("b", "ready")]
    cell.stopped()
    cell.fail_over()
    cell.wait(1)
    assert cell.states() == [("a", "ready"), ("b", "ready"), ("b", "placed")]
    cell.ready()
    cell.stopped()
    assert (drain(cell).state, nodes_of(cell.explain())) == ("drained", ["b", "b"])


def test_max_moving_lets_more_move_at_once():
    cell = with_spare(replicas=3, max_moving=2)
    cell.hold("rack:r", drain=True)
    assert nodes_of(cell.explain()).count("b") == 2


def test_a_blocked_drain_says_why_and_goes_on_when_room_appears():
    cell = with_spare(spare=1)
    cell.place("in-the-way", gpus=1, selector={"rack": "s"})
    cell.hold("rack:r", drain=True)
    assert drain(cell).state == "blocked"
    assert [r.reason for r in drain(cell).moves[0].rejections] == ["held", "gpu"]
    assert cell.explain().blocked == drain(cell).moves[0].rejections
    cell.release("in-the-way")
    cell.wait(1)
    assert (drain(cell).state, cell.states()[-1]) == ("draining", ("b", "placed"))


def test_break_first_stops_a_replica_to_make_room_for_its_replacement():
    cell = Cell(
        node("a", row="w", rack="r"), node("b", row="w", rack="s"), budgets=caps(row_w=3_400)
    )
    cell.place(gpus=1, replicas=2, break_first=True, selector={"row": "w"}, spread="none")
    cell.ready()
    cell.hold("rack:r", drain=True)
    cell.wait(5)
    assert cell.states() == [("a", "stopping"), ("a", "ready")]
    cell.stopped()
    cell.wait(5)
    assert cell.states() == [("a", "ready"), ("b", "placed")]
    cell.ready()
    assert cell.states() == [("a", "stopping"), ("b", "ready")]


def test_a_replacement_that_fails_is_replaced_and_the_old_replica_stays():
    cell = with_spare()
    cell.hold("rack:r", drain=True)
    old, failed = cell.explain().replicas
    again = cell.stopped(replica=failed.id).replicas
    assert [(r.state, r.replaces) for r in again] == [("ready", None), ("placed", old.id)]
    assert again[1].id != failed.id


def test_a_replacement_that_is_drained_in_turn_stops_both_before_it():
    cell = with_spare()
    cell.announce(node("c", rack="t"))
    cell.hold("rack:r", drain=True)
    second = cell.states()[1][0]
    cell.hold(f"node:{second}", drain=True)
    cell.ready(replica=cell.explain().replicas[2].id)
    assert [state for _, state in cell.states()] == ["stopping", "stopping", "ready"]


def test_scaling_down_mid_move_stops_the_replica_and_its_replacement():
    cell = with_spare()
    cell.hold("rack:r", drain=True)
    cell.scale(0)
    cell.stopped()
    cell.wait(5)
    assert cell.states() == []


def test_replace_moves_one_replica_once_even_under_strict_spread():
    cell = Cell(node("a", rack="r"), node("b", rack="r"))
    (old,) = cell.place(gpus=1, spread="strict").replicas
    for _ in range(2):
        cell.ask(subjects.REPLACE, Replace("w", replica=old.id))
    assert cell.states() == [("a", "placed"), ("b", "placed")]


def test_replace_with_no_room_is_refused_and_leaves_nothing_pending():
    cell = with_spare(spare=0, gpus=8)
    assert not cell.ask(subjects.REPLACE, Replace("w")).accepted
    cell.announce(node("b"))
    cell.wait(5)
    assert cell.states() == [("a", "ready")]


def test_a_preview_shares_the_room_among_all_that_would_move_and_changes_nothing():
    cell = with_spare(spare=1, replicas=2)
    stored = len(cell.ledger)
    preview = cell.ask(subjects.PREVIEW, Hold("rack:r", drain=True))
    assert (preview.nodes, preview.replicas, preview.drain.state) == (1, 2, "blocked")
    assert [(move.state, move.to) for move in preview.drain.moves] == [
        ("blocked", ()),
        ("replacing", ("b",)),
    ]
    assert len(cell.ledger) == stored
    assert cell.fits(gpus=1, selector={"rack": "s"})


def test_a_lost_node_is_replaced_after_its_grace_and_counted_until_it_is_back():
    cell = with_spare(replicas=2)
    cell.silent.add("a")
    cell.wait(75)
    assert cell.nodes()["a"].state == "lost"
    assert [replica.degraded for replica in cell.explain().replicas] == [True, True]
    cell.wait(1)
    cell.ready()
    assert cell.states() == [("a", "ready")] * 2 + [("b", "ready")] * 2
    assert cell.domain("rack:r").counted_watts == 2_400
    cell.silent.clear()
    cell.wait(1)
    assert cell.states() == [("a", "stopping")] * 2 + [("b", "ready")] * 2


def test_when_most_nodes_go_at_once_nothing_is_replaced_until_a_grace_after_they_return():
    cell = with_spare()
    cell.announce(node("c"))
    cell.silent = {"a", "c"}
    cell.wait(600)
    assert len(cell.states()) == 1
    assert "the bus is suspected" in cell.warnings()[0]
    cell.silent = {"a"}
    cell.wait(55)
    assert len(cell.states()) == 1
    cell.wait(10)
    assert len(cell.states()) == 2


def test_removing_a_node_frees_its_shards_only_by_force_and_never_their_fellows():
    cell = Cell(node("a", 1), node("b", 1))
    cell.place(gpus=1, shards=2)
    with pytest.raises(InvalidRequest, match="--force"):
        cell.ask(subjects.REMOVE_NODE, NodeRef("a"))
    del cell.inventories["a"]
    cell.ask(subjects.REMOVE_NODE, NodeRef("a", force=True))
    assert cell.states() == [("b", "stopping")]
    assert not cell.fits(gpus=1)
    cell.stopped()
    cell.fail_over(from_snapshot=True)
    cell.announce(node("c", 1))
    cell.wait(1)
    assert sorted(nodes_of(cell.explain())) == ["b", "c"]


def test_a_second_host_with_a_nodes_name_is_reported_and_ignored_while_the_first_speaks():
    cell = Cell(replace(node("a", 1), host_id="first"))
    rival = replace(node("a", 8), host_id="second", address="10.0.0.9")
    cell.ask(subjects.INVENTORY, rival)
    assert cell.events[-1].kind == "node.conflict"
    assert "10.0.0.9 also claims this name" in cell.nodes()["a"].warnings[0]
    assert not cell.fits(gpus=2)
    cell.silent.add("a")
    cell.wait(20)
    cell.ask(subjects.INVENTORY, rival)
    assert cell.fits(gpus=2)


def test_a_blocked_replica_does_not_hold_up_a_sibling_that_has_room():
    cell = Cell(node("a", rack="r"), node("b1", rack="s"))
    cell.place(gpus=8, replicas=2, spread="strict")
    cell.announce(node("b2", rack="s"))
    cell.hold("rack:r", drain=True)
    cell.hold("node:b1", drain=True)
    assert nodes_of(cell.explain()) == ["a", "b1", "b2"]
    assert (drain(cell).state, cell.domain("node:b1").drain.state) == ("blocked", "draining")


def test_a_drain_does_not_wait_for_the_lost_half_of_a_replica():
    cell = Cell(node("a", rack="r"), node("lost"))
    cell.place(gpus=8, shards=2)
    for name in "cd":
        cell.announce(node(name))
    cell.silent.add("lost")
    cell.wait(80)
    assert [replica.state for replica in cell.ready().replicas] == ["stopping", "ready"]
    cell.hold("rack:r", drain=True)
    cell.stopped()
    assert drain(cell).state == "drained"


def test_replace_leaves_the_node_even_for_a_more_crowded_rack_and_counts_as_the_newest():
    cell = Cell(node("a", rack="r"), node("b", rack="s"))
    cell.place(gpus=1, replicas=2)
    assert nodes_of(cell.ask(subjects.REPLACE, Replace("w"))) == ["a", "b", "b"]
    cell.ready()
    cell.stopped()
    assert [replica.state for replica in cell.scale(1).replicas] == ["ready", "stopping"]


def test_a_large_workload_moves_a_few_replicas_in_each_turn():
    cell = with_spare(gpus=0.01, replicas=800, max_moving=800)
    cell.hold("rack:r", drain=True)
    moved = len(cell.states()) - 800
    cell.wait(1)
    assert 0 < moved < len(cell.states()) - 800 < 400


def test_a_replica_that_comes_back_long_after_it_was_replaced_is_asked_to_stop():
    cell = Cell(node("a"), node("b"), node("c"))
    cell.place(gpus=1)
    cell.silent.add("a")
    cell.wait(80)
    cell.ready()
    cell.wait(60)
    cell.silent.clear()
    cell.wait(5)
    assert cell.states() == [("a", "stopping"), ("b", "ready")]
