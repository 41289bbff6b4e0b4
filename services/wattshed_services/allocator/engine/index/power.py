"""Running totals of every domain's draw, and the headroom under each cap, in power units."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattshed.messages import Facility
from wattshed.messages.facility import OnStale
from wattshed.units import parse_watts
from wattshed_services.allocator.engine.index.circuits import Circuits
from wattshed_services.allocator.engine.index.domains import Domain, Domains, Location
from wattshed_services.allocator.engine.index.excess import Excess
from wattshed_services.allocator.engine.index.plans import Bracket, NodePlan
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.meters import Meter, Meters
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import Policy, parse_units, to_units, to_watts
from wattshed_services.allocator.engine.model.records import Allocation

UNCAPPED = 1 << 59


def limit_units(cap_watts: float, settings: Facility) -> int:
    return to_units(cap_watts * (1 - settings.margin)) if cap_watts < math.inf else UNCAPPED // 2


@dataclass(slots=True, eq=False)
class Cap:
    """`index` is its place in `Power.headroom`. `cap_watts` is the lowest that is being met.

    A timed cap that is yet to come on a domain with no budget has an infinite one.
    """

    index: int
    domain: Domain
    cap_watts: float = 0
    limit_units: int = 0
    other_units: int = 0
    on_stale: OnStale = "ignore"
    budget_watts: float | None = None
    control: bool = False
    is_timed: bool = False


@dataclass(slots=True, eq=False)
class Totals:
    """Of a domain's nodes: their plans, their bases as its meter sees them, and their most."""

    planned: int = 0
    bases: int = 0
    most: int = 0


class Account(NamedTuple):
    """A cap's watts: the cap, its limit, planned and excess. `meter` shows most of that excess."""

    watts: tuple[float, float, float, float]
    meter: Meter | None


class Power:
    """`headroom` and `asleep` are by cap, and the index 0 stands for no cap.

    `asleep` is what the cards under a cap would add if all were woken, plus one unit so that it
    can be divided by. `hunger` is what its busy cards lack of their full limits at their floors.
    After `add`, `remove` and `set_budget`, call `settle`.
    """

    def __init__(self, domains: Domains, meters: Meters) -> None:
        self._domains = domains
        self._on_stale: OnStale = "ignore"
        self.caps: dict[Domain, Cap] = {}
        self.by_index: dict[int, Cap] = {}
        self.headroom: Ints = np.full(1, UNCAPPED, np.int64)
        self.asleep: Ints = np.ones(1, np.int64)
        self.hunger: Ints = np.zeros(1, np.int64)
        self.circuits = Circuits()
        self.excess = Excess(domains, meters, self.idle, self.other)
        self.plans: dict[Node, NodePlan] = {}
        self.caps_over: dict[Node, list[tuple[int, int]]] = {}
        """By node: the index of each cap above it, and the divisor of the node's draw there."""
        self.blind: set[Domain] = set()
        """The capped domains that take nothing now, as a meter of theirs is stale."""
        self._totals: dict[Domain, Totals] = {}
        self._totals_over: dict[Node, list[tuple[Totals, int]]] = {}
        self._other: Counter[Domain] = Counter()
        self._with_other: set[Cap] = set()
        self._other_changed = False
        self._unused: list[int] = []
        self._accounts: dict[int, Account] = {}

    def other(self, domain: Domain) -> int:
        """Its other load, with that of the domains within it. A node's own is in its base."""
        return self._other.get(domain, 0)

    def planned(self, domain: Domain) -> int:
        return self._totals.get(domain, _NO_NODES).planned + self.other(domain)

    def idle(self, domain: Domain) -> int:
        """The other load and the bases that a domain's meter sees."""
        return self._totals.get(domain, _NO_NODES).bases + self.other(domain)

    def most(self, domain: Domain) -> int:
        """What it would draw with every card and core busy."""
        return self._totals.get(domain, _NO_NODES).most + self.other(domain)

    def keeps_stale(self, domain: Domain) -> bool:
        cap = self.caps.get(domain)
        return (cap.on_stale if cap else self._on_stale) != "ignore"

    def above_plan(self, domain: Domain) -> int:
        return self.excess.of(domain)[self.keeps_stale(domain)]

    def account(self, cap: Cap) -> Account:
        """Kept until it changes, since a full domain is named in decision after decision."""
        if cap.index not in self._accounts:
            domain, excess = cap.domain, self.above_plan(cap.domain)
            meter = self.excess.witness(domain, self.keeps_stale(domain)) if excess else None
            limit, planned = to_watts(cap.limit_units), to_watts(self.planned(domain))
            watts = cap.cap_watts, limit, planned, to_watts(excess)
            self._accounts[cap.index] = Account(watts, meter)
        return self._accounts[cap.index]

    def bracket(
        self, domain: Domain, taken: float, settling_from: float, cards_only: bool
    ) -> Bracket:
        """The shards' plan under a domain's meter. A PDU's sees only its own side of each node."""
        settled = present = 0
        for node in domain.nodes:
            feeds = self._domains.of[node].feeds(domain)
            plan = self.plans[node].bracket(taken, settling_from, cards_only)
            settled += plan.settled // feeds
            present += plan.present // feeds
        return Bracket(settled, present)

    def replan(self, node: Node, added: Allocation | None) -> None:
        """After a change to a node's bookings."""
        plan = self.plans[node]
        before, caps = plan.draw, self.caps_over[node]
        asleep = plan.asleep_units if caps else 0
        hunger = plan.hunger_units if plan.controlled else 0
        plan.recount(added)
        if plan.draw == before:
            return
        change = plan.draw.units - before.units
        for totals, divisor in self._totals_over[node]:
            totals.planned += change // divisor
        woken = asleep - plan.asleep_units if caps else 0
        for cap, divisor in caps if plan.controlled else ():
            self.hunger[cap] += (plan.hunger_units - hunger) // divisor
        for cap, divisor in caps:
            self.headroom[cap] -= change // divisor
            self.asleep[cap] -= woken // divisor
            self._accounts.pop(cap, None)

    def remeasure(self, domains: Iterable[Domain]) -> None:
        """After a change to these domains' meters."""
        self._accounts.clear()
        for domain in self.excess.recount(domains):
            self._measure(domain)

    def add(self, node: Node, location: Location, policy: Policy) -> None:
        own = self.caps.get(location.domains[-1])
        capped = [(d, self.caps[d].index) for d in location.domains if d in self.caps]
        other_units, control = own.other_units if own else 0, self._controls(location)
        self.plans[node] = NodePlan(node, location.labels, policy, other_units, control)
        self.caps_over[node] = [(cap, location.divisor(domain)) for domain, cap in capped]
        self._totals_over[node] = [
            (self._totals.setdefault(domain, Totals()), location.divisor(domain))
            for domain in location.domains
        ]
        self._count(node, location, 1)
        wiring = ((location.row(d), cap, location.divisor(d)) for d, cap in capped)
        self.circuits.wire(node.index, tuple(wiring))

    def remove(self, node: Node, location: Location) -> None:
        self._count(node, location, -1)
        del self.plans[node], self.caps_over[node], self._totals_over[node]

    def set_budget(self, domain: Domain, timed_watts: float | None, settings: Facility) -> None:
        """To add or remove a cap or its control, or change a node's load, first `remove` nodes."""
        cap, budget = (
            self.caps.get(domain) or self._new_cap(domain),
            settings.budgets.get(domain.name),
        )
        other_units = parse_units(budget.other_watts) if budget else 0
        self._other_changed |= other_units != cap.other_units
        cap.other_units = other_units
        (self._with_other.add if other_units else self._with_other.discard)(cap)
        if budget or timed_watts is not None:
            cap.budget_watts = parse_watts(budget.cap_watts) if budget else None
            cap.cap_watts = min(w for w in (cap.budget_watts, timed_watts) if w is not None)
            cap.limit_units = limit_units(cap.cap_watts, settings)
            cap.on_stale = (budget.on_stale if budget else None) or settings.on_stale
            cap.control = budget is not None and budget.control
            cap.is_timed = cap.cap_watts == timed_watts and math.isfinite(cap.cap_watts)
        else:
            del self.caps[domain], self.by_index[cap.index]
            self.headroom[cap.index] = UNCAPPED
            self._unused.append(cap.index)

    def settle(self, changed: Iterable[Domain], renested: bool, settings: Facility) -> None:
        due = dict.fromkeys(changed)
        if self._other_changed or (renested and self._with_other):
            before, self._other, self._other_changed = self._other, self._other_load(), False
            due.update((d, None) for d in before | self._other if before[d] != self._other[d])
        self._on_stale = settings.on_stale
        self.circuits.finish()
        self.remeasure(due)
        for domain in due:
            self._measure(domain)
            if not domain.nodes:
                self._totals.pop(domain, None)

    def _controls(self, location: Location) -> bool:
        """A feed that is out takes no control away."""
        caps = (self.caps.get(domain) for domain in (*location.domains, *location.dead_feeds))
        return any(cap and cap.control for cap in caps)

    def _new_cap(self, domain: Domain) -> Cap:
        index = self._unused.pop() if self._unused else len(self.caps) + 1
        if index == len(self.headroom):
            self.headroom = np.append(self.headroom, np.full(index, UNCAPPED))
            self.asleep = np.append(self.asleep, np.ones(index, np.int64))
            self.hunger = np.append(self.hunger, np.zeros(index, np.int64))
        self.caps[domain] = self.by_index[index] = Cap(index, domain)
        return self.caps[domain]

    def _count(self, node: Node, location: Location, sign: int) -> None:
        plan = self.plans[node]
        for domain, (totals, divisor) in zip(
            location.domains, self._totals_over[node], strict=True
        ):
            totals.planned += sign * (plan.units // divisor)
            totals.bases += sign * (plan.base // location.feeds(domain))
            totals.most += sign * (plan.most // divisor)
        asleep = plan.asleep_units
        for cap, divisor in self.caps_over[node]:
            self.asleep[cap] += sign * (asleep // divisor)
            self.hunger[cap] += sign * (plan.hunger_units // divisor)

    def _measure(self, domain: Domain) -> None:
        cap = self.caps.get(domain)
        if cap:
            counted = self.planned(domain) + self.above_plan(domain)
            self.headroom[cap.index] = max(cap.limit_units - counted, -UNCAPPED)
        if cap and cap.on_stale == "refuse" and self.excess.of(domain).stale:
            self.blind.add(domain)
        else:
            self.blind.discard(domain)

    def _other_load(self) -> Counter[Domain]:
        declared = Counter({cap.domain: cap.other_units for cap in self._with_other})
        on_pdus: Counter[Domain] = Counter()
        for domain, units in declared.items():
            if domain.rack:
                on_pdus[domain.rack] += units
        other: Counter[Domain] = Counter()
        # A switch may be declared on its rack, on the PDUs that feed that rack alone, or on both.
        for domain, units in (declared | on_pdus).items():
            for whole in (domain, *domain.around()) if domain.level != "node" else ():
                other[whole] += units
        return other


_NO_NODES = Totals()
