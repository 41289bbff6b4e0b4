"""Where nodes are: the domains that their labels name, and how those nest."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from wattshed import limits
from wattshed.names import LEVELS, domains_of, level_of
from wattshed_services.allocator.engine.model.arrays import Ints, regather
from wattshed_services.allocator.engine.model.nodes import Node

Key = TypeVar("Key")

ROW_LEVELS = ("node", *["pdu"] * limits.FEEDS, "rack", "row", "room", "site")
"""The level of each row of `Domains.table`, innermost first."""
_FIRST_ROW = {level: ROW_LEVELS.index(level) for level in LEVELS}


@dataclass(slots=True, eq=False)
class Domain:
    """`parts` are the domains just within it; a PDU's parts are its nodes.

    `wholes` are the domains that it is a part of: one, but for a node's PDUs and faulty labels.
    The other mappings count this domain's nodes: by the next domain outwards that they name, and
    in a PDU by their other PDUs and by their rack.
    """

    name: str
    level: str
    index: int
    nodes: dict[Node, None] = field(default_factory=dict)
    parts: dict["Domain", None] = field(default_factory=dict)
    wholes: list["Domain"] = field(default_factory=list)
    enclosing: dict["Domain", int] = field(default_factory=dict)
    partners: dict["Domain", int] = field(default_factory=dict)
    racks: dict["Domain | None", int] = field(default_factory=dict)
    rack: "Domain | None" = None
    """Of a PDU that feeds one rack alone: that rack."""
    own_pdus: dict["Domain", None] = field(default_factory=dict)
    """Of a rack: the PDUs that feed it alone."""
    cut_off: dict[Node, None] = field(default_factory=dict)
    """Of a PDU that is out: the nodes that run on other feeds, and are not among `nodes`."""

    @property
    def all_nodes(self) -> dict[Node, None]:
        return self.nodes | self.cut_off if self.cut_off else self.nodes

    def only(self, nodes: Iterable[Node]) -> "Domain":
        """A stand-in that has just these nodes."""
        return Domain(self.name, self.level, self.index, dict.fromkeys(nodes))

    @property
    def size(self) -> tuple[int, int, str]:
        """Orders domains from the smallest to the largest."""
        return len(self.nodes), -LEVELS.index(self.level), self.name

    def around(self) -> list["Domain"]:
        """The rows, rooms and so on that it lies in, nearest first."""
        near = [whole for whole in self.wholes if whole.level != "pdu"]
        return list(dict.fromkeys([*near, *(far for whole in near for far in whole.around())]))


class Location(NamedTuple):
    """A node's labels in force, and its domains: outermost first, then its PDUs, then its own."""

    labels: Mapping[str, str]
    domains: list[Domain]
    pdus: list[Domain]
    dead_feeds: Sequence[Domain] = ()

    def divisor(self, domain: Domain) -> int:
        """A PDU carries 1/divisor of a node once another of the node's feeds has failed."""
        return max(1, len(self.pdus) - 1) if domain.level == "pdu" else 1

    def feeds(self, domain: Domain) -> int:
        """A domain's meter sees 1/feeds of the node."""
        return len(self.pdus) if domain.level == "pdu" else 1

    def row(self, domain: Domain) -> int:
        """Where `Domains.table` has this domain for the node."""
        return _FIRST_ROW[domain.level] + (self.pdus.index(domain) if domain.level == "pdu" else 0)


class Domains:
    """After `add` and `remove`, call `nest`. In arrays, the index 0 stands for no domain."""

    def __init__(self) -> None:
        self.all = [Domain("", "", 0)]
        self.by_name: dict[str, Domain] = {}
        self.by_level: dict[str, dict[str, Domain]] = {level: {} for level in LEVELS}
        self.of: dict[Node, Location] = {}
        self.table: Ints = np.zeros((len(ROW_LEVELS), 0), np.int64)
        """[row, node]: the index of the node's domain."""
        self.racks: Ints = np.zeros(0, np.int64)
        """By node: its rack. For spreading, a node with none is a rack of its own."""
        self.straddling: dict[Domain, None] = {}
        """Domains whose nodes disagree on what is around them."""
        self.dark: Set[str] = frozenset()
        """The PDUs that are out. After a change, `remove` and `add` their nodes."""
        self._most_feeds = 1
        self._changed: dict[Domain, None] = {}
        self._unused: list[int] = []

    def at(self, level: str) -> Ints:
        """[k, node]: the index of the node's k-th domain of a level. Only PDUs have a second."""
        first = _FIRST_ROW[level]
        return self.table[first : first + (self._most_feeds if level == "pdu" else 1)]

    def named(self, name: str) -> Domain:
        """The domain, which is made if there is none."""
        if name not in self.by_name:
            index = self._unused.pop() if self._unused else len(self.all)
            self.by_name[name] = domain = Domain(name, level_of(name), index)
            self.by_level[domain.level][name] = domain
            self.all[index : index + 1] = [domain]
        return self.by_name[name]

    def forget(self, domain: Domain) -> None:
        """It must have no nodes."""
        del self.by_name[domain.name], self.by_level[domain.level][domain.name]
        self._unused.append(domain.index)

    def add(self, node: Node, operator_labels: Mapping[str, str]) -> Location:
        labels = node.inventory.labels
        labels = {**labels, **operator_labels} if operator_labels else labels
        domains = [self.named(name) for name in domains_of(node.name, labels)]
        pdus = sorted((d for d in domains if d.level == "pdu"), key=lambda pdu: pdu.name)
        dead = [pdu for pdu in pdus if pdu.name in self.dark]
        if len(dead) == len(pdus):  # it stays with them, and their holds close it
            dead = []
        domains, pdus = ([d for d in some if d not in dead] for some in (domains, pdus))
        self.of[node] = location = Location(labels, domains, pdus, dead)
        self._count(node, location, 1)

        column = [0] * len(ROW_LEVELS)
        for domain in domains:
            column[location.row(domain)] = domain.index
        self.table[:, node.index] = column
        self.racks[node.index] = column[_FIRST_ROW["rack"]] or column[_FIRST_ROW["node"]]
        self._most_feeds = max(self._most_feeds, len(pdus))
        return location

    def remove(self, node: Node) -> None:
        self._count(node, self.of.pop(node), -1)

    def reorder(self, source: Ints) -> None:
        self.table, self.racks = regather(self.table, source, 1), regather(self.racks, source)

    def nest(self) -> tuple[list[Domain], bool]:
        """Settle `wholes` and `rack` again.

        Gives the domains that may have changed, and whether any but a node now lies elsewhere.
        """
        changed = self._changed | self.straddling
        self._changed, moved = {}, False
        for domain in sorted(changed, key=lambda domain: LEVELS.index(domain.level)):
            if self._place_pdu(domain, changed) if domain.level == "pdu" else self._place(domain):
                moved |= domain.level != "node"
            if len(domain.racks if domain.level == "pdu" else domain.enclosing) > 1:
                self.straddling[domain] = None
            else:
                self.straddling.pop(domain, None)
        return list(changed), moved

    def left_dark(self, pdu: Domain, dark: Set[str]) -> Domain:
        """The PDU, with only the nodes that have no feed while those of `dark` are out."""
        feeds = ((n, (*self.of[n].pdus, *self.of[n].dead_feeds)) for n in pdu.all_nodes)
        return pdu.only(node for node, its in feeds if all(feed.name in dark for feed in its))

    def largest_of(self, domains: Iterable[Domain]) -> Ints:
        """By node: the index of the largest of these domains that it is in."""
        largest = np.zeros(len(self.racks), np.int64)
        for domain in sorted(domains, key=lambda domain: domain.size):
            largest[[node.index for node in domain.nodes]] = domain.index
        return largest

    def _count(self, node: Node, location: Location, change: int) -> None:
        nested = [domain for domain in location.domains if domain.level != "pdu"]
        rack = next((domain for domain in nested if domain.level == "rack"), None)
        for domain in location.domains:
            self._changed[domain] = None
            if change > 0:
                domain.nodes[node] = None
            else:
                del domain.nodes[node]
        for feed in location.dead_feeds:
            self._changed[feed] = None
            if change > 0:
                feed.cut_off[node] = None
            else:
                del feed.cut_off[node]
        for whole, part in pairwise(nested):
            _tally(part.enclosing, whole, change)
        for pdu in location.pdus:
            _tally(pdu.racks, rack, change)
            for partner in location.pdus:
                if partner is not pdu:
                    _tally(pdu.partners, partner, change)

    def _place(self, domain: Domain) -> bool:
        wholes = list(domain.enclosing)
        if len(wholes) > 1:
            # Where only some of a rack's nodes name its row, the room must count the rack once.
            further = {far for whole in wholes for far in whole.around()}
            wholes = sorted((w for w in wholes if w not in further), key=lambda w: w.name)
        if domain.level == "node":
            wholes += [pdu for node in domain.nodes for pdu in self.of[node].pdus]
        if wholes == domain.wholes:
            return False
        for whole in domain.wholes:
            del whole.parts[domain]
        for whole in wholes:
            whole.parts[domain] = None
        domain.wholes = wholes
        return True

    @staticmethod
    def _place_pdu(pdu: Domain, changed: dict[Domain, None]) -> bool:
        rack = next(iter(pdu.racks)) if len(pdu.racks) == 1 else None
        if rack is pdu.rack:
            return False
        if pdu.rack:
            del pdu.rack.own_pdus[pdu]
        if rack:
            rack.own_pdus[pdu] = None
        changed.update(dict.fromkeys(filter(None, (rack, pdu.rack))))
        pdu.rack = rack
        return True


def _tally(counts: dict[Key, int], key: Key, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]
