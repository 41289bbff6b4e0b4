"""What operators set: policy, budgets, holds and labels."""

from collections.abc import Container
from datetime import datetime
from typing import Any, Literal

import msgspec

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import (
    Report,
    Request,
    check_given,
    check_names,
    check_range,
    checked,
    node_labels,
)
from wattshed.messages.teams import Team
from wattshed.names import BASE_WATTS, check_name, check_text, clean_domain, level_of
from wattshed.units import (
    Duration,
    Power,
    check_decimal_point,
    milliwatts,
    parse_seconds,
    parse_watts,
)

OnStale = Literal["ignore", "keep", "refuse"]


class Budget(Request):
    """`other_watts` is lasting load that Wattshed does not place: switches, storage.

    With `control`, the cards under this cap are power limited, on the hosts that offer it.
    """

    cap_watts: Power
    other_watts: Power = 0
    on_stale: OnStale | None = None
    control: bool = False

    def __post_init__(self) -> None:
        check_given(self, parse_watts, "cap_watts", "other_watts")
        if not milliwatts(self.cap_watts):
            raise InvalidRequest(
                "cap_watts: must be above 0; hold the domain to close it, "
                "or remove the budget to uncap it"
            )


class Hold(Request):
    """Stops new placements in a domain; a `drain` also moves what runs there.

    A repeat with the same `id` makes no second hold. The domains in `also` are held in the same
    change. A PDU whose `feed_out` is set is dead, which closes only the nodes with no other feed.
    A drain begins to move work `lead` before its start.
    """

    domain: str
    reason: str = ""
    drain: bool = False
    who: str = ""
    start: datetime | None = msgspec.field(default=None, name="from")
    end: datetime | None = msgspec.field(default=None, name="until")
    id: str | None = None
    also: tuple[str, ...] = ()
    feed_out: bool = False
    lead: Duration | None = None

    def __post_init__(self) -> None:
        _check_window(self)
        check_range("the number of domains", 1 + len(self.also), 1, limits.DOMAINS_OF_A_HOLD)
        others = dict.fromkeys(checked("also", clean_domain, domain) for domain in self.also)
        self.also = tuple(domain for domain in others if domain != self.domain)
        if self.feed_out and (wrong := [d for d in self.domains if level_of(d) != "pdu"]):
            raise InvalidRequest(f"feed_out: {wrong[0]} is not a feed; name a PDU, as in pdu:b")
        check_given(self, parse_seconds, "lead")
        if self.lead is not None and not (self.drain and self.start):
            raise InvalidRequest("lead: is for a scheduled drain; give drain and from as well")

    @property
    def domains(self) -> tuple[str, ...]:
        return self.domain, *self.also


class TimedCap(Request):
    """Lowers a domain's cap for a time: to `watts`, or to `percent` of its budget's cap.

    The lowest cap in force counts. A repeat with the same `id` makes no second one.
    """

    domain: str
    watts: Power | None = None
    percent: float | None = None
    reason: str = ""
    who: str = ""
    start: datetime | None = msgspec.field(default=None, name="from")
    end: datetime | None = msgspec.field(default=None, name="until")
    id: str | None = None

    def __post_init__(self) -> None:
        _check_window(self)
        if (self.watts is None) == (self.percent is None):
            raise InvalidRequest("give either watts or percent, as in watts: 24kW or percent: 80")
        if self.watts is not None and not checked("watts", milliwatts, self.watts):
            raise InvalidRequest("watts: must be above 0; drain the domain to empty it")
        if self.percent is not None and not 1 <= self.percent <= 100:
            raise InvalidRequest(
                f"percent: {self.percent:g} is outside 1 to 100; write a cut by a fifth as 80"
            )

    def check_budget(self, budgets: Container[str]) -> None:
        if self.percent is not None and self.domain not in budgets:
            raise InvalidRequest(
                f"percent: {self.domain} has no budget to take a part of; "
                "give watts, or set its cap_watts first"
            )


def _check_window(asked: Hold | TimedCap) -> None:
    asked.domain = checked("domain", clean_domain, asked.domain)
    check_given(asked, check_text, "reason", "who")
    check_given(asked, check_name, "id")
    for field, time in (("from", asked.start), ("until", asked.end)):
        if time is not None and time.tzinfo is None:
            raise InvalidRequest(f"{field}: needs a time zone, as in {time.isoformat()}Z")
        if time is not None and not limits.YEARS[0] <= time.year <= limits.YEARS[1]:
            raise InvalidRequest(
                "{}: the year {} is too far off; use {} to {}, or leave it out".format(
                    field, time.year, *limits.YEARS
                )
            )
    if asked.start and asked.end and asked.end <= asked.start:
        raise InvalidRequest("until: is not after from; swap them, or give a later end")


class Facility(Request):
    """Policy, budgets, teams and standing holds. Applying one replaces the one applied before."""

    margin: float = 0.1
    node_watts: Power = 400
    gpu_watts: Power = 300
    cpu_core_watts: Power = 5
    measured_fresh: Duration = "2m"
    on_stale: OnStale = "ignore"
    settle: Duration = "5m"
    meter_lag: Duration = "30s"
    peak_window: Duration = "15m"
    lost_after: Duration = "15s"
    replace_after: Duration = "1m"
    budgets: dict[str, Budget] = {}
    holds: tuple[Hold, ...] = ()
    declared_floor: float = 0.1
    teams: dict[str, Team] = {}
    reserve_after: Duration = "1h"
    usage_half_life: Duration = "7d"
    max_waiting: int = 200_000
    min_limit: float = 0.5
    shed_lead: Duration = "2m"
    timed_caps: tuple[TimedCap, ...] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.min_limit <= 1:
            raise InvalidRequest(f"min_limit: {self.min_limit} is outside [0, 1]; write 50% as 0.5")
        check_names("teams", list(self.teams), limits.TEAMS)
        check_range("max_waiting", self.max_waiting, 0, limits.WAITING)
        check_given(self, parse_seconds, "reserve_after", "shed_lead")
        if not 0 <= self.declared_floor <= 1:
            raise InvalidRequest(
                f"declared_floor: {self.declared_floor} is outside [0, 1]; write 10% as 0.1"
            )
        if not 0 <= self.margin < 1:
            raise InvalidRequest(f"margin: {self.margin} is outside [0, 1); write 10% as 0.1")
        check_given(self, parse_watts, "node_watts", "gpu_watts", "cpu_core_watts")
        check_given(self, parse_seconds, "settle", "meter_lag", "peak_window", "replace_after")
        for field in ("measured_fresh", "lost_after", "usage_half_life"):
            if not checked(field, parse_seconds, getattr(self, field)):
                raise InvalidRequest(f"{field}: must be above 0, as in 30s")
        budgets: dict[str, Budget] = {}
        for written, budget in self.budgets.items():
            domain = checked("budgets", clean_domain, written)
            if budgets.setdefault(domain, budget) is not budget:
                raise InvalidRequest(f"budgets: {domain} is given twice; keep one")
        self.budgets = budgets
        for cap in self.timed_caps:
            checked("timed_caps", cap.check_budget, budgets)


class Apply(Facility, kw_only=True):
    """A facility to apply. A repeat with the same `request_id` gets the first one's receipt."""

    request_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "request_id")


class Caps(Request):
    """Caps by domain. Other budgets, the rest of these budgets and the policy stay as they are."""

    caps: dict[str, Power]
    request_id: str | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "request_id")
        caps: dict[str, Power] = {}
        for written, watts in self.caps.items():
            domain = checked("caps", clean_domain, written)
            if domain in caps:
                raise InvalidRequest(f"caps: {domain} is given twice; keep one")
            caps[domain] = checked(domain, Budget, watts).cap_watts
        self.caps = caps


class Export(Request):
    """Asks for the policy, the budgets, and the holds and timed caps that a file made."""


class Exported(Report):
    """Applying `facility` changes nothing, as long as the facility is at `revision`."""

    revision: int
    facility: Facility


class HoldRef(Request):
    """The holds and timed caps on a domain, or just the one with `id`.

    `active` spares those still to come. A repeat with the same `request_id` gets the first one's
    receipt, and lifts no newer hold.
    """

    domain: str
    id: str | None = None
    active: bool = False
    request_id: str | None = None

    def __post_init__(self) -> None:
        self.domain = checked("domain", clean_domain, self.domain)
        check_given(self, check_name, "id", "request_id")


class Labels(Request):
    """Operator labels by node. They beat the agent's; an empty value takes one away again."""

    nodes: dict[str, dict[str, str]]

    def __post_init__(self) -> None:
        self.nodes = {
            checked("nodes", check_name, node): checked(f"nodes.{node}", node_labels, labels)
            for node, labels in self.nodes.items()
        }
        for node, labels in self.nodes.items():
            checked(f"nodes.{node}: {BASE_WATTS}", check_decimal_point, labels.get(BASE_WATTS, ""))


class HoldStatus(Report):
    """A stored hold or, with `watts` or `percent`, a timed cap.

    `source` is `file` where `facility apply` made it.
    """

    id: str
    domain: str
    created: datetime
    source: Literal["operator", "file"] = "operator"
    reason: str = ""
    drain: bool = False
    who: str = ""
    start: datetime | None = msgspec.field(default=None, name="from")
    end: datetime | None = msgspec.field(default=None, name="until")
    traceparent: str | None = None
    feed_out: bool = False
    lead_seconds: float = 0
    watts: float | None = None
    percent: float | None = None

    @property
    def is_cap(self) -> bool:
        return self.watts is not None or self.percent is not None

    def has_begun(self, now: datetime) -> bool:
        return self.start is None or self.start <= now


class Difference(Report):
    """One budget or hold, by its domain, one team or one key of the policy, before and after."""

    action: Literal["removed", "changed", "added"]
    kind: Literal["budget", "hold", "policy", "team", "timed_cap"]
    name: str
    before: Any = None
    after: Any = None


class Receipt(Report):
    """A change is stored. Once `confirmed`, every later decision honours it.

    `holds` are those that the change made or lifted. An apply, new caps and a release list their
    `changes`, removals first, and count in `more_changes` those that did not fit. `changes` is
    null for other requests, and for a repeat that comes after the details were forgotten.
    """

    revision: int
    confirmed: bool
    holds: tuple[HoldStatus, ...] = ()
    warnings: tuple[str, ...] = ()
    changes: tuple[Difference, ...] | None = None
    more_changes: int = 0
    caused: tuple[str, ...] = ()
    """Those of the `warnings` that are about this very change."""


class Confirm(Report):
    """Facility asks the allocator to put a revision into its ledger."""

    revision: int
