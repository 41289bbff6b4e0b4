"""Chooses what to preempt: only what makes a request fit, and the lowest priorities first.

A victim need not be on a node that the request takes. It may only hold watts under the same cap,
or the quota of the same team.
"""

import math
from collections.abc import Iterator, Sequence, Set

from wattshed_services.allocator.engine.model.quotas import Use
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.sizes import Size, gpus_of
from wattshed_services.allocator.engine.queueing.tenants import Tenant, Tenants
from wattshed_services.allocator.engine.queueing.trial import Request, Trial
from wattshed_services.allocator.engine.scheduler.scheduler import Plan
from wattshed_services.allocator.engine.state import State

_MOST_WORK_TO_SPARE = 20_000
_CHOICES_TRIED = 16


def may_have_victims(state: State, tenants: Tenants, entry: Entry, guaranteed: bool) -> bool:
    """Cheaply, as most of what waits can preempt nothing."""
    rules = entry.rules
    return rules.queue and any(
        (min(by_priority) < rules.priority or (guaranteed and team != rules.team))
        and (team == rules.team or _is_over(state, team, state.teams.holding(team).all))
        for team, by_priority in tenants.preemptible.items()
    )


class Preemption:
    """For one entry, at one moment. No tenant that is `claimed` is taken, or counted on."""

    def __init__(
        self, state: State, tenants: Tenants, entry: Entry, now: float, claimed: Set[str]
    ) -> None:
        self._state, self._tenants, self._entry = state, tenants, entry
        self._now, self._claimed = now, claimed
        self._stopping = list(tenants.asked_to_stop(now, claimed))
        self._staying: dict[str, Use] = {}
        self.work = 0

    def plan(self, request: Request, among: Set[Tenant] | None = None) -> Sliced[Claim | None]:
        """A claim on the victims, and on what is stopping already and spares some."""
        allowed = (t for t in self._candidates(request.guaranteed) if among is None or t in among)
        candidates = sorted(allowed, key=self._reluctance)
        self.work += len(candidates)
        for _ in range(_CHOICES_TRIED):
            trial = Trial(self._state, self._now, request, [*self._stopping, *candidates])
            if plan := (yield from trial.fewest_first(len(self._stopping))):
                most_work = trial.work + _MOST_WORK_TO_SPARE
                plan = yield from trial.spare(plan, len(self._stopping), most_work)
                # What is stopping and is not needed is left for the next preemptor to count on.
                plan = yield from trial.spare(plan, 0, most_work=0)
            self.work += trial.work
            if plan is None:
                return None
            victims = [tenant for tenant in trial.gone if tenant.ends == math.inf]
            if not (protected := self._within_their_guarantee(victims)):
                return self._claim(plan, trial)
            candidates = [tenant for tenant in candidates if tenant not in protected]
        return None

    def with_no_more_victims(self, request: Request, before: Claim | None) -> Sliced[Claim | None]:
        """A claim on what is stopping already, its own victims first."""
        own = self._tenants.stopping_for.get(self._entry.workload.name, ())
        stopping = sorted(self._stopping, key=lambda tenant: tenant.replicas[0] not in own)
        trial = Trial(self._state, self._now, request, stopping)
        least = sum(tenant.replicas[0] in own for tenant in stopping)
        plan = yield from trial.fewest_first(least, before.plan if before else None)
        return plan and self._claim(plan, trial)

    def _claim(self, plan: Plan, trial: Trial) -> Claim:
        why = RejectionRecord("reserved.preempting", 0, text=self._entry.workload.name)
        return Claim(self._entry, plan, trial.gone, why)

    def _candidates(self, guaranteed: bool) -> Iterator[Tenant]:
        rules, mine = self._entry.rules, self._entry.workload
        took_its_place = {uid for _, uid in mine.status.preempted_by}
        for team, by_priority in self._tenants.preemptible.items():
            is_other = team != rules.team
            if is_other and not _is_over(self._state, team, self._use_that_stays(team)):
                continue
            for priority, workloads in by_priority.items():
                if priority < rules.priority or (guaranteed and is_other):
                    may = (w for w in workloads.values() if w.uid not in took_its_place)
                    for tenant in (tenant for workload in may for tenant in self._units(workload)):
                        if not is_other or self._borrows(tenant, self._use_that_stays(team)):
                            yield tenant

    def _units(self, workload: WorkloadState) -> Iterator[Tenant]:
        every = (
            self._tenants.at_index(workload, i, self._claimed) for i in workload.by_index.members
        )
        return filter(None, every)

    def _reluctance(self, tenant: Tenant) -> tuple[int, float, float, int]:
        """The lowest priority, the nearest in size, and then the newest, which loses least."""
        workload = tenant.workload
        theirs, mine = gpus_of(Size(workload.current, 1)), gpus_of(self._entry.size)
        misfit = abs(math.log((theirs or 1e-3) / (mine or 1e-3)))
        index = workload.replicas[tenant.replicas[0]].index
        return workload.rules.priority, misfit, -(workload.status.started or 0), -index

    def _within_their_guarantee(self, victims: Sequence[Tenant]) -> set[Tenant]:
        """Those that their teams no longer borrow for, once the smaller of the others have gone."""
        left: dict[str, Use] = {}
        protected = set()
        for tenant in sorted(victims, key=lambda tenant: self._use(tenant).gpu_units):
            team = tenant.workload.rules.team
            if team != self._entry.rules.team:
                held = left.setdefault(team, Use.sum([self._use_that_stays(team)]))
                if not self._borrows(tenant, held):
                    protected.add(tenant)
                held.add(self._use(tenant), -1)
        return protected

    def _borrows(self, tenant: Tenant, held: Use) -> bool:
        """Whether it has some of what its team, holding so much, has too much of."""
        bounds, use = (
            self._state.teams.policy(tenant.workload.rules.team).guarantee,
            self._use(tenant),
        )
        return not bounds or any(b.of(held) > b.most and b.of(use) for b in bounds)

    def _use_that_stays(self, team: str) -> Use:
        if team not in self._staying:
            self._staying[team] = use = Use.sum([self._state.teams.holding(team).all])
            for replica, (workload, _, _) in self._tenants.stopping.items():
                if workload.rules.team == team:
                    use.add(self._use(Tenant(workload, (replica,))), -1)
        return self._staying[team]

    def _use(self, tenant: Tenant) -> Use:
        state, plans = self._state, self._state.index.power.plans
        return Use.sum(plans[state.nodes[one.node]].use(one) for one in tenant.allocations(state))


def _is_over(state: State, team: str, held: Use) -> bool:
    """A team with no guarantee borrows all that it has."""
    bounds = state.teams.policy(team).guarantee
    return not bounds or any(bound.of(held) > bound.most for bound in bounds)
