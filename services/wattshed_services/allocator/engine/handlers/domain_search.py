"""Finds domains and meters by where they are, and by what is the matter with them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.names import HIERARCHY, by_level_and_name, level_of
from wattshed_services.allocator.engine.handlers.hall_views import parent_of
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.meters import Meter
from wattshed_services.allocator.engine.model.nodes import Node

FLOOR = "floor"
"""The term for racks, and whatever else holds no rack. They come with all that is drawn around."""

_GROUPS = ("site", "room", "row")

_order = lru_cache(maxsize=limits.NODES)(by_level_and_name)


def listed(index: ClusterIndex) -> set[str]:
    every, caps = index.domains.by_name.values(), index.power.caps
    return {*(d.name for d in every if d.level != "node" or d in caps), *index.holds.standing}


class Tree:
    """The listed domains, as a hall is drawn."""

    def __init__(self, index: ClusterIndex) -> None:
        self.parents: dict[str, str | None] = {}
        self._parts: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(listed(index), key=_order):
            domain = index.domains.by_name.get(name)
            parent = parent_of(index, domain) if domain else None
            self.parents[name] = parent.name if parent else None
            self._parts[self.parents[name]].append(name)
        self.tiles = list(self._tiles(None))

    def inside(self, name: str) -> Iterator[str]:
        for part in self._parts.get(name, ()):
            yield part
            yield from self.inside(part)

    def with_surroundings(self, tiles: Sequence[str]) -> list[str]:
        names: dict[str, None] = {}
        for tile in tiles:
            names.update(dict.fromkeys((*self._around(tile), tile, *self.inside(tile))))
        return list(names)

    def _around(self, name: str) -> list[str]:
        parent = self.parents[name]
        return [*self._around(parent), parent] if parent else []

    def _tiles(self, whole: str | None) -> Iterator[str]:
        for name in self._parts.get(whole, ()):
            if level_of(name) in _GROUPS and name in self._parts:
                yield from self._tiles(name)
            else:
                yield name


def tree_of(index: ClusterIndex) -> Tree:
    return index.remember(Tree, Tree)


def find(leader: LeaderState, tree: Tree, terms: Sequence[str]) -> list[str]:
    """In the first term's order."""
    first, *others = [_named_by(leader, tree, term) for term in terms] or [tree.parents]
    kept = set(first).intersection(*others)
    return [name for name in first if name in kept]


def find_meters(leader: LeaderState, terms: Sequence[str]) -> list[Meter]:
    """Stale ones first, and then the outermost."""
    index, meters = leader.index, leader.state.meters
    names = set(meters.domains)
    for term in terms:
        key, _, name = term.partition("=")
        if key != "within":
            raise InvalidRequest(f"terms: cannot read {term[:60]!r}; write within=DOMAIN")
        domain = index.domains.by_name.get(name)
        nodes = (f"node:{node.name}" for node in domain.all_nodes) if domain else ()
        names &= {name, *tree_of(index).inside(name), *nodes}
    ordered = sorted(filter(names.__contains__, meters.domains), key=_order)
    return sorted((m for name in ordered for m in meters.of(name).values()), key=_is_fresh)


def _is_fresh(meter: Meter) -> bool:
    return not meter.stale


def _named_by(leader: LeaderState, tree: Tree, term: str) -> Collection[str]:
    index = leader.index
    match term.partition("="):
        case "floor", "", _:
            return tree.tiles
        case "troubled", "", _:
            return _troubled(leader, tree)
        case "scheduled", "", _:
            starts = sorted(index.calendar.windows, key=lambda window: window.start)
            return dict.fromkeys(window.hold.domain for window in starts)
        case "domain", "=", name:
            return [name] if name in tree.parents or name in index.domains.by_name else []
        case "inside", "=", name:
            return list(tree.inside(name))
        case "touching", "=", name:
            domain = index.domains.by_name.get(name)
            return dict.fromkeys([name] if name in tree.parents else []) | _around(
                index, tree, domain.all_nodes if domain else ()
            )
        case "workload", "=", name:
            workload = leader.state.workloads.get(name)
            replicas = workload.replicas.values() if workload else ()
            nodes = {index.by_name[one.node] for r in replicas for one in r.allocations}
            return _around(index, tree, nodes)
    raise InvalidRequest(
        f"terms: cannot read {term[:60]!r}; write floor, troubled, scheduled, domain=DOMAIN, "
        "inside=DOMAIN, touching=DOMAIN or workload=NAME"
    )


def _around(index: ClusterIndex, tree: Tree, nodes: Iterable[Node]) -> dict[str, None]:
    """The listed domains that have one of these nodes, the feeds that are out included."""
    domains, mine = index.domains, set(nodes)
    numbers = np.unique(domains.table[:, [node.index for node in mine]]).tolist()
    dark = filter(None, map(domains.by_name.get, domains.dark))
    names = {domains.all[number].name for number in numbers}
    names.update(pdu.name for pdu in dark if not mine.isdisjoint(pdu.cut_off))
    return dict.fromkeys(sorted(names & tree.parents.keys(), key=_order))


def _troubled(leader: LeaderState, tree: Tree) -> dict[str, None]:
    """Worst first, and only where a trouble starts: a held row, but not each of its racks."""
    index, power, blocked = leader.index, leader.index.power, leader.blocked
    over = (power.by_index[cap].domain.name for cap in (power.headroom < 0).nonzero()[0].tolist())
    stuck = (
        domain.name
        for domain, part in index.holds.drains.items()
        if blocked and any(name in blocked for node in part.nodes for name, _, _ in node.bookings)
    )
    kinds = (
        over,
        stuck,
        (domain.name for domain in power.blind),
        _where_staleness_shows(index, tree),
        (domain.name for domain in index.holds.in_force),
        (window.hold.domain for window in index.calendar.windows),
    )
    return dict.fromkeys(name for names in kinds for name in sorted(names, key=_order))


def _where_staleness_shows(index: ClusterIndex, tree: Tree) -> set[str]:
    """One stale meter marks a node, its PDUs, and its rack, row and room. The rack will do."""
    domains = filter(None, map(index.domains.by_name.get, tree.parents))
    stale = {d.name: tree.parents[d.name] for d in domains if index.power.excess.of(d).stale}
    nesting = {name for name in stale if level_of(name) in HIERARCHY}
    innermost = nesting - {stale[name] for name in nesting}
    return innermost | {name for name in stale.keys() - nesting if stale[name] not in stale}
