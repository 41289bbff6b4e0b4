"""All that is derived from the nodes and the facility's settings, kept current for deciding.

A new node, label or budget is rare, and simply makes the next decision build a new hall.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wattshed.names import pdus
from wattshed_services.allocator.engine import reasons
from wattshed_services.allocator.engine.arrays import Ints
from wattshed_services.allocator.engine.demand import Shape
from wattshed_services.allocator.engine.fleet import Node
from wattshed_services.allocator.engine.hall.domains import Domain, Domains
from wattshed_services.allocator.engine.hall.filters import Table
from wattshed_services.allocator.engine.hall.grid import Grid
from wattshed_services.allocator.engine.hall.holds import Holds
from wattshed_services.allocator.engine.packing import Packing
from wattshed_services.allocator.engine.packing.thrift import Thrift
from wattshed_services.allocator.engine.power.meters import Meters
from wattshed_services.allocator.engine.power.policy import Policy
from wattshed_services.allocator.engine.power.totals import Power
from wattshed_services.store.facility import FacilityState

_TABLE_ROWS = 8_000_000
"""Pools times shapes kept, at about 17 bytes each."""
_MOST_TABLES = 4_096


class Gate(NamedTuple):
    """By node, whatever is asked: its verdict, and the held or blind domain that closes it."""

    verdict: Ints
    domain: Ints


class Hall:
    def __init__(
        self,
        nodes: Iterable[Node],
        facility: FacilityState,
        meters: Meters,
        packing: Packing,
        wall: float,
    ) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.name)
        for index, node in enumerate(self.nodes):
            node.index = index
        self.packing = packing
        self.policy = Policy.of(facility.settings)
        self.domains = Domains(self.nodes, facility.labels, facility.settings.budgets)
        self.power = Power(self.domains, facility.settings, meters)
        self.grid = Grid(self.nodes, self.power.plans, capped=bool(self.power.caps))
        self.thrift = Thrift(self.power, packing.weights.watts)
        self.holds = Holds(self.domains, facility.holds.values(), wall)
        self._tables: OrderedDict[Shape, Table] = OrderedDict()
        self._gate: Gate | None = None

    def rebook(self, node: Node) -> None:
        self.power.replan(node)
        self.grid.update(node)
        self.thrift.recount(node)

    def regate(self) -> None:
        """Call when a node's liveness, a hold or a meter's staleness has changed."""
        self._gate = None

    def table(self, shape: Shape) -> Table:
        table = self._tables.get(shape)
        if table is None:
            if len(self._tables) > min(_MOST_TABLES, _TABLE_ROWS // (len(self.grid.pools) + 1)):
                self._tables.popitem(last=False)
            table = Table(shape, self.grid, self.policy, capped=bool(self.power.caps))
            self._tables[shape] = table
        self._tables.move_to_end(shape)
        self.packing.refit(self.grid)
        table.refresh(self.packing)
        return table

    @property
    def gate(self) -> Gate:
        if self._gate is None:
            self._gate = self.gate_with(())
        return self._gate

    def gate_with(self, also_held: Iterable[Domain]) -> Gate:
        gate = Gate(np.full(len(self.nodes), reasons.FITS, np.int8), np.zeros(len(self.nodes), int))
        for reason, domains in (
            (reasons.STALE_READING, self.power.blind()),
            (reasons.HELD, [*self.holds.in_force, *also_held]),
        ):
            # The largest domain comes last, and so is the one that is named.
            for domain in sorted(domains, key=lambda domain: domain.size):
                members = [node.index for node in domain.nodes]
                gate.verdict[members], gate.domain[members] = reason, domain.index
        gate.verdict[[n.index for n in self.nodes if n.state != "ready"]] = reasons.NODE_LOST
        return gate

    def selecting(self, selector: Mapping[str, str]) -> Ints:
        """By node: a verdict on its labels. `node` is the node's name, and an empty value none."""
        verdict = np.full(len(self.nodes), reasons.FITS, np.int8)
        for key, value in selector.items():
            for wanted in pdus(value) if key == "pdu" and value else [value]:
                has = np.zeros(len(self.nodes), bool)
                has[self._labelled.get((key, wanted or None), [])] = True
                verdict[~has if wanted else has] = reasons.SELECTOR
        return verdict

    @cached_property
    def _labelled(self) -> dict[tuple[str, str | None], Ints]:
        """The nodes with each label's value, and under None those with any."""
        found: dict[tuple[str, str | None], list[int]] = {}
        for node, labels in zip(self.nodes, self.domains.labels, strict=True):
            for key, value in ({"node": node.name} | labels).items():
                for one in (None, *(pdus(value) if key == "pdu" else [value])) if value else ():
                    found.setdefault((key, one), []).append(node.index)
        return {label: np.array(nodes) for label, nodes in found.items()}
