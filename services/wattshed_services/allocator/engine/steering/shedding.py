"""Chooses the preemptible work that a timed cap stops: the lowest first, and only enough."""

from collections.abc import Iterator
from typing import NamedTuple

from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.model.records import Allocation
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.tenants import STUCK_SECONDS, Tenant, Tenants
from wattshed_services.allocator.engine.state import State

_BETWEEN_PAUSES = 16

_Shards = list[tuple[Node, Allocation]]


class Victim(NamedTuple):
    tenant: Tenant
    power_units: int


class Shedding:
    """For one domain, with its cards at their floors. `freed` is in power units.

    It begins without what will be gone by the wall-clock time `start` in any case.
    """

    def __init__(
        self, state: State, tenants: Tenants, domain: Domain, now: float, start: float
    ) -> None:
        self._state, self._tenants, self._domain = state, tenants, domain
        self._now, self._start = now, start
        self._transaction = Transaction(state.index)
        self._candidates: list[tuple[Tenant, _Shards]] = []
        self.freed = 0

    def survey(self) -> Sliced[None]:
        for number, (tenant, is_leaving) in enumerate(self._there(), 1):
            shards = [pair for pair in tenant.shards(self._state) if pair[0] in self._domain.nodes]
            if is_leaving:
                self._evict(shards)
            else:
                self._candidates.append((tenant, shards))
            if not number % _BETWEEN_PAUSES:
                yield

    def victims(self, needed: int) -> Sliced[list[Victim]]:
        """Those that bring `freed` up to what is `needed`, or as near as any can."""
        taken: list[tuple[Tenant, _Shards]] = []
        for tenant, shards in sorted(self._candidates, key=self._reluctance):
            if self.freed >= needed:
                break
            self._evict(shards)
            taken.append((tenant, shards))
            if not len(taken) % _BETWEEN_PAUSES:
                yield
        goal, victims = min(needed, self.freed), []
        for number, (tenant, shards) in enumerate(reversed(taken), 1):
            before = self.freed
            self._put_back(shards)
            if self.freed < goal:
                victims.append(Victim(tenant, before - self.freed))
                self._evict(shards)
            if not number % _BETWEEN_PAUSES:
                yield
        return victims[::-1]

    def below_floors(self) -> int:
        """What the cards that stay busy could give up besides, at the least of their ranges."""
        index, units = self._state.index, 0
        for node in self._domain.nodes:
            host, awake = node.limits, self._transaction.awake(node)
            if host and index.power.plans[node].controlled and not host.is_ignoring:
                busy = ((name, board) for name, board in host.boards.items() if name in awake)
                lower = (awake[n] - to_units(b.range.least + b.overshoot) for n, b in busy)
                units += sum(lower) // index.domains.of[node].divisor(self._domain)
        return units

    def _there(self) -> Iterator[tuple[Tenant, bool]]:
        """What is leaving, and what may be made to."""
        state, seen = self._state, set[tuple[str, object]]()
        bookings = [key for node in self._domain.nodes for key in node.bookings]
        for name, replica_id, _ in bookings:
            workload = state.workloads.get(name)
            if workload is None or (replica := workload.replicas.get(replica_id)) is None:
                continue
            stopping = self._tenants.stopping.get(replica_id)
            is_leaving = stopping is not None or workload.deadline <= self._start
            key = name, replica_id if is_leaving else replica.index
            is_stuck = stopping is not None and self._now - stopping.since >= STUCK_SECONDS
            if key in seen or is_stuck or not (is_leaving or workload.rules.preemptible):
                continue
            seen.add(key)
            if is_leaving:
                yield Tenant(workload, (replica_id,)), True
            elif tenant := self._tenants.at_index(workload, replica.index, frozenset()):
                yield tenant, False

    def _reluctance(self, candidate: tuple[Tenant, _Shards]) -> tuple[int, float, float]:
        """The lowest priority, what has least outside the domain, and then the newest."""
        tenant, shards = candidate
        workload, elsewhere = tenant.workload, len(tenant.allocations(self._state)) - len(shards)
        return workload.rules.priority, elsewhere, -(workload.status.started or 0)

    def _evict(self, shards: _Shards) -> None:
        transaction = self._transaction
        for node, allocation in shards:
            if allocation in transaction.allocations(node):
                before = transaction.draw(node).units
                transaction.evict(node, allocation)
                self.freed += (before - transaction.draw(node).units) // self._divisor(node)

    def _put_back(self, shards: _Shards) -> None:
        for node, allocation in shards:
            assignment = self._transaction.assign(allocation, node.pool_of(allocation))
            self._transaction.allocate(assignment)
            self.freed -= assignment.power_units // self._divisor(node)

    def _divisor(self, node: Node) -> int:
        return self._state.index.domains.of[node].divisor(self._domain)
