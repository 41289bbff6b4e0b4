"""Desired state: rolling to a new spec, and keeping the replicas that are wanted."""

import msgspec
import pytest

from tests.support.engine import Cell, caps, node
from wattshed import InvalidRequest, subjects
from wattshed.messages import Ready, Replace, Stopped


def serving(*nodes, replicas=3, facility=None, **spec):
    cell = Cell(*(nodes or (node("a"), node("b"))), **facility or {})
    cell.place(gpus=1, replicas=replicas, **spec)
    cell.ready()
    return cell


def sizes(cell):
    """Each replica's cards and state, oldest first."""
    return [(len(r.shards[0].gpus), r.state) for r in cell.explain().replicas]


def roll(cell, between=lambda: None):
    """Obey until nothing changes. Gives every decision on the way."""
    seen = [cell.explain()]
    while len(seen) < 5 or seen[-1] != seen[-3]:
        seen.append(cell.ready())
        between()
        seen.append(cell.stopped())
        cell.wait(1)
    return seen


@pytest.mark.parametrize("max_moving", [1, 2])
def test_it_rolls_make_before_break_within_max_moving(max_moving):
    cell = serving()
    first = cell.update(gpus=2, max_moving=max_moving)
    assert (first.spec["gpus"], first.wanted, first.ready) == (2, 3, 3)
    assert [replica.outdated for replica in first.replicas] == [True] * 3 + [False] * max_moving
    seen = roll(cell)
    assert min(decision.ready for decision in seen) == 3
    assert max(len(decision.replicas) for decision in seen) == 3 + max_moving
    assert sizes(cell) == [(2, "ready")] * 3


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_it_outlasts_a_failover_at_every_step(from_snapshot):
    cell = serving()
    cell.update(gpus=2)

    def fail_over():
        cell.fail_over(from_snapshot)
        cell.heartbeat()

    assert max(len(decision.replicas) for decision in roll(cell, fail_over)) == 4
    assert sizes(cell) == [(2, "ready")] * 3


def test_it_waits_with_a_reason_under_a_cap_and_goes_on_when_there_is_room():
    cell = serving(node("a", rack="r"), facility={"budgets": caps(rack_r=4_000)})
    assert cell.update(gpus=2).blocked[0].reason == "power_cap"
    cell.wait(60)
    assert cell.explain().blocked[0].domain == "rack:r"
    assert sizes(cell) == [(1, "ready")] * 3
    cell.apply(budgets=caps(rack_r=6_000))
    overloads = []
    roll(cell, lambda: overloads.extend(cell.audit.over_limit(["a"])))
    assert not overloads
    assert sizes(cell) == [(2, "ready")] * 3
    assert not cell.explain().blocked


def test_break_first_stops_a_replica_only_where_that_makes_room():
    cell = serving(node("a", 3))
    cell.update(gpus=2, break_first=True)
    assert sizes(cell) == [(1, "ready")] * 3
    cell.update(gpus=1, cpus=1, break_first=True)
    assert min(decision.ready for decision in roll(cell)) == 2
    assert [replica.shards[0].cpus for replica in cell.explain().replicas] == [1] * 3


def test_another_update_turns_it_round_and_leaves_what_was_not_yet_moved():
    cell = serving()
    untouched = [replica.id for replica in cell.explain().replicas[1:]]
    cell.update(gpus=2)
    cell.ready()
    cell.stopped()
    assert [cards for cards, _ in sizes(cell)] == [1, 1, 2, 2]
    cell.update(gpus=1)
    assert min(decision.ready for decision in roll(cell)) == 3
    assert sizes(cell) == [(1, "ready")] * 3
    assert [replica.id for replica in cell.explain().replicas[:2]] == untouched


def test_a_late_copy_of_an_update_does_not_undo_a_later_one():
    cell = serving()
    cell.update(gpus=2, request_id="first")
    cell.update(gpus=3, request_id="second")
    assert cell.update(gpus=2, request_id="first").spec["gpus"] == 3


def test_a_change_of_rules_or_count_alone_moves_nothing():
    cell = serving()
    before = [replica.id for replica in cell.explain().replicas]
    after = cell.update(gpus=1, replicas=4, max_moving=2, lease="1m")
    assert [replica.id for replica in after.replicas[:3]] == before
    assert sizes(cell) == [*[(1, "ready")] * 3, (1, "placed")]


def test_the_spec_that_a_decision_shows_changes_nothing_when_it_is_sent_back():
    cell = serving(memory="3GiB", gpu_models=["H100"], selector={"node": "a"}, watts=300, lease=60)
    stored = len(cell.ledger)
    assert cell.update(**cell.explain().spec).replicas == cell.explain().replicas
    assert len(cell.ledger) == stored


@pytest.mark.parametrize(("gpus", "ends"), [(2, [2, 2, 2]), (3, [3, 1, 1]), (8, [1, 1, 1])])
def test_a_dry_run_says_how_it_would_end_and_changes_nothing(gpus, ends):
    cell = serving(node("a", 7))
    stored = len(cell.ledger)
    tried = cell.update(gpus=gpus, dry_run=True)
    assert len(cell.ledger) == stored
    assert [len(replica.shards[0].gpus) for replica in tried.replicas] == ends
    cell.update(gpus=gpus)
    roll(cell)
    assert sorted(cards for cards, _ in sizes(cell)) == sorted(ends)
    assert bool(tried.blocked) == bool(cell.explain().blocked) == (gpus > 2)


@pytest.mark.parametrize(
    ("fields", "code"),
    [({"name": "x"}, "not_found"), ({"uid": "0"}, "not_found"), ({"owner": "x"}, "conflict")],
)
def test_an_update_of_another_workload_is_an_error(fields, code):
    with pytest.raises(InvalidRequest) as raised:
        serving().update(gpus=2, **fields)
    assert raised.value.code == code


@pytest.mark.parametrize("keep", [False, True])
def test_a_replica_that_stopped_unasked_is_replaced_only_if_replicas_are_kept(keep):
    cell = serving(keep_replicas=keep)
    dead = cell.explain().replicas[0].id
    after = cell.stopped(replica=dead)
    assert [replica.replaces for replica in after.replicas] == [None, None, dead][: 2 + keep]
    assert (after.wanted, after.ready) == (3, 2)
    again = cell.place(gpus=1, replicas=3, keep_replicas=keep)
    assert any("has 2 replicas, not the 3" in warning for warning in again.warnings) != keep


def test_a_replace_with_a_request_id_is_safe_to_repeat():
    cell = serving(replicas=1)
    for _ in range(2):
        cell.ask(subjects.REPLACE, Replace("w", request_id="once"))
        roll(cell)
    assert cell.audit.wanted["w"].issued == 2


def test_a_brief_report_and_its_event_are_as_small_for_many_replicas_as_for_few():
    def bytes_of_a_move(replicas):
        cell = Cell(node("a", cpus=4_000))
        old = cell.place(cpus=1, replicas=replicas).replicas[0].id
        cell.ready()
        new = cell.update(cpus=2).replicas[-1].id
        cell.events.clear()
        ready = cell.ask(subjects.READY, Ready("w", replica=new, brief=True))
        assert [(r.id, r.state) for r in ready.replicas] == [(old, "stopping"), (new, "ready")]
        stopped = cell.ask(subjects.STOPPED, Stopped("w", replica=old, brief=True))
        assert (stopped.gone, stopped.ready, stopped.partial) == ((old,), replicas, True)
        assert stopped.replicas[-1].state == "placed"
        return len(msgspec.json.encode([ready, stopped, cell.events]))

    assert bytes_of_a_move(1_000) < 1.05 * bytes_of_a_move(20)


def test_programs_that_know_only_whole_decisions_still_hear_of_a_large_workload():
    cell = Cell(node("a"))
    first = cell.place(cpus=1, replicas=20).replicas[0].id
    cell.ready(replica=first)
    cell.wait(1)
    assert [e.decision.ready for e in cell.events if e.kind == "workload.changed"] == [1]
