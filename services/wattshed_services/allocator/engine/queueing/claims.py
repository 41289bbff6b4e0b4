"""Room that is kept for workloads that wait: a reservation, and claims of those about to start."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from wattshed_services.allocator.engine.index.holdback import Holdback
from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, Node
from wattshed_services.allocator.engine.model.quotas import Use
from wattshed_services.allocator.engine.model.records import RejectionRecord, Rules
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.queueing.tenants import Tenant
from wattshed_services.allocator.engine.scheduler.scheduler import Plan
from wattshed_services.allocator.engine.state import State


@dataclass(eq=False)
class Claim:
    """Once the tenants that are `leaving` have gone, the entry fits by `plan`.

    Work that ends by the wall-clock time `start` may use its room. Without one, none may.
    """

    entry: Entry
    plan: Plan
    leaving: list[Tenant]
    why: RejectionRecord
    start: float = LONG_AGO
    checked: tuple[int, float] = (-1, LONG_AGO)
    """The queue's `version`, and the time, when it was last known to be right."""
    _made: tuple[object, Holdback, Holding] | None = field(default=None, init=False)

    @property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(one.pool.node for one in self.plan.assignments))

    def is_intact(self, state: State) -> bool:
        """Whether its nodes are still those that it was planned on."""
        changed_in, found_in = state.index.changed_in, self.plan.found_in
        return all(changed_in.get(node, found_in + 1) <= found_in for node in self.nodes)

    def kept(self, state: State) -> tuple[Holdback, Holding]:
        """What it keeps of the hall, and of its team's quota. It must be intact."""
        index = state.index
        shards = [(t, one) for t in self.leaving for one in t.allocations(state)]
        nodes = {*self.nodes, *(state.nodes[one.node] for _, one in shards)}
        pools = np.array([node.pools[0].index for node in nodes])
        basis = index.layout, len(shards), index.arrays.changed_at.take(pools).max()
        if self._made is None or self._made[0] != basis:
            transaction, rules, held = Transaction(index), self.entry.rules, Holding()
            has_quota = state.teams.allowance(rules, guaranteed=True) is not None
            for tenant, allocation in shards:
                transaction.evict(node := state.nodes[allocation.node], allocation)
                if has_quota and (theirs := tenant.workload.rules).team == rules.team:
                    held.count(index.power.plans[node].use(allocation), theirs, -1)
            for allocation, pool, _ in self.plan.assignments:
                transaction.allocate(transaction.assign(allocation, pool))
                if has_quota:
                    held.count(index.power.plans[pool.node].use(allocation), rules)
            grown = Holding(_growth(held.all), _growth(held.firm))
            self._made = basis, transaction.as_holdback(self.nodes, self.why), grown
        return self._made[1:]


class Claims:
    """A new leader works these out again from the ledger, before it places anything."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.of_preemptors: dict[str, Claim] = {}
        self.awaiting_watts: dict[str, Claim] = {}
        """Of those that have found room, in line or not, while power limits are lowered."""
        self.reservation: Claim | None = None

    def __bool__(self) -> bool:
        return bool(self.of_preemptors or self.awaiting_watts or self.reservation)

    def of(self, entry: Entry) -> Claim | None:
        name = entry.workload.name
        reservation = (
            self.reservation if self.reservation and self.reservation.entry is entry else None
        )
        return self.awaiting_watts.get(name) or self.of_preemptors.get(name) or reservation

    def found_before(self, name: str, size: Size) -> Plan | None:
        claim = self.awaiting_watts.get(name)
        return claim.plan if claim and claim.entry.size == size else None

    def drop(self, name: str) -> None:
        self.of_preemptors.pop(name, None)
        self.awaiting_watts.pop(name, None)
        if self.reservation and self.reservation.entry.workload.name == name:
            self.reservation = None

    def binding(self, name: str, ends: float, *, is_behind: bool) -> list[Claim]:
        """Those that bind a workload which runs until `ends`. It may be behind the reservation."""
        claims = [*self.of_preemptors.values(), *self.awaiting_watts.values()]
        if is_behind and self.reservation and ends > self.reservation.start:
            claims.append(self.reservation)
        return [c for c in claims if c.entry.workload.name != name and c.is_intact(self._state)]

    def kept(self, claims: Iterable[Claim], rules: Rules) -> tuple[list[Holdback], Holding]:
        """What they keep from a workload with these rules."""
        holdbacks, of_team = [], Holding()
        for claim in claims:
            holdback, holding = claim.kept(self._state)
            holdbacks.append(holdback)
            if claim.entry.rules.team == rules.team:
                of_team.add(holding)
        return holdbacks, of_team

    def counted_on(self, claims: Iterable[Claim]) -> Iterator[str]:
        """The replicas whose room these claims count on, so that no other may."""
        state, caps_over = self._state, self._state.index.power.caps_over
        for claim in claims:
            nodes = set(claim.nodes)
            caps = {cap for node in nodes for cap, _ in caps_over[node]}
            for tenant in claim.leaving:
                theirs = {state.nodes[one.node] for one in tenant.allocations(state)}
                shares_a_cap = any(cap in caps for node in theirs for cap, _ in caps_over[node])
                if claim is not self.reservation or shares_a_cap or theirs & nodes:
                    yield from tenant.replicas


def _growth(change: Use) -> Use:
    return Use({model: n for model, n in change.gpus.items() if n > 0}, max(change.power_units, 0))
