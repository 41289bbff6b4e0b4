"""Metrics of the GPUs that are used, free and stranded, by model and by team."""

from collections import Counter
from itertools import islice

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from wattshed import limits
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed_services.allocator.engine.constraints.base import FITS
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index import stranding
from wattshed_services.allocator.engine.index.stranding import Unused
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Bound, Use
from wattshed_services.allocator.engine.scheduler.filtering import node_eligibility


def of_gpus(leader: LeaderState) -> list[Metric]:
    index, teams = leader.index, leader.state.teams
    is_open = index.remember(node_eligibility, node_eligibility) == FITS
    unused = stranding.by_model(index, is_open & (index.holds.closed_by == 0))
    holdings, used = teams.holdings(), Counter[str]()
    for holding in holdings.values():
        used.update(holding.all.gpus)

    text = "GPUs that are used, free, stranded by power caps, or on closed nodes."
    hall = GaugeMetricFamily("wattshed_gpus", text, labels=["model", "state"])
    for model, (free, stranded, closed, _) in unused.items():
        states = {"free": free, "stranded": stranded, "closed": closed}
        _add(hall, [model], used=used[model] / UNITS_PER_GPU, **states)

    text = "GPUs that a team uses, and the free and stranded ones that its limit would let it have."
    by_team = GaugeMetricFamily("wattshed_team_gpus", text, labels=["team", "model", "state"])
    names = dict.fromkeys((DEFAULT_TEAM, *index.facility.settings.teams, *holdings))
    for team in islice(names, limits.TEAMS):
        held, limit = teams.holding(team).all, teams.policy(team).limit
        for model, spare in unused.items():
            left = _left(limit, held, model, spare)
            free, has = min(spare.free, left), held.gpus.get(model, 0) / UNITS_PER_GPU
            stranded = min(spare.stranded, left - free)
            _add(by_team, [team, model], used=has, free=free, stranded=stranded)
    return [hall, by_team]


def _left(limit: tuple[Bound, ...], held: Use, model: str, spare: Unused) -> float:
    """How many more GPUs of a model a team's limit allows."""
    one = Use({model: UNITS_PER_GPU}, round(spare.units_each))
    costs = ((bound, bound.of(one)) for bound in limit)
    each = (max(bound.most - bound.of(held), 0) / cost for bound, cost in costs if cost)
    return min(each, default=spare.free + spare.stranded)


def _add(family: GaugeMetricFamily, labels: list[str], **by_state: float) -> None:
    for state, gpus in by_state.items():
        family.add_metric([*labels, state], round(gpus, 3))
