"""Warnings of what silently defeats a cap or a hold, or is amiss on a node."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import islice

from wattshed.names import LOCATION, level_of
from wattshed_services.allocator.engine.fleet import Node
from wattshed_services.allocator.engine.hall.domains import Domain
from wattshed_services.allocator.engine.handlers.desk import Desk

_OF_A_KIND = 10
_NAMES_COMPARED = 2_000


def of_facility(desk: Desk) -> tuple[str, ...]:
    kinds = (_of_store(desk), _unmatched(desk), _unlocated(desk), _straddling(desk), _silent(desk))
    return tuple(warning for kind in kinds for warning in _first_few(kind))


def of_strays(desk: Desk) -> tuple[str, ...]:
    nodes = desk.state.nodes.values()
    return tuple(_first_few(f"{node.name} is {w}" for node in nodes for w in _strays(node)))


def _strays(node: Node) -> Iterator[str]:
    booked, cards = node.booked_shares(), node.inventory.cards
    if strays := [c.name or c.id for c in cards if c.busy and not c.used and not booked[c.id]]:
        yield f"busy with no placement: {_some(strays)}; adopt what runs there"


def of_node(desk: Desk, node: Node) -> Iterator[str]:
    cards = node.inventory.cards
    yield from _strays(node)
    if unhealthy := [card.name or card.id for card in cards if not (card.healthy or card.fault)]:
        yield f"unhealthy or gone: {_some(unhealthy)}"
    for fault in dict.fromkeys(card.fault for card in cards if card.fault and not card.healthy):
        yield f"unhealthy: {_some([c.name or c.id for c in cards if c.fault == fault])}: {fault}"
    if node.rival and desk.now - node.rival[1] <= desk.state.policy.lost_seconds:
        yield f"{node.rival[0]} also claims this name, and is ignored; rename one of the two"


def matches_no_node(desk: Desk, what: str, name: str) -> str:
    level = level_of(name)
    known = (d.name for d in desk.hall.domains.all if d.level == level and d.nodes)
    alike = {other.lower(): other for other in islice(known, _NAMES_COMPARED)}
    near = difflib.get_close_matches(name.lower(), alike, n=1, cutoff=0.8)
    fix = f"did you mean {alike[near[0]]}?" if near else "check the name, or label its nodes"
    return f"the {what} on {name} matches no node; {fix}"


def _of_store(desk: Desk) -> Iterator[str]:
    if desk.state.epoch.paused:
        yield "the cell is paused after a restore, and nothing moves until `wattshed resume`"
    if desk.store_shortage:
        yield f"nothing new is placed, since {desk.store_shortage}"
    elif desk.store_warning:
        yield desk.store_warning


def _unmatched(desk: Desk) -> Iterator[str]:
    hall = desk.hall
    for what, names in (
        ("budget", desk.state.facility.settings.budgets),
        ("hold", hall.holds.standing),
        ("meter", dict.fromkeys(meter.domain for meter in desk.state.meters)),
    ):
        for name in names:
            if name not in hall.domains.by_name or not hall.domains.by_name[name].nodes:
                yield matches_no_node(desk, what, name)


def _unlocated(desk: Desk) -> Iterator[str]:
    hall = desk.hall
    capped = {domain.level for domain in hall.power.caps}
    for level in (level for level in LOCATION if level in capped):
        unlabelled = (hall.domains.at(level)[0] == 0).nonzero()[0]
        if names := [hall.nodes[index].name for index in unlabelled]:
            yield (
                f"no {level} cap covers {_some(names)}, for want of a {level} label; "
                f"set one with `wattshed label NODE {level}=NAME`"
            )


def _straddling(desk: Desk) -> Iterator[str]:
    domains = desk.hall.domains

    def holding(domain: Domain, level: str) -> list[str]:
        around = {d.name for n in domain.nodes for d in domains.of[n.index] if d.level == level}
        return sorted(around)

    outer = {
        "room": ["site"],
        "row": ["room", "site"],
        "rack": ["row", "room", "site"],
        "pdu": ["rack"],
    }
    for domain in domains.all:
        for level in outer.get(domain.level, ()):
            if len(names := holding(domain, level)) > 1:
                yield (
                    f"{domain.name} is in several {level}s ({_some(names)}); "
                    "a name is unique across the cluster, so check the labels"
                )
                break


def _silent(desk: Desk) -> Iterator[str]:
    if desk.bus_suspected:
        yield (
            "most nodes fell silent at once, so the bus is suspected and nothing is replaced; "
            "if they are really gone, remove them with `wattshed nodes remove --force`"
        )


def _first_few(warnings: Iterator[str]) -> list[str]:
    few = list(islice(warnings, _OF_A_KIND + 1))
    return few if len(few) <= _OF_A_KIND else [*few[:_OF_A_KIND], "and more of that kind"]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
