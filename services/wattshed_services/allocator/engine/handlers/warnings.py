"""Warnings of what silently defeats a cap or a hold, or is amiss on a node."""

import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from wattshed.names import LOCATION, domains_of
from wattshed_services.allocator.engine.handlers import teams
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.nodes import Node

_OF_A_KIND = 10
_NAMED = 4
_CAPPED_FOR_EACH_UNCAPPED = 3
"""Where a level has so many budgets for each domain without one, those look like slips."""
_CHARACTERS = string.ascii_letters + string.digits + "-_."
_LONGEST_COMPARED = 40


def of_facility(leader: LeaderState) -> tuple[str, ...]:
    kinds = (
        _of_store(leader),
        _unmatched(leader),
        _unlocated(leader),
        iter(leader.index.remember(_uncapped, _uncapped)),
        _straddling(leader),
        _silent(leader),
        _of_control(leader),
        teams.warnings(leader),
    )
    return tuple(warning for kind in kinds for warning in first_few(kind))


def of_strays(leader: LeaderState) -> tuple[str, ...]:
    nodes = leader.state.nodes.values()
    return tuple(first_few(f"{node.name} is {w}" for node in nodes for w in _strays(node)))


def _strays(node: Node) -> Iterator[str]:
    booked, cards = node.booked_shares(), node.inventory.cards
    if strays := [c.name or c.id for c in cards if c.busy and not c.used and not booked[c.id]]:
        yield f"busy with no placement: {_some(strays)}; adopt what runs there"


def of_node(leader: LeaderState, node: Node) -> Iterator[str]:
    cards = node.inventory.cards
    yield from _strays(node)
    if unhealthy := [card.name or card.id for card in cards if not (card.healthy or card.fault)]:
        yield f"unhealthy or gone: {_some(unhealthy)}"
    for fault in dict.fromkeys(card.fault for card in cards if card.fault and not card.healthy):
        yield f"unhealthy: {_some([c.name or c.id for c in cards if c.fault == fault])}: {fault}"
    if node.limits and node.limits.is_ignoring:
        yield "it does not confirm power limits, so its cards count at the most that they may have"
    if node.rival and leader.now - node.rival[1] <= leader.state.policy.lost_seconds:
        yield f"{node.rival[0]} also claims this name, and is ignored; rename one of the two"


def matches_no_node(leader: LeaderState, what: str, name: str, suggest: bool = True) -> str:
    by_name = leader.index.domains.by_name
    near = [
        d.name
        for d in filter(None, map(by_name.get, _respelled(name) if suggest else ()))
        if d.nodes
    ]
    fix = f"did you mean {near[0]}?" if near else "check the name, or label its nodes"
    return f"the {what} on {name} matches no node; {fix}"


@lru_cache(maxsize=64)
def _respelled(domain: str) -> tuple[str, ...]:
    """What a slip of case, or of one character, may have come from, the likeliest first.

    Looking these up costs the same in any hall, and comparing every name would not.
    """
    level, _, written = domain.partition(":")
    cases = dict.fromkeys((written, written.lower(), written.upper(), written.title()))
    plain = (case for case in cases if len(case) <= _LONGEST_COMPARED)
    cuts = [(case[:i], case[i:]) for case in plain for i in range(len(case) + 1)]
    names = [
        *cases,
        *(head + tail[1:] for head, tail in cuts),
        *(head + tail[1:2] + tail[:1] + tail[2:] for head, tail in cuts),
        *(head + c + tail[n:] for n in (0, 1) for head, tail in cuts for c in _CHARACTERS),
    ]
    return tuple(dict.fromkeys(f"{level}:{name}" for name in names))


def _of_store(leader: LeaderState) -> Iterator[str]:
    if leader.state.epoch.paused:
        yield "the cell is paused after a restore, and nothing moves until `wattshed resume`"
    if leader.surroundings.store_shortage:
        yield f"nothing new is placed, since {leader.surroundings.store_shortage}"
    elif leader.surroundings.store_warning:
        yield leader.surroundings.store_warning


def _unmatched(leader: LeaderState) -> Iterator[str]:
    index = leader.index
    by_name = index.domains.by_name
    for what, names in (
        ("budget", leader.state.facility.settings.budgets),
        ("hold", index.holds.standing),
        ("timed cap", index.calendar.cap_watts),
        ("meter", leader.state.meters.domains),
    ):
        for name in names:
            if not ((domain := by_name.get(name)) and domain.all_nodes):
                yield matches_no_node(leader, what, name)


def _unlocated(leader: LeaderState) -> Iterator[str]:
    index = leader.index
    for level in _capped_levels(index):
        unlabelled = (index.domains.at(level)[0] == 0).nonzero()[0]
        if len(unlabelled):
            names = [index.nodes[number].name for number in unlabelled[:_NAMED].tolist()]
            yield (
                f"no {level} cap covers {_some(names, len(unlabelled))}, for want of a {level} "
                f"label; set one with `wattshed label NODE {level}=NAME`"
            )


def _capped_levels(index: ClusterIndex) -> list[str]:
    capped, by_level = index.power.caps.keys(), index.domains.by_level
    return [level for level in LOCATION if not capped.isdisjoint(by_level[level].values())]


def _uncapped(index: ClusterIndex) -> list[str]:
    """Domains with no budget that may be a capped one, mistyped."""
    budgets = index.facility.settings.budgets
    bare: list[Domain] = []
    mostly_capped = set()
    for level in _capped_levels(index):
        named = index.domains.by_level[level]
        if without := [d for name, d in named.items() if name not in budgets and d.nodes]:
            bare += without
            capped = sum(1 for domain in named.values() if domain.nodes) - len(without)
            if capped >= _CAPPED_FOR_EACH_UNCAPPED * len(without):
                mostly_capped.add(level)

    def left_by(node: Node, level: str) -> Iterator[str]:
        """The capped domains that its agent names, and an operator's label has taken it out of."""
        if level in index.facility.labels.get(node.name, ()):
            within = {domain.name for domain in index.domains.of[node].domains}
            for name in domains_of(node.name, node.inventory.labels):
                if name.startswith(f"{level}:") and name in budgets and name not in within:
                    yield name

    def warnings() -> Iterator[str]:
        for domain in sorted(bare, key=lambda domain: domain.name):
            level = domain.level
            if left := next((name for n in domain.nodes for name in left_by(n, level)), None):
                unlike = f"its agent says {left}"
            elif level in mostly_capped:
                unlike = f"most {level}s have one"
            else:
                continue
            yield (
                f"{domain.name} has no cap over {_some(sorted(n.name for n in domain.nodes))}, "
                f"though {unlike}; check the label, or give it a budget"
            )

    return list(islice(warnings(), _OF_A_KIND + 1))


def _straddling(leader: LeaderState) -> Iterator[str]:
    domains = leader.index.domains

    def holding(domain: Domain, level: str) -> list[str]:
        around = {d.name for n in domain.nodes for d in domains.of[n].domains if d.level == level}
        return sorted(around)

    outer = {
        "room": ["site"],
        "row": ["room", "site"],
        "rack": ["row", "room", "site"],
        "pdu": ["rack"],
    }
    for domain in sorted(domains.straddling, key=lambda domain: domain.name):
        for level in outer.get(domain.level, ()):
            if len(names := holding(domain, level)) > 1:
                yield (
                    f"{domain.name} is in several {level}s ({_some(names)}); "
                    "a name is unique across the cluster, so check the labels"
                )
                break


def _of_control(leader: LeaderState) -> Iterator[str]:
    power = leader.index.power
    if ignoring := sorted(node.name for node in leader.control.ignoring):
        yield (
            f"power limits are not confirmed by {_some(ignoring)}, whose cards count at the "
            "highest limit that they may have; check discovery there"
        )
    for domain, cap in power.caps.items():
        if cap.control and domain.nodes and not any(node.limit_ranges for node in domain.nodes):
            yield (
                f"{domain.name} has control, and none of its hosts offers power limits; "
                "set `set-limits = true` under [power] in their files"
            )


def _silent(leader: LeaderState) -> Iterator[str]:
    if leader.suspected:
        yield (
            "most nodes fell silent at once, so the bus is suspected and none of those is "
            "replaced; if they are really gone, remove them with `wattshed nodes remove --force`"
        )


def first_few(warnings: Iterator[str]) -> list[str]:
    few = list(islice(warnings, _OF_A_KIND + 1))
    return few if len(few) <= _OF_A_KIND else [*few[:_OF_A_KIND], "and more of that kind"]


def _some(names: Sequence[str], count: int = 0) -> str:
    more = (count or len(names)) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")
