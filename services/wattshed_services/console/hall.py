"""Domains as the hall shows them: nested, each with a power bar and flags."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from wattshed import DomainStatus
from wattshed.messages import Drain, HoldStatus
from wattshed.messages.status import Closure
from wattshed.names import by_level_and_name, level_of
from wattshed.units import format_watts

Tone = Literal["bad", "held", "stale", "good", "plain"]

_GROUPS = ("site", "room", "row")
_ROOM_AT_THE_END = 1.04  # of a bar, so that its limit is never lost in its edge
_CAUSES = {
    "held": "{} is held",
    "power_cap": "{} is over its limit",
    "stale_reading": "{} has a stale meter",
    "node_lost": "no heartbeat",
}


class Flag(NamedTuple):
    """`tone` picks its colour and its sign."""

    text: str
    tone: Tone


class Bar(NamedTuple):
    """Percentages of the bar's length."""

    planned: float
    excess: float
    limit: float | None
    steered: float = 0


@dataclass(frozen=True)
class Place:
    """A domain, and the `parts` that are drawn inside it."""

    status: DomainStatus
    bar: Bar
    parts: tuple["Place", ...] = ()

    @property
    def is_group(self) -> bool:
        return level_of(self.status.domain) in _GROUPS


def places_of(domains: Sequence[DomainStatus], top: str | None = None) -> list[Place]:
    """The outermost places, or just `top`."""
    listed = {domain.domain: domain for domain in domains}
    within: dict[str | None, list[DomainStatus]] = defaultdict(list)
    largest: dict[str, float] = defaultdict(float)
    for domain in sorted(domains, key=lambda domain: by_level_and_name(domain.domain)):
        within[domain.parent if domain.parent in listed else None].append(domain)
        level, allowed = level_of(domain.domain), domain.counted_watts + domain.steered_watts
        largest[level] = max(largest[level], allowed, domain.cap_watts or 0)

    def place(domain: DomainStatus) -> Place:
        bar = _bar_of(domain, largest[level_of(domain.domain)])
        return Place(domain, bar, tuple(map(place, within[domain.domain])))

    if top is None:
        return [place(domain) for domain in within[None]]
    return [place(listed[top])] if top in listed else []


def _bar_of(domain: DomainStatus, uncapped_watts: float) -> Bar:
    """A bar is as long as its cap or its draw; with no cap, as its level's largest."""
    allowed = domain.counted_watts + domain.steered_watts
    watts = max(domain.cap_watts or uncapped_watts, allowed, 1) * _ROOM_AT_THE_END

    def part(some: float) -> float:
        return round(100 * some / watts, 1)

    limit = None if domain.limit_watts is None else part(domain.limit_watts)
    planned, excess = part(domain.planned_watts), part(domain.excess_watts)
    return Bar(planned, excess, limit, part(domain.steered_watts))


def bar_of(domain: DomainStatus) -> Bar:
    return _bar_of(domain, 0)


def flags_of(domain: DomainStatus) -> list[Flag]:
    begun = [hold for hold in domain.holds if is_in_force(hold)]
    only_out = bool(begun) and all(hold.feed_out for hold in begun)
    flags = [Flag("over limit", "bad")] if domain.over else []
    if domain.drain:
        flags.append(drain_flag(domain.drain))
    elif domain.held and not only_out:
        flags.append(Flag("held", "held"))
    elif is_shut(domain) and not (domain.over or only_out):
        flags.append(Flag("closed", "held"))
    if any(hold.feed_out for hold in begun):
        flags.append(Flag("feed out", "stale"))
    if any(map(is_in_force, domain.timed_caps)):
        flags.append(Flag("timed cap", "stale"))
    if domain.stale:
        flags.append(Flag("stale meter", "stale"))
    if len(begun) < len(domain.holds):
        flags.append(Flag("hold to come", "plain"))
    if not all(map(is_in_force, domain.timed_caps)):
        flags.append(Flag("cap to come", "plain"))
    return flags


def drain_flag(drain: Drain) -> Flag:
    return Flag("drain blocked", "bad") if drain.state == "blocked" else Flag(drain.state, "held")


def is_shut(domain: DomainStatus) -> bool:
    """Whether it takes nothing, however many watts it has to spare."""
    return domain.closed_nodes == domain.nodes and bool(domain.nodes or domain.held)


def cause_of(closure: Closure) -> str:
    return _CAUSES.get(closure.reason, "{} takes nothing").format(closure.domain)


def is_in_force(hold: HoldStatus) -> bool:
    """A drain closes its nodes from its lead on."""
    return hold.has_begun(datetime.now(UTC) + timedelta(seconds=hold.lead_seconds))


def entries_of(domain: DomainStatus) -> list[HoldStatus]:
    """Its holds and timed caps: those in force, holds first, and then those to come."""
    every = sorted((*domain.holds, *domain.timed_caps), key=lambda one: one.start or one.created)
    return sorted(every, key=lambda one: one.is_cap if is_in_force(one) else 2)


def kind_of(hold: HoldStatus) -> Flag:
    if hold.percent is not None:
        return Flag(f"cap at {hold.percent:g}%", "stale")
    if hold.watts is not None:
        return Flag(f"cap at {format_watts(hold.watts)}", "stale")
    if hold.feed_out:
        return Flag("feed out, drain" if hold.drain else "feed out", "bad")
    return Flag("drain" if hold.drain else "hold", "held")
