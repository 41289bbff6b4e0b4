"""Timed caps, feed outages and holds on several domains, as the facility stores them."""

import hashlib
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from wattshed import Budget, Facility, Hold, InvalidRequest, TimedCap
from wattshed.messages import HoldRef
from wattshed_services.facility.changes import Draft
from wattshed_services.store.entries import encode
from wattshed_services.store.facility import CHANGES, FacilityState

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
BUDGETS = {"rack:r1": Budget("30kW")}


@pytest.fixture
def state():
    return FacilityState(settings=Facility(budgets=BUDGETS))


def make(state, work_out, request, now=NOW):
    """The change goes through its stored form, as it does for every other instance."""
    outcome = work_out(Draft(state, now, None), request)
    if outcome.change:
        state.apply(CHANGES.decode(encode(outcome.change)))
    return outcome


@pytest.mark.parametrize("level", [{"watts": "24kW"}, {"percent": 80}])
def test_a_timed_cap_is_stored_once_and_lifted_as_a_hold_is(state, level):
    cap = TimedCap("rack:r1", **level, id="grid")
    (stored,) = make(state, Draft.timed_cap, cap).holds
    assert (stored.watts, stored.percent) == ((24_000, None) if "watts" in level else (None, 80))
    assert make(state, Draft.timed_cap, cap).change is None
    with pytest.raises(InvalidRequest, match="another timed cap"):
        make(state, Draft.hold, Hold("rack:r1", id="grid"))
    (change,) = make(state, Draft.lift, HoldRef("rack:r1")).summary.changes
    assert (change.action, change.kind, state.holds) == ("removed", "timed_cap", {})


def test_a_timed_cap_expires(state):
    cap = TimedCap("rack:r9", watts=900, end=NOW + HOUR)
    make(state, Draft.timed_cap, cap)
    with pytest.raises(InvalidRequest, match="nothing would be capped"):
        make(state, Draft.timed_cap, cap, NOW + HOUR)
    make(state, Draft.hold, Hold("rack:r2", id="later"), NOW + HOUR)
    assert list(state.holds) == ["later"]


def test_a_cap_in_percent_always_has_its_budget(state):
    with pytest.raises(InvalidRequest, match="rack:r2 has no budget"):
        make(state, Draft.timed_cap, TimedCap("rack:r2", percent=80))
    with pytest.raises(InvalidRequest, match="timed_caps: percent: rack:r1 has no budget"):
        Facility(timed_caps=(TimedCap("rack:r1", percent=80),))
    make(state, Draft.timed_cap, TimedCap("rack:r1", percent=80, end=NOW + HOUR))
    with pytest.raises(InvalidRequest, match="keep the budget, or release the cap"):
        make(state, Draft.apply, Facility())
    assert make(state, Draft.apply, Facility(), NOW + HOUR).change


def test_several_domains_are_held_in_one_change_and_released_by_one_id(state):
    hold = Hold("pdu:a", also=("pdu:b", "pdu:c"), feed_out=True, id="ups")
    first = make(state, Draft.hold, hold)
    assert [(h.domain, h.feed_out) for h in first.holds] == [(f"pdu:{x}", True) for x in "abc"]
    again = make(state, Draft.hold, hold, NOW + HOUR)
    assert (again.change, again.holds, state.revision) == (None, first.holds, 1)
    make(state, Draft.lift, HoldRef("pdu:b", "ups"))
    assert list(state.holds) == ["ups", "ups@pdu:c"]


def test_a_conflict_on_one_domain_holds_none(state):
    make(state, Draft.hold, Hold("rack:r2", "other", id="x@rack:r2"))
    with pytest.raises(InvalidRequest, match="another hold"):
        make(state, Draft.hold, Hold("rack:r1", also=("rack:r2",), id="x"))
    assert len(state.holds) == 1


def test_a_files_caps_and_holds_are_stored_apart_exported_and_replaced(state):
    make(state, Draft.timed_cap, TimedCap("rack:r1", watts=9, id="mine"))
    drain = Hold("rack:r1", also=("rack:r2",), drain=True, start=NOW + HOUR, lead="10m")
    caps = (TimedCap("rack:r1", percent=80), TimedCap("rack:r2", watts="9kW", end=NOW))
    facility = Facility(budgets=BUDGETS, holds=(drain,), timed_caps=caps)
    made = make(state, Draft.apply, facility).holds
    assert [(h.domain, h.lead_seconds, h.percent) for h in made] == [
        ("rack:r1", 600, None),
        ("rack:r2", 600, None),
        ("rack:r1", 0, 80),
    ]
    assert state.settings == Facility(budgets=BUDGETS)
    exported = msgspec.json.encode(Draft(state, NOW, None).export())
    for same in (facility, msgspec.json.decode(exported, type=Facility)):
        assert make(state, Draft.apply, same).change is None
    make(state, Draft.apply, Facility(budgets=BUDGETS))
    assert list(state.holds) == ["mine"]


def test_a_files_hold_has_the_id_that_earlier_releases_gave_it(state):
    written = b'{"domain":"node:n6","reason":"failed fan"}'
    make(state, Draft.apply, Facility(holds=(msgspec.json.decode(written, type=Hold),)))
    assert list(state.holds) == ["file-" + hashlib.sha256(written).hexdigest()[:12]]
