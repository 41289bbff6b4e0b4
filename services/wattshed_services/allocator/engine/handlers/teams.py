"""What a team may ask for, and what each uses of its quotas."""

from collections.abc import Iterator

from wattshed import messages as m
from wattshed._input.strict import suggest
from wattshed.errors import InvalidRequest
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.units import format_watts
from wattshed_services.allocator.engine.constraints import quota
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index import capacity
from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Bound, Use
from wattshed_services.allocator.engine.model.records import Rules
from wattshed_services.allocator.engine.model.workloads import WorkloadState

_NO_QUOTAS = m.Team()


def check(leader: LeaderState, rules: Rules) -> None:
    teams = leader.state.facility.settings.teams
    if teams and rules.team not in teams and rules.team != DEFAULT_TEAM:
        hint = suggest(rules.team, dict.fromkeys((*teams, DEFAULT_TEAM)))
        raise InvalidRequest(f"team: there is no team {rules.team!r}; {hint}")
    most = teams.get(rules.team, _NO_QUOTAS).max_priority
    if most is not None and rules.priority > most:
        raise InvalidRequest(
            f"priority: {rules.priority} is above the team {rules.team}'s max_priority of {most}; "
            "lower it, or have that raised in the facility"
        )


def check_update(leader: LeaderState, workload: WorkloadState, rules: Rules) -> None:
    before, state = workload.rules, leader.state
    if rules.team != before.team and workload.replicas:
        raise InvalidRequest(
            f"team: {workload.name!r} runs for {before.team}, and an update cannot change that; "
            "leave team out, or release the workload and place it again",
            "conflict",
        )
    if (rules.team, rules.priority) != (before.team, before.priority):
        check(leader, rules)
    if before.preemptible and not rules.preemptible:
        plans = leader.index.power.plans
        shards = (one for replica in workload.replicas.values() for one in replica.allocations)
        use = Use.sum(plans[state.nodes[one.node]].use(one) for one in shards)
        without = Holding()
        without.count(use, before, -1)
        allowance = state.teams.allowance(rules, without)
        if allowance and not (allowance := allowance.of_kind("guarantee")).covers(use):
            (why,) = rejections((quota.refusal(allowance, use),))
            raise InvalidRequest(f"preemptible: must stay true, since {why.message}", "conflict")


def statuses(leader: LeaderState) -> dict[str, m.TeamStatus]:
    state, queue = leader.state, leader.queue
    state.index.sync(leader.wall)
    known, holdings = state.facility.settings.teams, state.teams.holdings()
    waiting = queue.line.sizes()
    queue.usage.advance(leader.wall)
    used = queue.usage.dominant()
    names = {DEFAULT_TEAM, *known, *holdings, *waiting}
    weights = sum(known.get(name, _NO_QUOTAS).weight for name in names)
    all_used = sum(used.get(name, 0) for name in names) or 1

    def status(name: str) -> m.TeamStatus:
        team, use = known.get(name, _NO_QUOTAS), state.teams.holding(name).all
        by_model = {model: _gpus(units) for model, units in sorted(use.gpus.items())}
        return m.TeamStatus(
            name,
            m.TeamUse(_gpus(use.gpu_units), to_watts(use.power_units), by_model),
            *(team.guarantee, team.limit, team.weight, team.max_priority),
            borrowing=any(b.of(use) > b.most for b in state.teams.policy(name).guarantee),
            waiting=waiting.get(name, 0),
            share=round(used.get(name, 0) / all_used, 4),
            fair_share=round(team.weight / weights, 4),
            known=name in known or name == DEFAULT_TEAM or not known,
        )

    return {name: status(name) for name in names}


def warnings(leader: LeaderState) -> Iterator[str]:
    """Where the guarantees add up to more than the hall."""
    state = leader.state
    totals: dict[Bound, int] = {}
    for name in state.facility.settings.teams:
        for bound in state.teams.policy(name).guarantee:
            measures = [Bound("guarantee", "gpus", 0)] if bound.measure == "model" else []
            if bound.measure != "other_models":
                measures.append(bound._replace(most=0, models=tuple(map(str.upper, bound.models))))
            for measure in measures:
                totals[measure] = totals.get(measure, 0) + bound.most
    hall = capacity.of_hall(leader.index) if totals and state.nodes else None
    for measure, total in totals.items():
        if hall and total > (there := measure.of(hall)):
            yield (
                f"the teams' guarantees add up to {_amount(measure, total)}, and the hall has "
                f"{_amount(measure, there)} to give; lower some, as not all can be kept at once"
            )


def _amount(measure: Bound, units: int) -> str:
    if measure.measure == "watts":
        return format_watts(to_watts(units))
    return f"{_gpus(units):,g} {measure.models[0] if measure.models else 'GPUs'}"


def _gpus(units: int) -> float:
    return round(units / UNITS_PER_GPU, 3)
