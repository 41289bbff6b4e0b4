"""Gangs: of unlike shards, several to a node, and when one of their nodes goes."""

from collections import Counter

import pytest

from tests.support.engine import Cell, caps, node, nodes_of
from wattshed import Hold, subjects

LAUNCHED = [{"name": "launcher", "cpus": 4}, {"name": "workers", "shards": 2, "gpus": 8}]


def layout(cell):
    return [(r.state, [shard.node for shard in r.shards]) for r in cell.explain().replicas]


def test_a_launcher_and_its_workers_are_placed_whole_and_ranked_in_order():
    cell = Cell(node("a"), node("b"), node("cpu", 0))
    (replica,) = cell.place(groups=LAUNCHED).replicas
    assert [(s.rank, s.group, s.node, len(s.gpus), s.cpus) for s in replica.shards] == [
        (0, "launcher", "cpu", 0, 4),
        (1, "workers", "a", 8, 0),
        (2, "workers", "b", 8, 0),
    ]


def test_a_gang_whose_launcher_has_no_room_books_nothing():
    cell = Cell(node("a"), node("b"))
    refusal = cell.place(groups=LAUNCHED).rejections[0]
    assert (refusal.reason, refusal.room_for, refusal.wanted) == ("too_few_nodes", 2, 3)
    assert not cell.audit.shards()
    assert Counter(nodes_of(cell.place(groups=LAUNCHED, shards_per_node=2))) == {"a": 2, "b": 1}


def test_all_groups_keep_within_one_domain_and_under_its_cap():
    racks = [node(f"{rack}{i}", rack=rack) for rack in "rs" for i in range(3)]
    cell = Cell(*racks, budgets=caps(rack_r=14_300))
    groups = [LAUNCHED[0] | {"watts": 200}, LAUNCHED[1]]
    assert {name[0] for name in nodes_of(cell.place(groups=groups, keep_within="rack"))} == {"s"}
    assert not cell.fits(groups=groups, keep_within="rack")
    assert cell.fits(groups=LAUNCHED, keep_within="rack")


def test_a_group_has_a_selector_of_its_own():
    cell = Cell(node("a"), node("b"), node("c", labels={"pool": "login"}))
    groups = [LAUNCHED[0] | {"selector": {"pool": "login"}}, LAUNCHED[1]]
    assert nodes_of(cell.place(groups=groups)) == ["c", "a", "b"]


def test_several_shards_share_a_node_only_if_asked_and_never_a_card():
    cell = Cell(node("a"), node("b"))
    assert not cell.fits(gpus=2, shards=8, shards_per_node=3)
    (replica,) = cell.place(gpus=2, shards=8, shards_per_node=4).replicas
    assert len({(shard.node, card.id) for shard in replica.shards for card in shard.gpus}) == 16


def gang(spares, **spec):
    cell = Cell(*(node(name) for name in "abc"))
    cell.place(gpus=8, shards=3, **spec)
    cell.ready()
    for name in spares:
        cell.announce(node(name))
    return cell


@pytest.mark.parametrize("fails_over", [False, True])
def test_the_survivors_of_a_loss_are_asked_to_stop_and_their_nodes_are_used_again(fails_over):
    cell = gang(spares="d")
    cell.silent.add("c")
    cell.wait(80)
    (old,) = cell.explain().replicas
    assert old.state == "stopping"
    if fails_over:
        cell.fail_over(from_snapshot=True)
        cell.heartbeat()
    (new,) = cell.stopped().replicas
    assert (new.replaces, [shard.node for shard in new.shards]) == (old.id, ["a", "b", "d"])


def test_a_gang_that_swaps_a_lost_member_keeps_the_others_running():
    cell = gang(spares="d", move="shard")
    cell.silent.add("b")
    cell.wait(80)
    new = cell.explain().replicas[-1]
    assert [(s.node, s.kept) for s in new.shards] == [("a", True), ("d", False), ("c", True)]
    assert len(cell.audit.shards()) == 4


def test_a_drain_swaps_one_member_and_stops_it_once_the_new_one_is_ready():
    cell = gang(spares="d", move="shard")
    cell.hold("node:b", drain=True)
    assert layout(cell) == [("ready", ["b"]), ("placed", ["a", "d", "c"])]
    cell.ready()
    assert layout(cell) == [("stopping", ["b"]), ("ready", ["a", "d", "c"])]
    cell.stopped()
    assert cell.domain("node:b").drain.state == "drained"


def test_a_swap_that_fails_is_made_good_by_a_whole_new_gang():
    cell = gang(spares="d", move="shard")
    cell.hold("node:b", drain=True)
    cell.stopped(replica=cell.explain().replicas[-1].id)
    cell.stopped()
    assert layout(cell) == [("placed", ["a", "c", "d"])]


def test_a_preview_knows_that_each_move_frees_room_for_the_next():
    cell = Cell(node("a", rack="r"), node("b"))
    cell.place("one", gpus=8, shards=2)
    for host in (node("c", rack="r"), node("d")):
        cell.announce(host)
    cell.place("two", gpus=8, shards=2)
    for name in "efg":
        cell.announce(node(name))
    preview = cell.ask(subjects.PREVIEW, Hold("rack:r", drain=True)).drain
    cell.hold("rack:r", drain=True)
    for _ in range(3):
        for name in ("one", "two"):
            cell.ready(name)
            cell.stopped(name)
        cell.wait(1)
    assert (preview.state, cell.domain("rack:r").drain.state) == ("draining", "drained")


def test_nodes_that_died_long_ago_do_not_make_a_new_leader_suspect_the_bus():
    cell = Cell(*(node(name) for name in "abcdefg"))
    cell.place(gpus=8)
    for name in "gfed":
        cell.silent.add(name)
        cell.wait(100)
    cell.fail_over(from_snapshot=True)
    cell.silent.add("a")
    cell.wait(100)
    assert cell.states()[-1] == ("b", "placed")
