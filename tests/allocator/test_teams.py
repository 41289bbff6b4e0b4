"""Quotas in GPUs, by model and in watts, and fair share."""

import pytest

from tests.allocator.test_queue import hall, queue, reasons, runs
from tests.support.engine import Cell, node, nodes_of
from wattshed import InvalidRequest


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"gpus": 2.5}, "may use 2.5 GPUs; it has 2 GPUs, and this needs 0.75 GPUs more"),
        ({"gpus": {"h100": 2.5}}, "may use 2.5 h100"),
        ({"watts": "1.8kW"}, "may use 1.8 kW; it has 1.4 kW"),
    ],
)
def test_a_limit_counts_every_share_of_every_shard(limit, words):
    cell = hall(2, teams={"a": {"limit": limit}})
    assert cell.place("first", team="a", gpus=0.5, shards=2, replicas=2).accepted
    refused = cell.place("more", team="a", gpus=0.75)
    assert reasons(refused) == ["quota"]
    assert words in refused.rejections[0].message
    assert not cell.scale(3, "first").accepted
    assert cell.place("rest", team="a", gpus=0.5).accepted
    assert cell.place("other", gpus=4).accepted


def test_a_limit_on_one_model_sends_work_to_another():
    small = node("l40", {"count": 8, "model": "L40S", "limit_watts": 350})
    cell = Cell(node("h100"), small, teams={"a": {"limit": {"gpus": {"L40S": 4}}}})
    assert nodes_of(cell.place("any", team="a", gpus=8)) == ["h100"]
    assert reasons(cell.place("more", team="a", gpus=5))[0] == "quota"


def test_only_preemptible_work_borrows_and_it_cannot_be_made_firm_afterwards():
    cell = hall(2, teams={"a": {"guarantee": {"gpus": 8}}})
    cell.place("own", team="a", gpus=8)
    assert "only preemptible work" in cell.place("firm", team="a", gpus=1).rejections[0].message
    assert cell.place("lent", team="a", gpus=1, preemptible=True).accepted
    assert cell.teams()["a"].borrowing
    with pytest.raises(InvalidRequest, match="preemptible: must stay true"):
        cell.update("lent", gpus=1)
    with pytest.raises(InvalidRequest, match="an update cannot change"):
        cell.update("lent", gpus=1, preemptible=True, team="default")


def test_a_lowered_quota_stops_nothing_and_holds_up_no_drain():
    cell = hall(2, teams={"a": {}})
    (first,) = nodes_of(cell.place(team="a", gpus=8))
    cell.apply(teams={"a": {"limit": {"gpus": 4}}})
    cell.hold(f"node:{first}", drain=True)
    cell.wait(1)
    assert [state for _, state in cell.states()] == ["placed", "placed"]


def test_an_update_waits_for_quota_and_its_dry_run_says_so():
    cell = hall(2, teams={"a": {"limit": {"gpus": 6}}})
    cell.place(team="a", gpus=4)
    for dry_run in (True, False):
        assert cell.update(gpus=5, dry_run=dry_run).blocked[0].reason == "quota"
    assert not cell.update(gpus=5, break_first=True, dry_run=True).blocked
    cell.update(gpus=5, break_first=True)
    cell.stopped()
    assert cell.teams()["a"].used.gpus == 5


def test_a_raised_quota_starts_what_waited():
    cell = hall(2, teams={"a": {"limit": {"gpus": 4}}})
    assert reasons(queue(cell, "w", team="a")) == ["quota"]
    cell.apply(teams={"a": {}})
    assert runs(cell, "w")


def test_a_mistyped_team_and_too_high_a_priority_name_the_fix():
    assert hall().place(team="anything", gpus=1).accepted
    cell = hall(teams={"training": {"max_priority": 10}})
    for ask in (cell.place, lambda **spec: cell.adopt(node="n0", gpus=["cuda0"], team="trainig")):
        with pytest.raises(InvalidRequest, match="did you mean training"):
            ask(team="trainig", gpus=1)
    with pytest.raises(InvalidRequest, match="did you mean training"):
        cell.line("trainig")
    with pytest.raises(InvalidRequest, match="max_priority of 10"):
        cell.place(team="training", priority=11, gpus=1)


def test_guarantees_past_the_hall_are_warned_of():
    each = {"guarantee": {"gpus": {"H100": 8}, "watts": 4000}}
    assert hall(2, teams={"a": each, "b": each}).warnings() == ()
    (warning,) = hall(2, busy=1, teams={"a": each, "b": each}).warnings()
    assert "add up to 8.0 kW, and the hall has 5.6 kW" in warning
    assert any("24 H100" in w for w in hall(2, teams=dict.fromkeys("abc", each)).warnings())


def test_past_use_outlasts_a_failover_and_fades():
    cell = hall(1, teams={"a": {}, "b": {}}, usage_half_life="10m")
    for team, seconds in (("a", 600), ("b", 120)):
        queue(cell, "past", team=team)
        cell.wait(seconds)
        cell.release("past")
    cell.wait(60)
    cell.fail_over()
    cell.heartbeat()
    queue(cell, "running")
    for team in "ab":
        queue(cell, team, team=team)
    assert [decision.workload for decision in cell.line()] == ["b", "a"]
    # In half-lives, a ran from 1.3 to 0.3 ago, and b from 0.3 to 0.1.
    ratio = (2**-0.3 - 2**-1.3) / (2**-0.1 - 2**-0.3)
    used = cell.engine.leader.queue.usage.dominant()
    assert used["a"] / used["b"] == pytest.approx(ratio, rel=0.02)


def test_a_team_that_was_taken_out_is_listed_while_it_has_work():
    cell = hall(teams={"old": {}, "new": {"weight": 2}})
    cell.place(team="old", gpus=2)
    cell.apply(teams={"new": {"weight": 2}})
    old, new = cell.teams()["old"], cell.teams()["new"]
    assert (old.known, old.used.gpus_by_model, old.used.watts) == (False, {"H100": 2}, 1400)
    assert (new.known, new.fair_share) == (True, 0.5)
