"""One request, tried against the hall as it would be without some of its tenants."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.quotas import Allowance, Use
from wattshed_services.allocator.engine.model.records import Allocation, Rules
from wattshed_services.allocator.engine.model.slices import Sliced, least_that
from wattshed_services.allocator.engine.queueing.sizes import Size, probes_of
from wattshed_services.allocator.engine.queueing.tenants import Tenant
from wattshed_services.allocator.engine.scheduler.scheduler import Demand, Plan, Terms
from wattshed_services.allocator.engine.state import State

_EVICTED_BETWEEN_PAUSES = 16


class Request(NamedTuple):
    """`kept` is what claims keep of its team's quota. It may have to be `guaranteed`."""

    demand: Demand
    rules: Rules
    terms: Terms
    kept: Holding
    guaranteed: bool = False


class _Gone(NamedTuple):
    tenant: Tenant
    shards: list[tuple[Node, Allocation]]
    checkpoint: int


class Trial:
    """`candidates` are taken out in their order, and read only as far as is needed.

    It tolerates bookings in its pauses, so check what it finds before relying on it. `work` counts
    shards evicted and steps searched.
    """

    def __init__(
        self, state: State, now: float, request: Request, candidates: Iterable[Tenant]
    ) -> None:
        self._state, self._now, self._request = state, now, request
        self._transaction = Transaction(state.index, request.terms.holdbacks)
        self._unread, self._candidates = iter(candidates), list[Tenant]()
        self._gone: list[_Gone] = []
        self._vacated: Counter[Node] = Counter()
        self._change = Holding()
        self._change.add(request.kept)
        self.work = 0

    @property
    def gone(self) -> list[Tenant]:
        return [gone.tenant for gone in self._gone]

    def candidate(self, position: int) -> Tenant | None:
        while len(self._candidates) <= position and (tenant := next(self._unread, None)):
            self._candidates.append(tenant)
        return self._candidates[position] if position < len(self._candidates) else None

    def without_first(self, count: int) -> Sliced[None]:
        """Be without just so many of the candidates, or all if there are fewer."""
        while len(self._gone) > count:
            self._count(gone := self._gone.pop(), -1)
            self._transaction.rollback(gone.checkpoint)
        while len(self._gone) < count and (tenant := self.candidate(len(self._gone))):
            self._gone.append(gone := _Gone(tenant, [], self._transaction.checkpoint()))
            for node, allocation in tenant.shards(self._state):
                if allocation in self._transaction.allocations(node):
                    self._transaction.evict(node, allocation)
                    gone.shards.append((node, allocation))
            self._count(gone, 1)
            self.work += len(gone.shards)
            if not len(self._gone) % _EVICTED_BETWEEN_PAUSES:
                yield

    def fewest_first(self, least: int = 0, known: Plan | None = None) -> Sliced[Plan | None]:
        """Take out as few candidates as make room, and at least so many. `known` is tried first."""
        plans: dict[int, Plan | None] = {}

        def may_fit(count: int) -> Sliced[bool]:
            yield from self.without_first(count)
            return self._may_fit()

        def fits(count: int) -> Sliced[bool]:
            yield from self.without_first(count)
            plans[count] = yield from self._find(known)
            return plans[count] is not None

        count: int | None = least
        for test in (may_fit, fits):
            count = None if count is None else (yield from least_that(test, count, self._at_most))
        if count is None:
            return None
        yield from self.without_first(count)
        return plans[count]

    def spare(self, plan: Plan, keep_out: int, most_work: int) -> Sliced[Plan]:
        """Put back each tenant but the first `keep_out` if there is room all the same, last first.

        It searches for other plans that would let one stay, until it has done `most_work`. After
        this, only `gone` may be used.
        """
        self._take(plan)
        for position in reversed(range(keep_out, len(self._gone))):
            self._put_back(gone := self._gone.pop(position))
            if self._is_overdrawn(gone):
                other = None
                if self.work < most_work:
                    self._give_up(plan)
                    other = (yield from self._find(None)) if self._may_fit() else None
                    self._take(plan := other or plan)
                if other is None:
                    self._evict_again(gone)
                    self._gone.insert(position, gone)
            yield
        return plan

    def _at_most(self, count: int) -> int:
        self.candidate(count - 1)
        return min(count, len(self._candidates))

    def _allowance(self) -> Allowance | None:
        request = self._request
        return self._state.teams.allowance(
            request.rules, self._change, guaranteed=request.guaranteed
        )

    def _terms(self) -> Terms:
        """Nodes that are vacated come first, which leaves what is free now to others."""
        return self._request.terms._replace(allowance=self._allowance(), preferred=+self._vacated)

    def _may_fit(self) -> bool:
        demand, terms = self._request.demand, self._request.terms
        self.work += 1 + len(self._vacated) // 2
        room_on, terms = self._state.scheduler.room_on, terms._replace(allowance=self._allowance())
        probes = probes_of(Size(demand.template, demand.replicas))
        return all(room_on(self._transaction, probe, self._now, terms) >= n for probe, n in probes)

    def _find(self, known: Plan | None) -> Sliced[Plan | None]:
        scheduler, transaction = self._state.scheduler, self._transaction
        asked = transaction, self._request.demand, self._now, self._terms()
        start, plan = transaction.checkpoint(), known
        if known is None or not scheduler.repeat_on(*asked, known):
            found = yield from scheduler.find_on(*asked)
            self.work += found.steps
            plan = None if found.refusal else Plan(found.layouts, self._state.index.layout)
        transaction.rollback(start)
        return plan

    def _count(self, gone: _Gone, times: int) -> None:
        rules, plans = gone.tenant.workload.rules, self._state.index.power.plans
        for node, _ in gone.shards:
            self._vacated[node] += times
        if rules.team == self._request.rules.team and self._state.facility.settings.teams:
            known = (pair for pair in gone.shards if pair[1].node in self._state.nodes)
            self._change.count(Use.sum(plans[n].use(one) for n, one in known), rules, -times)

    def _put_back(self, gone: _Gone) -> None:
        for node, allocation in gone.shards:
            self._allocate(node, allocation)
        self._count(gone, -1)

    def _evict_again(self, gone: _Gone) -> None:
        for node, allocation in gone.shards:
            self._transaction.evict(node, allocation)
        self._count(gone, 1)

    def _allocate(self, node: Node, allocation: Allocation) -> None:
        self._transaction.allocate(self._transaction.assign(allocation, node.pool_of(allocation)))

    def _take(self, plan: Plan) -> None:
        power = self._state.index.power
        self._taken: dict[Node, list[Allocation]] = {}
        for allocation, pool, _ in plan.assignments:
            self._allocate(pool.node, allocation)
            self._taken.setdefault(pool.node, []).append(allocation)
        self._caps = {cap for node in self._taken for cap, _ in power.caps_over[node]}
        self._use = Use.sum(power.plans[n].use(a) for n, own in self._taken.items() for a in own)
        self.work += len(self._taken)

    def _give_up(self, plan: Plan) -> None:
        for allocation, pool, _ in plan.assignments:
            self._transaction.evict(pool.node, allocation)

    def _is_overdrawn(self, back: _Gone) -> bool:
        """Whether a tenant that is back has any of what the plan took."""
        transaction, power = self._transaction, self._state.index.power
        for node, _ in back.shards:
            caps = (cap for cap, _ in power.caps_over[node] if cap in self._caps)
            if any(transaction.drawn(cap) > power.headroom.item(cap) for cap in caps):
                return True
            if any(self._lacks(node, own) for own in self._taken.get(node, ())):
                return True
        allowance = self._allowance()
        return allowance is not None and not allowance.covers(self._use)

    def _lacks(self, node: Node, allocation: Allocation) -> bool:
        room = self._transaction.room(node.pool_of(allocation))
        amounts: Sequence[tuple[int, int]] = (
            (allocation.millicores, room.millicores),
            (allocation.memory_bytes, room.memory_bytes),
            *((shares, room.free[node.slots[card][1]]) for card, shares in allocation.cards),
        )
        return any(need and free < 0 for need, free in amounts)
