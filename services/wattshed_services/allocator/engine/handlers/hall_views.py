"""Nodes, cards and domains as listings give them."""

import math
from collections import Counter

from wattshed import messages as m
from wattshed.units import MILLI, format_milli, parse_milli
from wattshed_services.allocator.engine.handlers import drains, warnings
from wattshed_services.allocator.engine.handlers.closures import Closures
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.meters import Meter
from wattshed_services.allocator.engine.model.nodes import Node, Pool
from wattshed_services.allocator.engine.model.policy import to_watts


def node_status(
    leader: LeaderState, closures: Closures, node: Node, with_moves: bool
) -> m.NodeStatus:
    index = leader.index
    labels, within, _, _ = index.domains.of[node]
    standing, in_force = index.holds.standing, index.holds.in_force
    return m.NodeStatus(
        name=node.name,
        state=node.state,
        address=node.inventory.address,
        labels={key: value for key, value in labels.items() if value},
        agents=tuple(agent.id for agent in node.inventory.agents),
        gpus=tuple(card for pool in node.pools for card in _cards(leader, pool)),
        cpus=sum(parse_milli(agent.cpus) for agent in node.inventory.pools) / MILLI,
        free_cpus=sum(max(pool.millicores, 0) for pool in node.pools) / MILLI,
        memory_bytes=sum(agent.memory_bytes for agent in node.inventory.pools),
        free_memory_bytes=sum(max(pool.memory_bytes, 0) for pool in node.pools),
        shards=len(node.bookings),
        planned_watts=to_watts(index.power.plans[node].units),
        excess_watts=to_watts(index.power.above_plan(within[-1])),
        held_by=tuple(domain.name for domain in within if domain in in_force),
        warnings=tuple(warnings.of_node(leader, node)),
        holds_ahead=tuple(
            d.name for d in within if len(standing.get(d.name, ())) > len(in_force.get(d, ()))
        ),
        closed_by=closures.of_node(node),
        drain=drains.of_node(leader, node, with_moves),
    )


def _cards(leader: LeaderState, pool: Pool) -> list[m.CardStatus]:
    holders: dict[str, Counter[str]] = {}
    for booking in pool.node.bookings.values():
        for card_id, milli in booking.allocation.cards:
            holders.setdefault(card_id, Counter())[booking.workload] += milli
    statuses = [
        m.CardStatus(
            id=card.id,
            agent=pool.agents[0].id,
            model=card.model,
            shares=format_milli(parse_milli(card.shares)),
            free=format_milli(max(free, 0)),
            healthy=card.healthy,
            busy=card.busy,
            mig=card.mig,
            workloads=tuple(holders.get(card.id, ())),
            name=card.name,
            used=format_milli(parse_milli(card.used)),
            tenants={name: format_milli(n) for name, n in holders.get(card.id, {}).items()},
            memory_bytes=card.memory_bytes,
            full_limit_watts=card.limit_watts,
        )
        for card, free in zip(pool.cards, pool.free, strict=True)
    ]
    plan = leader.index.power.plans[pool.node]
    for status, name in zip(statuses, pool.boards, strict=True):
        whole = plan.awake_units(name, None) * plan.card_units[status.id]
        status.busy_watts = to_watts(whole / (plan.board_units[name] or 1))
    boards = pool.node.limits.boards if pool.node.limits else {}
    for status, board in zip(statuses, map(boards.get, pool.boards), strict=True):
        if board and board.told:
            status.limit_watts, status.limited_by = board.ceiling, board.limited_by
        status.watts = board.draw if board else None
    return statuses


def domain_status(leader: LeaderState, closures: Closures, name: str) -> m.DomainStatus:
    index, power, control = leader.index, leader.index.power, leader.control
    holds = tuple(index.holds.standing.get(name, ()))
    domain = index.domains.by_name.get(name)
    if domain is None:
        held = any(not hold.start or hold.start.timestamp() <= leader.wall for hold in holds)
        return m.DomainStatus(name, 0, None, held, holds=holds)
    cap, parent = power.caps.get(domain), parent_of(index, domain)
    has_control, cap = (
        cap is not None and cap.control,
        cap if cap and cap.cap_watts < math.inf else None,
    )
    counted, steered = power.planned(domain) + power.above_plan(domain), control.net_in(domain)
    read = (meter for meter in leader.state.meters.of(name).values() if meter.watts is not None)
    latest = max(read, key=lambda meter: meter.taken, default=None)
    around = (domain, *([parent, *parent.around()] if parent else ()))
    bound = _tighter_cap(index, domain, around[1:])
    return m.DomainStatus(
        domain=name,
        counted_watts=to_watts(counted),
        limit_watts=to_watts(cap.limit_units) if cap else None,
        held=any(whole in index.holds.in_force for whole in around),
        parent=parent.name if parent else None,
        nodes=len(domain.nodes),
        planned_watts=to_watts(power.planned(domain)),
        other_watts=to_watts(power.other(domain)),
        excess_watts=to_watts(power.above_plan(domain)),
        cap_watts=cap.cap_watts if cap else None,
        headroom_watts=to_watts(cap.limit_units - counted) if cap else None,
        over=cap is not None and counted > cap.limit_units,
        measured_watts=latest.watts if latest else None,
        reading_age_seconds=age_seconds(leader, latest) if latest else None,
        stale=bool(power.excess.of(domain).stale),
        holds=holds,
        drain=drains.progress(leader, domain) if domain in index.holds.drains else None,
        timed_caps=tuple(one.hold for one in index.calendar.caps if one.hold.domain == name),
        control=has_control,
        steered_watts=to_watts(max(steered, 0)),
        over_watts=to_watts(max(counted + steered - cap.limit_units, 0)) if cap else 0,
        closed_nodes=closures.count_in(domain),
        closed_by=closures.causes_in(domain),
        bound_by=bound[1] if bound else None,
        bound_watts=to_watts(bound[0]) if bound else None,
    )


def _tighter_cap(
    index: ClusterIndex, domain: Domain, around: tuple[Domain, ...]
) -> tuple[int, str] | None:
    """The least headroom of the other caps over all its nodes, where that is below its own."""
    power, own = index.power, index.power.caps.get(domain)
    if not domain.nodes:
        return None
    location = index.domains.of[next(iter(domain.nodes))]
    feeds = [pdu for pdu in location.pdus if domain.nodes.keys() <= pdu.nodes.keys()]
    rooms = [
        (power.headroom.item(cap.index) * location.divisor(d) // location.divisor(domain), d.name)
        for d in (*around, *feeds)
        if d is not domain and (cap := power.caps.get(d)) and cap.cap_watts < math.inf
    ]
    least = min(rooms, default=None)
    return None if least and own and least[0] >= power.headroom.item(own.index) else least


def parent_of(index: ClusterIndex, domain: Domain) -> Domain | None:
    """Where a tree shows it: a PDU under the smallest domain that has all its nodes."""
    if domain.level != "pdu" or not domain.nodes:
        return next(iter(domain.around()), None)
    if domain.rack:
        return domain.rack
    of = index.domains.of
    around = of[next(iter(domain.nodes))].domains[-1].around()
    return next((d for d in around if all(node in d.nodes for node in domain.nodes)), None)


def age_seconds(leader: LeaderState, meter: Meter) -> float | None:
    return round(leader.now - meter.taken, 1) if math.isfinite(meter.taken) else None
