"""What each request changes in the facility's state. Pure: the state and the time go in."""

import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import Budget, Caps, Facility, Hold, HoldRef, HoldStatus, Labels, TimedCap
from wattshed_services.facility.differences import Summary, between, summarise
from wattshed_services.store.facility import Change, FacilityState, by_domain, stored_hold

_NO_CHANGES = Summary(changes=())
_ANY_TIME = datetime.fromtimestamp(0, UTC)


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
        fields["timed_caps"] = tuple(c for c in facility.timed_caps if not self._has_ended(c))
        self._check_budgets_stay(facility)
        change = self._state.applying(Facility(**fields), self._now, self._traceparent)
        return self._outcome(self._keeping_same_holds(change))

    def export(self) -> Facility:
        written = [_as_written(h) for h in self._state.holds.values() if h.source == "file"]
        return replace(
            self._state.settings,
            holds=tuple(hold for hold in written if isinstance(hold, Hold)),
            timed_caps=tuple(cap for cap in written if isinstance(cap, TimedCap)),
        )

    def cap(self, request: Caps) -> Outcome:
        budgets = dict(self._state.settings.budgets)
        for domain, watts in request.caps.items():
            budgets[domain] = replace(budgets.get(domain) or Budget(watts), cap_watts=watts)
        settings = replace(self._state.settings, budgets=budgets)
        return self._outcome(replace(self._nothing, settings=settings))

    def hold(self, hold: Hold) -> Outcome:
        hold_id = hold.id or uuid.uuid4().hex[:12]
        first, *others = by_domain(hold)
        return self._add({hold_id: first} | {_id_on(h.domain, hold_id): h for h in others})

    def timed_cap(self, cap: TimedCap) -> Outcome:
        cap.check_budget(self._state.settings.budgets)
        return self._add({cap.id or uuid.uuid4().hex[:12]: cap})

    def lift(self, ref: HoldRef) -> Outcome:
        holds = self._state.holds
        on_domain = [hold for hold in holds.values() if hold.domain == ref.domain]
        ids = (ref.id, _id_on(ref.domain, ref.id or ""))
        named = [hold for hold in on_domain if ref.id is None or hold.id in ids]
        if not named and ref.id in holds:
            raise InvalidRequest(
                f"id: the hold {ref.id!r} is on {holds[ref.id].domain}; name that domain"
            )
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

    def _has_ended(self, hold: Hold | TimedCap | HoldStatus) -> bool:
        return hold.end is not None and hold.end <= self._now

    def _add(self, asked: Mapping[str, Hold | TimedCap]) -> Outcome:
        """Store an operator's holds or caps by id, but for those that an earlier attempt stored."""
        made, standing = [], []
        for hold_id, hold in asked.items():
            stored = stored_hold(hold, hold_id, "operator", self._now, self._traceparent)
            if (before := self._state.holds.get(hold_id)) is None:
                made.append(stored)
            elif _meaning(before) == _meaning(stored):
                standing.append(before)
            else:
                raise InvalidRequest(
                    f"id: {hold_id!r} is another {'timed cap' if before.is_cap else 'hold'}, "
                    f"on {before.domain}; release that first, or use a new id",
                    "conflict",
                )
        if not made:
            return Outcome(None, Summary(tuple(standing)))
        if self._has_ended(made[0]):
            verb = "capped" if made[0].is_cap else "held"
            raise InvalidRequest(
                f"until: has passed, so nothing would be {verb}; give a later time"
            )
        return self._outcome(replace(self._nothing, held=tuple(made)))

    def _check_budgets_stay(self, facility: Facility) -> None:
        """Without its budget, an operator's cap in percent would silently stop counting."""
        for cap in self._state.holds.values():
            if cap.percent and cap.source != "file" and cap.domain not in facility.budgets:
                raise InvalidRequest(
                    f"budgets: {cap.domain} is left out, but its timed cap {cap.id!r} is "
                    f"{cap.percent:g}% of that budget; keep the budget, or release the cap first",
                    "conflict",
                )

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
                    f"{domain} would have over {limits.HOLDS_ON_A_DOMAIN} holds and timed caps; "
                    "release some",
                    "too_large",
                )


def _id_on(domain: str, hold_id: str) -> str:
    """The id under which a hold on several domains is stored on each but its first."""
    return f"{hold_id}@{domain}"


def _as_written(hold: HoldStatus) -> Hold | TimedCap:
    common = {name: getattr(hold, name) for name in ("domain", "reason", "who", "start", "end")}
    if hold.is_cap:
        return TimedCap(**common, id=hold.id, watts=hold.watts, percent=hold.percent)
    lead = hold.lead_seconds or None
    return Hold(**common, id=hold.id, drain=hold.drain, feed_out=hold.feed_out, lead=lead)


def _meaning(hold: HoldStatus) -> bytes:
    """MessagePack writes a time the same in every time zone, but 80 unlike 80.0."""
    bare = replace(hold, id="", created=_ANY_TIME, traceparent=None)
    bare.lead_seconds = float(hold.lead_seconds)
    bare.watts, bare.percent = float(hold.watts or 0), float(hold.percent or 0)
    return msgspec.msgpack.encode(bare)
