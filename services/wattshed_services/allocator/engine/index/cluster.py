"""All that is derived from the nodes, the meters and the facility, kept current for deciding.

A booking or a reading is counted at once. A changed node, label or budget is noted, and counted
by the next `sync`, which takes out and puts back only the nodes that it concerns.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from wattshed.messages import Facility
from wattshed_services.allocator.engine.index.calendar import Calendar
from wattshed_services.allocator.engine.index.domains import Domain, Domains
from wattshed_services.allocator.engine.index.holds import Holds
from wattshed_services.allocator.engine.index.labels import LabelIndex
from wattshed_services.allocator.engine.index.pools import PoolArrays
from wattshed_services.allocator.engine.index.power import Power
from wattshed_services.allocator.engine.model.arrays import Mask, regather
from wattshed_services.allocator.engine.model.meters import Meters
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import Policy
from wattshed_services.allocator.engine.model.records import Allocation
from wattshed_services.store.facility import FacilityState

T = TypeVar("T")


class ClusterIndex:
    """It only reads `nodes` and `meters`, but for numbering the nodes and their pools."""

    def __init__(self, nodes: Mapping[str, Node], meters: Meters) -> None:
        self.by_name = nodes
        self.nodes: list[Node] = []
        """In the order of their names."""
        self.heard: Mask = np.zeros(0, bool)
        self.domains = Domains()
        self.labels = LabelIndex()
        self.power = Power(self.domains, meters)
        self.arrays = PoolArrays(self.power.plans)
        self.facility = self._next_facility = FacilityState()
        self.policy = Policy.of(self.facility.settings)
        self.calendar = Calendar(self.facility, 0)
        self.holds = Holds(self.domains, self.calendar)
        self.layout = 0
        """Counts the syncs that changed a node or a budget."""
        self.changed_in: dict[Node, int] = {}
        """By node: the `layout` in which it last changed. The latest come last."""
        self.version = 0
        """Counts the changes of any kind."""
        self._outdated: dict[Node, None] = {}
        self._remembered: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, work_out: Callable[["ClusterIndex"], T]) -> T:
        """For what follows from holds, liveness, stale meters and the layout, but not bookings."""
        if key not in self._remembered:
            self._remembered[key] = work_out(self)
        known: T = self._remembered[key]
        return known

    def changed_since(self, layout: int) -> list[Node]:
        """The nodes that changed in a later layout, found without a look at the others."""
        later = takewhile(lambda node: self.changed_in[node] > layout, reversed(self.changed_in))
        return list(later)[::-1]

    def rebook(self, node: Node, added: Allocation | None = None) -> None:
        """After a change to a node's bookings. `added` makes it quicker, if that is all."""
        self.version += 1
        if node not in self._outdated:
            self.power.replan(node, added)
            self.arrays.update(node)

    def remeasure(self, name: str, staleness_changed: bool) -> None:
        """After a change to a domain's meters."""
        self.version += 1
        if domain := self.domains.by_name.get(name):
            self.power.remeasure([domain])
            if staleness_changed:
                self._remembered.clear()

    def note_liveness(self, node: Node) -> None:
        self.version += 1
        if node not in self._outdated:
            self.heard[node.index] = node.state == "ready"
            self._remembered.clear()

    def note_node(self, node: Node) -> None:
        """It has joined, changed its inventory, or been removed."""
        self._outdated[node] = None

    def note_facility(self, facility: FacilityState) -> None:
        self._next_facility = facility

    def sync(self, wall: float) -> None:
        """Count all that was noted, with the calendar as of the wall-clock time `wall`."""
        calendar = self.calendar
        if self._next_facility is not self.facility or not calendar.since <= wall < calendar.until:
            calendar = Calendar(self._next_facility, wall)
        elif not self._outdated:
            return
        self._catch_up(calendar)
        self.holds = Holds(self.domains, calendar)
        self._remembered.clear()
        self.version += 1

    def holds_at(self, wall: float) -> Holds:
        if self.calendar.since <= wall < self.calendar.until:
            return self.holds
        return Holds(self.domains, Calendar(self.facility, wall))

    def _catch_up(self, calendar: Calendar) -> None:
        before, self.facility = self.facility, self._next_facility
        timed, self.calendar = self.calendar.cap_watts, calendar
        settings, outdated = self.facility.settings, self._outdated
        policy, self.policy = self.policy, Policy.of(settings)
        budgets = self._changed_budgets(before.settings, settings, timed)
        has_caps = bool(settings.budgets or calendar.cap_watts)
        if policy.of_plans != self.policy.of_plans or has_caps != bool(self.power.caps):
            outdated.update(dict.fromkeys(self.nodes))
        for domain in budgets:
            if domain.level == "node" or self._changes_its_nodes(domain):
                outdated.update(domain.all_nodes)
        turned = (self.domains.by_name.get(name) for name in self.domains.dark ^ calendar.dark)
        for pdu in sorted(filter(None, turned), key=lambda pdu: pdu.name):
            outdated.update(pdu.all_nodes)
            budgets += [pdu] if pdu in self.power.caps else []
        self.domains.dark = calendar.dark
        outdated.update(dict.fromkeys(self.relabelled(before, self.facility)))
        self._outdated = {}
        if not outdated and not budgets and before.settings.on_stale == settings.on_stale:
            return
        self.layout += 1

        present = [node for node in outdated if self.by_name.get(node.name) is node]
        joined = [node for node in present if node not in self.domains.of]
        removed = {node for node in outdated if node in self.domains.of} - set(present)
        for node in outdated:
            if node in self.domains.of:
                self._remove(node)
        if joined or removed:
            self._reorder(joined, removed)
        for domain in budgets:
            self.power.set_budget(domain, calendar.cap_watts.get(domain.name), settings)
        for node in present:
            self._add(node)
        reordered = bool(joined or removed)
        self.arrays.restock(self.nodes, present, reordered, capped=bool(self.power.caps))

        changed, renested = self.domains.nest()
        self.power.settle([*changed, *budgets], renested, settings)
        for domain in {*changed, *budgets}:
            if not domain.all_nodes and domain not in self.power.caps:
                self.domains.forget(domain)

    def relabelled(self, before: FacilityState, after: FacilityState) -> Iterable[Node]:
        """The nodes whose operator labels differ between two revisions."""
        old, new = before.labels, after.labels
        if old == new:
            return ()
        names = [name for name, labels in new.items() if old.get(name) != labels]
        names += old.keys() - new.keys()
        return [self.by_name[name] for name in sorted(names) if name in self.by_name]

    def _changed_budgets(
        self, old: Facility, new: Facility, old_timed: Mapping[str, float]
    ) -> list[Domain]:
        timed = self.calendar.cap_watts
        if old is new and old_timed == timed:
            return []
        every = (old.margin, old.on_stale) != (new.margin, new.on_stale)
        return [
            self.domains.named(name)
            for name in {**old.budgets, **new.budgets, **old_timed, **timed}
            if every
            or old.budgets.get(name) != new.budgets.get(name)
            or old_timed.get(name) != timed.get(name)
        ]

    def _changes_its_nodes(self, domain: Domain) -> bool:
        """Whether a changed budget adds a cap or its control, or takes one away."""
        cap, budget = self.power.caps.get(domain), self.facility.settings.budgets.get(domain.name)
        stays = budget is not None or domain.name in self.calendar.cap_watts
        return cap is None or not stays or cap.control != (budget is not None and budget.control)

    def _remove(self, node: Node) -> None:
        location = self.domains.of[node]
        self.power.remove(node, location)
        self.labels.remove(node, location.labels)
        self.domains.remove(node)
        del self.changed_in[node]

    def _add(self, node: Node) -> None:
        location = self.domains.add(node, self.facility.labels.get(node.name, {}))
        self.labels.add(node, location.labels)
        self.power.add(node, location, self.policy)
        self.heard[node.index] = node.state == "ready"
        self.changed_in[node] = self.layout

    def _reorder(self, joined: list[Node], removed: set[Node]) -> None:
        for node in joined:
            node.index = -1
        staying = [node for node in self.nodes if node not in removed]
        self.nodes = sorted([*staying, *joined], key=lambda node: node.name)
        source = np.array([node.index for node in self.nodes], np.int64)
        for index, node in enumerate(self.nodes):
            node.index = index
        self.heard = regather(self.heard, source)
        self.domains.reorder(source)
        self.power.circuits.reorder(source)
        self.labels.reorder()
