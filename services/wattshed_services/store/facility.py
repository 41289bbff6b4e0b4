"""The facility's stored state. The facility service writes it, and the allocator follows it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec

from wattshed.messages import Facility, Hold, HoldStatus


class Change(msgspec.Struct, omit_defaults=True):
    """One revision. `settings` carry no holds: those are stored one by one."""

    revision: int
    settings: Facility | None = None
    held: tuple[HoldStatus, ...] = ()
    lifted: tuple[str, ...] = ()
    labels: dict[str, dict[str, str]] = {}
    request: str | None = None  # a digest, by which a repeat is known
    expired: tuple[str, ...] = ()  # those of `lifted` that had ended anyway


CHANGES = msgspec.msgpack.Decoder(Change)


@dataclass
class FacilityState:
    revision: int = 0
    settings: Facility = field(default_factory=Facility)
    holds: dict[str, HoldStatus] = field(default_factory=dict)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)

    def apply(self, change: Change) -> None:
        self.revision = change.revision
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

    def copy(self) -> "FacilityState":
        return FacilityState(self.revision, self.settings, dict(self.holds), dict(self.labels))

    def snapshot(self) -> Iterator[Change]:
        """Small changes that rebuild this state from nothing."""
        yield Change(self.revision, self.settings)
        yield from (Change(self.revision, held=(hold,)) for hold in self.holds.values())
        yield from (Change(self.revision, labels={n: ls}) for n, ls in self.labels.items())

    def applying(self, facility: Facility, now: datetime, traceparent: str | None = None) -> Change:
        """The change that `facility apply` makes. It lifts only holds that a file made."""
        wanted = {_file_hold_id(hold): hold for hold in facility.holds}
        settings = msgspec.structs.replace(facility, holds=())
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


def stored_hold(
    hold: Hold,
    hold_id: str,
    source: Literal["operator", "file"],
    now: datetime,
    traceparent: str | None = None,
) -> HoldStatus:
    fields: dict[str, Any] = msgspec.structs.asdict(hold) | {"id": hold_id}
    return HoldStatus(**fields, created=now, source=source, traceparent=traceparent)


def _file_hold_id(hold: Hold) -> str:
    """The same hold keeps its id from one apply to the next."""
    return "file-" + hashlib.sha256(msgspec.json.encode(hold)).hexdigest()[:12]
