"""Domains as the hall shows them: nested, each with a power bar and flags."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from wattshed import DomainStatus
from wattshed.names import HIERARCHY, by_level_and_name, level_of

_GROUPS = ("site", "room", "row")
_ROOM_AT_THE_END = 1.04  # of a bar, so that its limit is never lost in its edge


class Flag(NamedTuple):
    """`tone` picks its colour and its sign."""

    text: str
    tone: Literal["bad", "held", "stale", "good", "plain"]


class Bar(NamedTuple):
    """Percentages of the bar's length."""

    planned: float
    excess: float
    limit: float | None


@dataclass(frozen=True)
class Place:
    """A domain, and the `parts` that are drawn inside it."""

    status: DomainStatus
    bar: Bar
    parts: tuple["Place", ...] = ()

    @property
    def is_group(self) -> bool:
        return level_of(self.status.domain) in _GROUPS

    def names(self) -> Iterator[str]:
        """Its own, and those of all that is inside it."""
        yield self.status.domain
        for part in self.parts:
            yield from part.names()


def places_of(domains: Sequence[DomainStatus], top: str | None = None) -> list[Place]:
    """The outermost places, or just `top`."""
    listed = {domain.domain: domain for domain in domains}
    within: dict[str | None, list[DomainStatus]] = defaultdict(list)
    largest: dict[str, float] = defaultdict(float)
    for domain in sorted(domains, key=lambda domain: by_level_and_name(domain.domain)):
        within[domain.parent if domain.parent in listed else None].append(domain)
        level = level_of(domain.domain)
        largest[level] = max(largest[level], domain.counted_watts, domain.cap_watts or 0)

    def place(domain: DomainStatus) -> Place:
        bar = _bar_of(domain, largest[level_of(domain.domain)])
        return Place(domain, bar, tuple(map(place, within[domain.domain])))

    if top is None:
        return [place(domain) for domain in within[None]]
    return [place(listed[top])] if top in listed else []


def _bar_of(domain: DomainStatus, uncapped_watts: float) -> Bar:
    """A bar is as long as its cap or its draw; with no cap, as its level's largest."""
    watts = max(domain.cap_watts or uncapped_watts, domain.counted_watts, 1) * _ROOM_AT_THE_END

    def part(some: float) -> float:
        return round(100 * some / watts, 1)

    limit = None if domain.limit_watts is None else part(domain.limit_watts)
    return Bar(part(domain.planned_watts), part(domain.excess_watts), limit)


def tiles_of(places: Sequence[Place]) -> Iterator[str]:
    """The names of what is paged: racks, and whatever else holds no rack. In drawing order."""
    for place in places:
        if place.is_group and place.parts:
            yield from tiles_of(place.parts)
        else:
            yield place.status.domain


def only(places: Sequence[Place], tiles: Collection[str]) -> Iterator[Place]:
    """These tiles, inside the groups that they belong to."""
    for place in places:
        if place.status.domain in tiles:
            yield place
        elif place.is_group and (parts := tuple(only(place.parts, tiles))):
            yield replace(place, parts=parts)


def flags_of(domain: DomainStatus) -> list[Flag]:
    now = datetime.now(UTC)
    flags = [Flag("over limit", "bad")] if domain.over else []
    if domain.drain and domain.drain.state == "blocked":
        flags.append(Flag("drain blocked", "bad"))
    elif domain.drain:
        flags.append(Flag(domain.drain.state, "held"))
    elif domain.held:
        flags.append(Flag("held", "held"))
    elif any(not (hold.feed_out and hold.has_begun(now)) for hold in domain.holds):
        flags.append(Flag("hold to come", "plain"))
    if any(hold.feed_out and hold.has_begun(now) for hold in domain.holds):
        flags.append(Flag("feed out", "stale"))
    if any(cap.has_begun(now) for cap in domain.timed_caps):
        flags.append(Flag("timed cap", "stale"))
    elif domain.timed_caps:
        flags.append(Flag("cap to come", "plain"))
    if domain.stale:
        flags.append(Flag("stale meter", "stale"))
    return flags


def needing_attention(domains: Sequence[DomainStatus]) -> list[DomainStatus]:
    """Worst first, and only where a trouble starts: a held row, but not each of its racks."""
    stale = _where_staleness_shows(domains)

    def rank(domain: DomainStatus) -> int | None:
        troubles = (
            domain.over,
            domain.drain is not None and domain.drain.state == "blocked",
            domain.domain in stale,
            bool(domain.holds or domain.timed_caps),
        )
        return troubles.index(True) if any(troubles) else None

    troubled = (domain for domain in domains if rank(domain) is not None)
    return sorted(troubled, key=lambda domain: (rank(domain), by_level_and_name(domain.domain)))


def _where_staleness_shows(domains: Sequence[DomainStatus]) -> set[str]:
    """One stale meter marks a node, its PDUs, and its rack, row and room. The rack will do."""
    stale = {domain.domain: domain.parent for domain in domains if domain.stale}
    nesting = {name for name in stale if level_of(name) in HIERARCHY}
    innermost = nesting - {stale[name] for name in nesting}
    return innermost | {name for name in stale.keys() - nesting if stale[name] not in stale}
