"""What each request changes in the facility's state. Pure: the state and the time go in."""

import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec.structs import replace

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import Budget, Caps, Facility, Hold, HoldRef, HoldStatus, Labels
from wattshed_services.facility.differences import Summary, between, summarise
from wattshed_services.store.facility import Change, FacilityState, stored_hold

_NO_CHANGES = Summary(changes=())


@dataclass(frozen=True)
class Outcome:
    """`change` is None where the request is already met. `summary` goes on the receipt."""

    change: Change | None
    summary: Summary = _NO_CHANGES

    @property
    def holds(self) -> tuple[HoldStatus, ...]:
        return self.summary.holds


class Draft:
    """Works out one request against the state as it is `now`, when some holds may have ended."""

    def __init__(self, state: FacilityState, now: datetime, traceparent: str | None) -> None:
        self._now = now
        self._traceparent = traceparent
        self._ended = tuple(hold.id for hold in state.holds.values() if self._has_ended(hold))
        self._state = state.copy()
        for hold_id in self._ended:
            del self._state.holds[hold_id]
        self._nothing = Change(state.revision + 1)

    def apply(self, facility: Facility) -> Outcome:
        fields = {name: getattr(facility, name) for name in Facility.__struct_fields__}
        fields["holds"] = tuple(hold for hold in facility.holds if not self._has_ended(hold))
        change = self._state.applying(Facility(**fields), self._now, self._traceparent)
        return self._outcome(self._keeping_same_holds(change))

    def export(self) -> Facility:
        holds = (_as_written(hold) for hold in self._state.holds.values() if hold.source == "file")
        return replace(self._state.settings, holds=tuple(holds))

    def cap(self, request: Caps) -> Outcome:
        budgets = dict(self._state.settings.budgets)
        for domain, watts in request.caps.items():
            budgets[domain] = replace(budgets.get(domain) or Budget(watts), cap_watts=watts)
        settings = replace(self._state.settings, budgets=budgets)
        return self._outcome(replace(self._nothing, settings=settings))

    def hold(self, hold: Hold) -> Outcome:
        hold_id = hold.id or uuid.uuid4().hex[:12]
        if before := self._state.holds.get(hold_id):
            if before != stored_hold(hold, hold_id, "operator", before.created, before.traceparent):
                raise InvalidRequest(
                    f"id: {hold_id!r} is another hold, on {before.domain}; "
                    "release that first, or use a new id",
                    "conflict",
                )
            return Outcome(None, Summary((before,)))
        if self._has_ended(hold):
            raise InvalidRequest("until: has passed, so nothing would be held; give a later time")
        made = stored_hold(hold, hold_id, "operator", self._now, self._traceparent)
        return self._outcome(replace(self._nothing, held=(made,)))

    def lift(self, ref: HoldRef) -> Outcome:
        holds = self._state.holds
        if ref.id in holds and holds[ref.id].domain != ref.domain:
            raise InvalidRequest(
                f"id: the hold {ref.id!r} is on {holds[ref.id].domain}; name that domain"
            )
        named = (h for h in holds.values() if h.domain == ref.domain and ref.id in (None, h.id))
        lifted = (h.id for h in named if not (ref.active and h.start and h.start > self._now))
        return self._outcome(replace(self._nothing, lifted=tuple(lifted)))

    def label(self, labels: Labels) -> Outcome:
        changed = {}
        for node, given in labels.nodes.items():
            has = self._state.labels.get(node, {})
            if sum(map(bool, (has | given).values())) > limits.LABELS:
                raise InvalidRequest(
                    f"nodes.{node}: would have over {limits.LABELS} labels; take some away"
                )
            if new := {key: value for key, value in given.items() if has.get(key, "") != value}:
                changed[node] = new
        return self._outcome(replace(self._nothing, labels=changed))

    def _has_ended(self, hold: Hold | HoldStatus) -> bool:
        return hold.end is not None and hold.end <= self._now

    def _keeping_same_holds(self, change: Change) -> Change:
        """A hold that is only spelled another way, as an export spells it, stays as it is."""
        leaving: dict[bytes, list[str]] = {}
        for hold_id in change.lifted:
            leaving.setdefault(_meaning(self._state.holds[hold_id]), []).append(hold_id)
        held = []
        for hold in change.held:
            if same := leaving.get(_meaning(hold)):
                same.pop()
            else:
                held.append(hold)
        lifted = tuple(hold_id for ids in leaving.values() for hold_id in ids)
        return replace(change, held=tuple(held), lifted=lifted)

    def _outcome(self, change: Change) -> Outcome:
        if change.settings and not any(between(self._state.settings, change.settings)):
            change = replace(change, settings=None)
        if change == self._nothing:
            return Outcome(None)
        self._check_room_for_holds(change)
        summary = summarise(self._state, change)
        # Ended holds are not worth a revision of their own, so they leave with this one.
        lifted = (*change.lifted, *self._ended)
        return Outcome(replace(change, lifted=lifted, expired=self._ended), summary)

    def _check_room_for_holds(self, change: Change) -> None:
        after = self._state.copy()
        after.apply(change)
        for domain, count in Counter(hold.domain for hold in after.holds.values()).most_common(1):
            if count > limits.HOLDS_ON_A_DOMAIN:
                raise InvalidRequest(
                    f"{domain} would have over {limits.HOLDS_ON_A_DOMAIN} holds; release some",
                    "too_large",
                )


def _as_written(hold: HoldStatus) -> Hold:
    return Hold(**{name: getattr(hold, name) for name in Hold.__struct_fields__})


def _meaning(hold: HoldStatus) -> bytes:
    """MessagePack writes a time the same in every time zone."""
    return msgspec.msgpack.encode(replace(_as_written(hold), id=None))
