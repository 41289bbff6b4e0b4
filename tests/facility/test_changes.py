from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest

from wattshed import Budget, Facility, Hold, InvalidRequest, limits
from wattshed.limits import HOLDS_ON_A_DOMAIN
from wattshed.messages import Apply, HoldRef, Labels
from wattshed_services.facility.changes import Draft
from wattshed_services.facility.repeats import StateWithReceipts
from wattshed_services.store.facility import FacilityState

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture
def state():
    return FacilityState()


def make(state, work_out, request, now=NOW):
    outcome = work_out(Draft(state, now, "trace"), request)
    if outcome.change:
        state.apply(outcome.change)
    return outcome


def held(state):
    return sorted(hold.domain for hold in state.holds.values())


def test_a_hold_keeps_who_when_and_its_trace(state):
    (hold,) = make(state, Draft.hold, Hold("rack:r1", "cooling", who="ops")).holds
    assert (hold.who, hold.reason, hold.created, hold.traceparent) == (
        "ops",
        "cooling",
        NOW,
        "trace",
    )
    assert state.holds == {hold.id: hold}


def test_a_repeated_hold_is_the_same_hold(state):
    first = make(state, Draft.hold, Hold("rack:r1", id="a"))
    again = make(state, Draft.hold, Hold("rack:r1", id="a"), NOW + HOUR)
    assert (again.change, again.holds, state.revision) == (None, first.holds, 1)


def test_another_hold_with_a_taken_id_is_a_conflict(state):
    make(state, Draft.hold, Hold("rack:r1", id="a"))
    with pytest.raises(InvalidRequest, match="another hold, on rack:r1") as raised:
        make(state, Draft.hold, Hold("rack:r2", id="a"))
    assert raised.value.code == "conflict"


def test_a_hold_that_has_already_ended_is_an_error(state):
    with pytest.raises(InvalidRequest, match="until: has passed"):
        make(state, Draft.hold, Hold("rack:r1", end=NOW))


def test_release_lifts_one_hold_or_all_on_the_domain(state):
    for hold_id, domain in zip("abcd", ["rack:r1"] * 3 + ["rack:r2"], strict=True):
        make(state, Draft.hold, Hold(domain, id=hold_id))
    assert [h.id for h in make(state, Draft.lift, HoldRef("rack:r1", "b")).holds] == ["b"]
    assert [h.id for h in make(state, Draft.lift, HoldRef("rack:r1")).holds] == ["a", "c"]
    assert make(state, Draft.lift, HoldRef("rack:r1")).change is None
    with pytest.raises(InvalidRequest, match="is on rack:r2"):
        make(state, Draft.lift, HoldRef("rack:r1", "d"))
    assert held(state) == ["rack:r2"]


def test_apply_replaces_the_files_holds_and_keeps_the_operators(state):
    make(state, Draft.hold, Hold("rack:r1"))
    make(state, Draft.apply, Facility(holds=(Hold("rack:r1"), Hold("rack:r2"))))
    make(state, Draft.apply, Facility(holds=(Hold("rack:r3"),)))
    assert held(state) == ["rack:r1", "rack:r3"]


def test_the_same_file_again_changes_nothing_even_once_its_hold_has_ended(state):
    facility = Facility(budgets={"rack:r1": Budget(9000)}, holds=(Hold("rack:r1", end=NOW + HOUR),))
    assert make(state, Draft.apply, facility).change
    assert make(state, Draft.apply, facility).change is None
    assert make(state, Draft.apply, facility, NOW + 2 * HOUR).change is None


def test_apply_lists_what_it_changes_with_removals_first(state):
    budgets = {"rack:r10": Budget(1), "rack:r2": Budget(2), "rack:r3": Budget("3kW", 500)}
    budgets["rack:same"] = Budget("15kW")
    make(state, Draft.apply, Facility(on_stale="keep", budgets=budgets, holds=(Hold("row:a"),)))
    budgets = {"rack:new": Budget(4), "rack:r3": Budget("3kW"), "rack:same": Budget(15_000)}
    changes = make(state, Draft.apply, Facility(settle=300, budgets=budgets)).summary.changes
    assert [(change.action, change.kind, change.name) for change in changes] == [
        ("removed", "budget", "rack:r2"),
        ("removed", "budget", "rack:r10"),
        ("removed", "hold", "row:a"),
        ("changed", "policy", "on_stale"),
        ("changed", "budget", "rack:r3"),
        ("added", "budget", "rack:new"),
    ]


def test_a_change_to_any_number_in_the_policy_is_listed(state):
    for field, default in msgspec.structs.asdict(Facility()).items():
        if isinstance(default, int | float):
            facility = Facility(**{field: default / 2})
            (change,) = Draft(state, NOW, None).apply(facility).summary.changes
            assert (change.name, change.before, change.after) == (field, default, default / 2)


def test_an_export_is_applied_with_no_change_and_leaves_out_an_operators_holds(state):
    start = datetime(2031, 1, 1, tzinfo=timezone(2 * HOUR))
    holds = (Hold("rack:r1", id="a"), Hold("rack:r1", id="b"), Hold("rack:r2", start=start))
    make(state, Draft.apply, Facility(margin=0.2, holds=holds))
    make(state, Draft.hold, Hold("rack:r9"))
    exported = Draft(state, NOW, None).export()
    assert [hold.domain for hold in exported.holds] == ["rack:r1", "rack:r1", "rack:r2"]
    in_utc = msgspec.msgpack.decode(msgspec.msgpack.encode(exported), type=Facility)
    assert make(state, Draft.apply, in_utc).change is None


def test_releasing_the_active_holds_spares_those_to_come(state):
    for hold_id, start in (("now", None), ("begun", NOW), ("later", NOW + HOUR)):
        make(state, Draft.hold, Hold("rack:r1", start=start, id=hold_id))
    make(state, Draft.lift, HoldRef("rack:r1", active=True))
    assert list(state.holds) == ["later"]


def test_after_a_snapshot_a_repeat_is_still_known_and_does_not_claim_that_nothing_changed():
    state, request = StateWithReceipts(), Apply(margin=0.2, request_id="a")
    state.apply(state.once(request, Draft(state, NOW, None).apply).change)
    make(state, Draft.apply, Facility(margin=0.3))
    restored = StateWithReceipts()
    for change in state.snapshot():
        restored.apply(change)
    repeat = restored.once(request, Draft(restored, NOW, None).apply)
    assert (repeat.change, repeat.summary.changes, restored.revision) == (None, None, 2)


def test_ended_holds_leave_with_the_next_change(state):
    make(state, Draft.hold, Hold("rack:r1", end=NOW + HOUR))
    outcome = make(state, Draft.hold, Hold("rack:r2"), NOW + HOUR)
    assert held(state) == [hold.domain for hold in outcome.holds] == ["rack:r2"]


def test_the_id_of_an_ended_hold_can_be_used_again(state):
    make(state, Draft.hold, Hold("rack:r1", id="weekly", end=NOW + HOUR))
    make(state, Draft.hold, Hold("rack:r2", id="weekly"), NOW + HOUR)
    assert held(state) == ["rack:r2"]


def test_labels_merge_and_an_empty_value_takes_one_away(state):
    make(state, Draft.label, Labels({"n1": {"rack": "r1", "pool": "a"}}))
    outcome = make(state, Draft.label, Labels({"n1": {"rack": "r1", "pool": "", "row": "x"}}))
    assert outcome.change.labels == {"n1": {"pool": "", "row": "x"}}
    assert state.labels == {"n1": {"rack": "r1", "row": "x"}}
    assert make(state, Draft.label, Labels({"n1": {"rack": "r1", "pool": ""}})).change is None


def test_labels_and_holds_cannot_pile_up_without_bound(state):
    make(state, Draft.label, Labels({"n1": {f"k{i}": "v" for i in range(limits.LABELS)}}))
    with pytest.raises(InvalidRequest, match="take some away"):
        make(state, Draft.label, Labels({"n1": {"more": "v"}}))
    for _ in range(HOLDS_ON_A_DOMAIN):
        make(state, Draft.hold, Hold("rack:r1"))
    with pytest.raises(InvalidRequest, match="release some"):
        make(state, Draft.hold, Hold("rack:r1"))
