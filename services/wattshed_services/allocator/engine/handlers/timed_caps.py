"""Meets timed caps where lowering limits to the floors is not enough, and previews that."""

import math
from datetime import UTC, datetime

from wattshed import messages as m
from wattshed_services.allocator.engine.handlers import liveness, preempting
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.warnings import matches_no_node
from wattshed_services.allocator.engine.index.calendar import Window
from wattshed_services.allocator.engine.index.power import Cap, limit_units
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.slices import Sliced, finish, patiently
from wattshed_services.allocator.engine.steering.shedding import Shedding
from wattshed_services.store.facility import stored_hold

_LAST_CALL_SECONDS = 10
"""From so long before a cap starts, limits make up for work that has yet to stop."""
_VICTIMS_SHOWN = 100


def shed(leader: LeaderState) -> None:
    index, queue = leader.index, leader.queue
    if not (index.calendar.caps and liveness.may_act(leader)):
        return
    being_met = sorted(index.calendar.caps_being_met(), key=lambda window: window.start)
    as_of, leaving = leader.shed_as_of, leader.leaving
    leader.shed_as_of, leader.leaving = {}, {}
    # What an inner cap stops counts for those around it, and not always the other way round.
    for window in sorted(being_met, key=lambda window: _cap_of(leader, window).domain.size):
        cap = _cap_of(leader, window)
        if (needed := _over(leader, window)) <= 0:
            continue
        if as_of.get(window) != queue.version:
            shedding = Shedding(leader.state, queue.tenants, cap.domain, leader.now, window.start)
            finish(shedding.survey())
            victims = [victim.tenant for victim in finish(shedding.victims(needed))]
            preempting.evict(leader, victims, (f"cap:{cap.domain.name}", window.hold.id))
            leaving[window] = shedding.freed
        leader.shed_as_of[window], leader.leaving[window] = queue.version, leaving[window]


def deficits(leader: LeaderState) -> dict[int, int]:
    """By cap with a timed cap that is being met: the power units to find below the floors."""
    found: dict[int, int] = {}
    for window in leader.index.calendar.caps_being_met():
        units, cap = _over(leader, window), _cap_of(leader, window).index
        if leader.wall < window.start - _LAST_CALL_SECONDS:
            units -= leader.leaving.get(window, units)
        found[cap] = max(units, found.get(cap, 0))
    return found


def preview(leader: LeaderState, asked: m.TimedCap) -> Sliced[m.CapPreview]:
    asked.check_budget(leader.state.facility.settings.budgets)
    liveness.require_startup(leader)
    return patiently(lambda: _rehearse(leader, asked), lambda: leader.index.layout)


def _rehearse(leader: LeaderState, asked: m.TimedCap) -> Sliced[m.CapPreview]:
    state, index, settings = leader.state, leader.index, leader.state.facility.settings
    hold = stored_hold(asked, "", "operator", datetime.fromtimestamp(leader.wall, UTC))
    window, domain = Window(hold, settings), index.domains.by_name.get(asked.domain)
    limit = limit_units(window.cap_watts, settings)
    if domain is None or not domain.nodes:
        warning = matches_no_node(leader, "timed cap", asked.domain)
        return m.CapPreview(asked.domain, to_watts(limit), 0, 0, 0, 0, 0, warnings=(warning,))
    shedding = Shedding(state, leader.queue.tenants, domain, leader.now, window.start)
    yield from shedding.survey()
    counted = index.power.planned(domain) + index.power.above_plan(domain)
    now, at_floors = counted + leader.control.net_in(domain), counted - shedding.freed
    victims = yield from shedding.victims(counted - limit)
    # Limits come down only as far as they must, but a replica stops whole.
    lowered = min(now, max(at_floors, limit))
    stopped = min(lowered, counted - shedding.freed) if victims else lowered
    at_least = counted - shedding.freed - shedding.below_floors()
    lowest = min(stopped, max(at_least, limit))
    shown = tuple(
        m.Shed(
            tenant.workload.name, tenant.replicas[-1], tenant.workload.rules.priority, to_watts(n)
        )
        for tenant, n in victims[:_VICTIMS_SHOWN]
    )
    cap = index.power.caps.get(domain)
    is_idle = cap is not None and (cap.budget_watts or math.inf) <= window.cap_watts
    return m.CapPreview(
        domain.name,
        *(to_watts(limit), to_watts(now), to_watts(lowered), to_watts(stopped), to_watts(lowest)),
        over_watts=to_watts(max(lowest - limit, 0)),
        victims=shown,
        more_victims=len(victims) - len(shown),
        warnings=(f"this is not below the budget of {domain.name}",) if is_idle else (),
    )


def _cap_of(leader: LeaderState, window: Window) -> Cap:
    return leader.index.power.caps[leader.index.domains.by_name[window.hold.domain]]


def _over(leader: LeaderState, window: Window) -> int:
    """By how many power units the plan, with cards at their floors, is over this timed cap."""
    cap = _cap_of(leader, window)
    counted = cap.limit_units - leader.index.power.headroom.item(cap.index)
    return counted - limit_units(window.cap_watts, leader.state.facility.settings)
