"""The facility's stored state. The facility service writes it, and the allocator follows it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import msgspec

from wattshed.messages import Facility, Hold, HoldStatus, TimedCap
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.store.history import Happened

EVENTS_KEPT = 1_000


class Change(msgspec.Struct, omit_defaults=True):
    """One revision. `settings` carry no holds or timed caps: those are stored one by one."""

    revision: int
    settings: Facility | None = None
    held: tuple[HoldStatus, ...] = ()
    lifted: tuple[str, ...] = ()
    labels: dict[str, dict[str, str]] = {}
    request: str | None = None  # a digest, by which a repeat is known
    expired: tuple[str, ...] = ()  # those of `lifted` that had ended anyway
    event: Happened | None = None  # its number is its revision
    confirmed: int = 0  # a revision that an allocator has put into its ledger


CHANGES = msgspec.msgpack.Decoder(Change)


@dataclass
class FacilityState:
    """`events` wait here for an allocator to take them into the history."""

    revision: int = 0
    settings: Facility = field(default_factory=Facility)
    holds: dict[str, HoldStatus] = field(default_factory=dict)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    events: tuple[Happened, ...] = ()

    def apply(self, change: Change) -> None:
        self.revision = change.revision
        if change.event:
            waiting = (event for event in self.events if event.number > change.confirmed)
            self.events = (*waiting, change.event)[-EVENTS_KEPT:]
        self.settings = change.settings or self.settings
        for hold_id in change.lifted:
            self.holds.pop(hold_id, None)
        self.holds.update((hold.id, hold) for hold in change.held)
        for node, labels in change.labels.items():
            merged = self.labels.pop(node, {}) | labels
            if kept := {key: value for key, value in merged.items() if value}:
                self.labels[node] = kept

    def reset(self) -> None:
        self.revision, self.settings, self.holds, self.labels = 0, Facility(), {}, {}
        self.events = ()

    def copy(self) -> "FacilityState":
        holds, labels = dict(self.holds), dict(self.labels)
        return FacilityState(self.revision, self.settings, holds, labels, self.events)

    def snapshot(self) -> Iterator[Change]:
        """Small changes that rebuild this state from nothing."""
        yield Change(self.revision, self.settings)
        yield from (Change(self.revision, held=(hold,)) for hold in self.holds.values())
        yield from (Change(self.revision, labels={n: ls}) for n, ls in self.labels.items())
        yield from (Change(self.revision, event=event) for event in self.events)

    def applying(self, facility: Facility, now: datetime, traceparent: str | None = None) -> Change:
        """The change that `facility apply` makes. It lifts only holds and caps that a file made."""
        holds = (single for hold in facility.holds for single in by_domain(hold))
        asked: tuple[Hold | TimedCap, ...] = (*holds, *facility.timed_caps)
        wanted = {_file_hold_id(hold): hold for hold in asked}
        settings = msgspec.structs.replace(facility, holds=(), timed_caps=())
        return Change(
            self.revision + 1,
            settings=None if settings == self.settings else settings,
            held=tuple(
                stored_hold(hold, hold_id, "file", now, traceparent)
                for hold_id, hold in wanted.items()
                if hold_id not in self.holds
            ),
            lifted=tuple(
                hold.id
                for hold in self.holds.values()
                if hold.source == "file" and hold.id not in wanted
            ),
        )


def by_domain(hold: Hold) -> list[Hold]:
    """A hold on several domains as one hold for each."""
    return [msgspec.structs.replace(hold, domain=domain, also=()) for domain in hold.domains]


def stored_hold(
    hold: Hold | TimedCap,
    hold_id: str,
    source: Literal["operator", "file"],
    now: datetime,
    traceparent: str | None = None,
) -> HoldStatus:
    """A timed cap, or a hold on its first domain alone: see `by_domain`."""
    stored = HoldStatus(
        hold_id,
        hold.domain,
        now,
        source,
        reason=hold.reason,
        who=hold.who,
        start=hold.start,
        end=hold.end,
        traceparent=traceparent,
    )
    if isinstance(hold, TimedCap):
        stored.watts = None if hold.watts is None else parse_watts(hold.watts)
        stored.percent = hold.percent
    else:
        stored.drain, stored.feed_out = hold.drain, hold.feed_out
        stored.lead_seconds = parse_seconds(hold.lead or 0)
    return stored


def _file_hold_id(hold: Hold | TimedCap) -> str:
    """The same hold keeps its id from one apply to the next."""
    return "file-" + hashlib.sha256(msgspec.json.encode(hold)).hexdigest()[:12]
