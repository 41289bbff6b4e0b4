"""Compares an index that was updated in place with one that is built afresh."""

from collections.abc import Iterable, Mapping

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.meters import Meters
from wattshed_services.allocator.engine.model.nodes import Node


class IndexDrift(AssertionError):
    """An index no longer agrees with what it is derived from."""


def validate(index: ClusterIndex, nodes: Mapping[str, Node], meters: Meters, wall: float) -> None:
    index.sync(wall)
    kept = _contents(index)
    fresh = ClusterIndex(nodes, meters)
    fresh.note_facility(index.facility)
    for node in nodes.values():
        fresh.note_node(node)
    fresh.sync(wall)
    for part, expected in _contents(fresh).items():
        if kept[part] != expected:
            raise IndexDrift(f"{part} is {kept[part]}, and a fresh build has {expected}")


def _contents(index: ClusterIndex) -> dict[str, object]:
    """By name, as the numbering of domains, caps and builds depends on an index's history."""
    domains, power, arrays = index.domains, index.power, index.arrays

    def names(some: Iterable[Domain]) -> list[str]:
        return sorted(domain.name for domain in some)

    return {
        "nodes": [(node.name, node.index) for node in index.nodes],
        "pools": [(pool.node.name, pool.index) for pool in arrays.pools],
        "heard": index.heard.tolist(),
        "labels": index.labels.contents(),
        "locations": [[domains.all[i].name for i in column] for column in domains.table.T.tolist()],
        "racks": [domains.all[i].name for i in domains.racks.tolist()],
        "levels": {level: sorted(named) for level, named in domains.by_level.items()},
        "straddling": names(domains.straddling),
        "nesting": {
            name: (names(d.wholes), names(d.parts), names(d.partners), names(d.own_pdus))
            for name, d in domains.by_name.items()
        },
        "totals": {
            name: (power.planned(d), power.idle(d), power.most(d), power.excess.of(d))
            for name, d in domains.by_name.items()
        },
        "caps": {
            d.name: (power.headroom.item(c.index), power.asleep.item(c.index), power.account(c))
            for d, c in power.caps.items()
        },
        "hunger": {d.name: power.hunger.item(c.index) for d, c in power.caps.items()},
        "blind": names(power.blind),
        "circuits": power.circuits.contents({i: c.domain.name for i, c in power.by_index.items()}),
        "held": (names(index.holds.in_force), sorted(n.name for n in index.holds.draining)),
        "builds": [arrays.hardware.builds[build] for build in arrays.build.tolist()],
        "arrays": [a.tolist() for a in (arrays.node, arrays.amounts, arrays.free, arrays.wake)],
    }
