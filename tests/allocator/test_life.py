import subprocess
import sys

import pytest

from tests.support.engine import Cell, caps, node, nodes_of, reasons_of, shares_of
from wattshed import InvalidRequest, Unavailable, subjects
from wattshed import messages as m
from wattshed_services.allocator.engine.io import Tick


def code_of(call, *args, **kwargs):
    with pytest.raises(InvalidRequest) as raised:
        call(*args, **kwargs)
    return raised.value.code


def test_the_engine_loads_without_nats():
    program = "import sys, wattshed_services.allocator.plan; sys.exit('nats' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0


def test_the_same_spec_gets_the_same_placement_however_it_is_spelled():
    cell = Cell(node("a"))
    first = cell.place(gpus=0.5, memory="1GiB")
    assert cell.place(gpu_shares=0.5, memory="1024MiB", request_id="again") == first
    assert code_of(cell.place, gpus=0.6, memory="1GiB") == "conflict"


def test_dry_runs_and_refusals_change_no_later_decision():
    tried, untried = (Cell(node("a"), node("b", 2)) for _ in range(2))
    for i, gpus in enumerate((0.3, 1, 0.6, 0.3, 2)):
        tried.fits(gpus=0.7)
        tried.place("big", gpus=1, replicas=11)
        assert tried.place(f"w{i}", gpus=gpus) == untried.place(f"w{i}", gpus=gpus)
    assert tried.ledger == untried.ledger


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_late_retry_revives_nothing_for_ten_minutes(from_snapshot):
    cell = Cell(node("a"))
    for request_id in ("first", "second"):
        cell.place(gpus=1, request_id=request_id)
    cell.release()
    cell.wait(300)
    cell.fail_over(from_snapshot)
    cell.wait(300)
    assert code_of(cell.place, gpus=1, request_id="first") == "conflict"
    assert code_of(cell.place, gpus=1, request_id="second") == "conflict"
    cell.wait(120)
    assert cell.place(gpus=1, request_id="first").accepted


def test_an_old_uid_does_nothing_to_a_namesake():
    cell = Cell(node("a"))
    old = cell.place(gpus=1)
    cell.release()
    new = cell.place(gpus=1)
    assert new.replicas[0].id != old.replicas[0].id
    assert not cell.release(uid=old.uid)
    assert code_of(cell.ask, subjects.SCALE, m.Scale("w", old.uid, replicas=0)) == "not_found"
    assert cell.explain() == new


def test_scaling_down_asks_the_named_then_the_newest_and_frees_only_on_their_word():
    cell = Cell(node("a", 4))
    ids = [replica.id for replica in cell.place(gpus=1, replicas=4).replicas]
    for _ in range(2):
        states = [replica.state for replica in cell.scale(2, stop=[ids[1]]).replicas]
        assert states == ["placed", "stopping", "placed", "stopping"]
    assert not cell.fits(gpus=1)
    assert not cell.scale(3).accepted
    for _ in range(2):
        assert [replica.id for replica in cell.stopped().replicas] == [ids[0], ids[2]]
    assert cell.scale(3).replicas[-1].id not in ids


def test_a_replica_that_is_gone_may_be_reported_again_but_a_made_up_one_may_not():
    cell = Cell(node("a"))
    (replica,) = cell.place(gpus=1).replicas
    for _ in range(2):
        assert cell.stopped(replica=replica.id).replicas == ()
    assert code_of(cell.stopped, replica=replica.id + "1") == "not_found"


def test_ready_does_not_revive_a_stopping_replica():
    cell = Cell(node("a"))
    cell.place(gpus=1)
    cell.scale(0)
    assert cell.ready().replicas[0].state == "stopping"


def test_a_lease_that_runs_out_orphans_and_keeps_the_cards():
    cell = Cell(node("a", 1))
    cell.place(gpus=1, lease="30s")
    cell.wait(25)
    cell.ask(subjects.RENEW, m.WorkloadRef("w"))
    cell.wait(25)
    assert not cell.explain().orphaned
    cell.wait(10)
    assert (cell.explain().orphaned, cell.states()) == (True, [("a", "stopping")])
    assert not cell.fits(gpus=1)
    assert code_of(cell.scale, 2) == "conflict"


def test_on_expiry_release_frees_and_a_new_leader_restarts_the_lease():
    cell = Cell(node("a", 1))
    cell.place(gpus=1, lease=30, on_expiry="release")
    cell.wait(25)
    cell.fail_over()
    cell.wait(30)
    assert not cell.fits(gpus=1)
    cell.wait(1)
    assert cell.fits(gpus=1)


def adopt(cell, name="old", **fields):
    return cell.ask(subjects.ADOPT, m.Adoption(name, **fields))


def test_adoption_passes_holds_and_caps_but_never_books_twice():
    cell = Cell(node("a", rack="r"), budgets=caps(rack_r=1_100), holds=[{"domain": "rack:r"}])
    gpus = ("cuda3", m.AdoptedCard("cuda5", 0.25))
    decision = adopt(cell, node="a", gpus=gpus)
    assert shares_of(decision) == {"cuda3": "1", "cuda5": "0.25"}
    assert adopt(cell, node="a", gpus=gpus) == decision
    assert cell.domain("rack:r").counted_watts == 2_400
    clash = adopt(cell, "other", node="a", gpus=(m.AdoptedCard("cuda5", 0.8),))
    assert clash.rejections[0].message == "cuda5 of a has 0.75 free, not 0.8: it is booked by old"
    assert reasons_of(adopt(cell, "other", node="a", cpus=65)) == [("cpu", None, 1)]
    assert code_of(adopt, cell, node="a", gpus=("cuda0",)) == "conflict"
    assert code_of(adopt, cell, "other", node="a", gpus=("cuda9",)) == "not_found"


def test_an_adopted_workload_is_drained_like_any_other():
    cell = Cell(node("a"), node("b"))
    adopt(cell, node="a", gpus=("cuda0", "cuda1"))
    cell.hold("node:a", drain=True)
    assert cell.states("old") == [("a", "ready"), ("b", "placed")]
    assert len(cell.explain("old").replicas[1].shards[0].gpus) == 2


def test_a_decision_too_large_to_send_is_refused_before_it_is_booked():
    cell = Cell(node("a"))
    cell.limit_messages(4_000)
    stored = len(cell.ledger)
    assert reasons_of(cell.place(cpus=0.1, replicas=100)) == [("too_large", None, 0)]
    assert len(cell.ledger) == stored
    cell.place(cpus=0.1)
    assert reasons_of(cell.scale(100)) == [("too_large", None, 0)]


def test_pages_fit_a_message_and_leave_nothing_out():
    cell = Cell(node("a"))
    for i in range(50):
        cell.place(f"w{i}", cpus=1, owner="me" if i % 2 else "you")
    cell.limit_messages(3_000)
    pages = [cell.ask(subjects.WORKLOADS, m.WorkloadListing(owner="me"))]
    while pages[-1].next:
        pages.append(cell.ask(subjects.WORKLOADS, m.WorkloadListing(pages[-1].next, owner="me")))
    assert len(pages) > 2
    assert [d.workload for p in pages for d in p.items] == sorted(f"w{i}" for i in range(1, 50, 2))


def test_a_new_leader_asks_for_a_retry_until_its_nodes_have_spoken_or_had_their_time():
    cell = Cell(node("a", 1), node("b"))
    placed = cell.place(gpus=8)
    cell.silent.add("b")
    cell.fail_over(listening=6)
    cell.wait(5)
    assert cell.place(gpus=8) == placed
    with pytest.raises(Unavailable):
        cell.place("x", gpus=1)
    cell.wait(1)
    decision = cell.place("x", gpus=1)
    assert (nodes_of(decision), reasons_of(decision)) == (["a"], [("node_lost", None, 1)])


def test_time_in_which_the_leader_was_deaf_counts_against_no_lease_and_no_node():
    cell = Cell(node("a"))
    cell.place(gpus=1, lease=30)
    cell.silent.add("a")
    cell.now += 600
    cell.step(Tick(after_deafness=True))
    cell.wait(10)
    assert (cell.explain().orphaned, cell.nodes()["a"].state) == (False, "ready")
    cell.wait(21)
    assert (cell.explain().orphaned, cell.nodes()["a"].state) == (True, "lost")
