"""Pages of workloads, the line, teams, nodes, domains and meters."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from typing import TypeVar

import msgspec

from wattshed import limits
from wattshed import messages as m
from wattshed.units import MILLI, format_milli, parse_milli
from wattshed_services.allocator.engine.handlers import (
    dispatch,
    drains,
    teams,
    views,
    waiting,
    warnings,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.power import Power
from wattshed_services.allocator.engine.model.meters import Meter
from wattshed_services.allocator.engine.model.nodes import Node, Pool
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.records import Rules
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.line import FRONT

Item = TypeVar("Item")

_as_json = msgspec.json.Encoder().encode


def workloads(leader: LeaderState, query: m.WorkloadListing) -> Sliced[m.Page[m.Decision]]:
    if in_line := leader.queue.line.entries:
        entries = filter(None, map(in_line.get, _next_names(leader, query)))
        yield from waiting.explain(leader, list(entries))
    placed, due = leader.state.workloads, _next_names(leader, query)
    return _fill(leader, query, due, lambda name: views.decision(leader, placed[name]))


def line(leader: LeaderState, query: m.QueueListing) -> Sliced[m.Page[m.Decision]]:
    """Its pages follow one order, unless another listing begins meanwhile."""
    queue = leader.queue
    leader.state.index.sync(leader.wall)
    if query.team and query.team not in queue.line.sizes():
        teams.check(leader, Rules(team=query.team, priority=-limits.PRIORITY - 1))
    listing, _, last = (query.after or "").partition(":")
    if listing != str(queue.listed[0]):
        yield from dispatch.catch_up(leader)
        entries = yield from queue.line.sort(queue.order(leader.wall))
        queue.listed = queue.listed[0] + 1, entries
    number, ordered = queue.listed
    first = int(last) + 1 if last.isascii() and last.isdigit() and len(last) < 10 else 0
    later = ((f"{number}:{i}", ordered[i]) for i in range(first, len(ordered)))
    wanted = (pair for pair in later if query.team in (None, pair[1].rules.team))
    due = dict(islice((pair for pair in wanted if pair[1] in queue.line), query.limit + 1))
    yield from waiting.explain(leader, list(due.values()), forecast=FRONT)
    keys = [key for key, entry in due.items() if entry in queue.line]
    page = _fill(leader, query, keys, lambda key: views.decision(leader, due[key].workload))
    return m.Page(page.items, page.next or ([*due][-1] if len(due) > query.limit else None))


def quotas(leader: LeaderState, query: m.Listing) -> m.Page[m.TeamStatus]:
    by_name = teams.statuses(leader)
    return _page(leader, query, by_name, by_name.__getitem__, tuple(teams.warnings(leader)))


def _next_names(leader: LeaderState, query: m.WorkloadListing) -> list[str]:
    placed, names = leader.state.workloads, leader.sorted_names()
    later = (names[i] for i in range(bisect_right(names, query.after or ""), len(names)))
    present = (name for name, _ in groupby(later) if name in placed)
    if query.owner is not None:
        present = (name for name in present if placed[name].rules.owner == query.owner)
    return list(islice(present, query.limit + 1))


def nodes(leader: LeaderState, query: m.NodeListing) -> m.Page[m.NodeStatus]:
    names: Iterable[str] = leader.state.nodes
    if query.domain is not None:
        domain = leader.index.domains.by_name.get(query.domain)
        names = [node.name for node in domain.all_nodes] if domain else []
    return _page(leader, query, names, lambda name: _node(leader, leader.state.nodes[name]))


def domains(leader: LeaderState, query: m.Listing) -> m.Page[m.DomainStatus]:
    """A node is listed as a domain only where it has a budget or a hold of its own."""
    index = leader.index
    located = (
        d.name for d in index.domains.by_name.values() if d.level != "node" or d in index.power.caps
    )
    standing = warnings.of_facility(leader) if query.after is None else ()
    names = {*located, *index.holds.standing}
    return _page(leader, query, names, lambda name: _domain(leader, name), standing)


def meters(leader: LeaderState, query: m.Listing) -> m.Page[m.MeterStatus]:
    by_key = {f"{meter.domain}\t{meter.name}": meter for meter in leader.state.meters}
    return _page(leader, query, by_key, lambda key: _meter(leader, by_key[key]))


def recent(leader: LeaderState, query: m.Listing) -> m.Page[m.Event]:
    """A page's key is a position, so later pages shift as decisions are made."""
    by_key = {f"{position:04}": event for position, event in enumerate(leader.recent)}
    return _page(leader, query, by_key, by_key.__getitem__)


def _page(
    leader: LeaderState,
    query: m.Listing,
    keys: Iterable[str],
    view: Callable[[str], Item],
    notes: tuple[str, ...] = (),
) -> m.Page[Item]:
    after = query.after or ""
    due = heapq.nsmallest(query.limit + 1, (key for key in keys if key > after))
    return _fill(leader, query, due, view, notes)


def _fill(
    leader: LeaderState,
    query: m.Listing,
    due: list[str],
    view: Callable[[str], Item],
    notes: tuple[str, ...] = (),
) -> m.Page[Item]:
    """As many of the keys that are `due` as the limit and one message allow."""
    items: list[Item] = []
    room = leader.surroundings.max_bytes - len(_as_json(notes))
    for key in due[: query.limit]:
        item = view(key)
        room -= len(_as_json(item)) + 1
        if items and room < 0:
            break
        items.append(item)
    return m.Page(tuple(items), due[len(items) - 1] if len(items) < len(due) else None, notes)


def _node(leader: LeaderState, node: Node) -> m.NodeStatus:
    index = leader.index
    labels, within, _, _ = index.domains.of[node]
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
        held_by=tuple(domain.name for domain in within if domain in index.holds.in_force),
        warnings=tuple(warnings.of_node(leader, node)),
    )


def _cards(leader: LeaderState, pool: Pool) -> list[m.CardStatus]:
    holders: dict[str, dict[str, None]] = {}
    for booking in pool.node.bookings.values():
        for card_id, _ in booking.allocation.cards:
            holders.setdefault(card_id, {})[booking.workload] = None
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


def _domain(leader: LeaderState, name: str) -> m.DomainStatus:
    index, power, control = leader.index, leader.index.power, leader.control
    holds = tuple(index.holds.standing.get(name, ()))
    domain = index.domains.by_name.get(name)
    if domain is None:
        held = any(not hold.start or hold.start.timestamp() <= leader.wall for hold in holds)
        return m.DomainStatus(name, 0, None, held, holds=holds)
    cap, parent = power.caps.get(domain), _parent(leader, domain)
    has_control, cap = (
        cap is not None and cap.control,
        cap if cap and cap.cap_watts < math.inf else None,
    )
    counted, steered = power.planned(domain) + power.above_plan(domain), control.net_in(domain)
    read = (meter for meter in leader.state.meters.of(name).values() if meter.watts is not None)
    latest = max(read, key=lambda meter: meter.taken, default=None)
    around = (domain, *([parent, *parent.around()] if parent else ()))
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
        reading_age_seconds=_age(leader, latest) if latest else None,
        stale=bool(power.excess.of(domain).stale),
        holds=holds,
        drain=drains.progress(leader, domain) if domain in index.holds.drains else None,
        timed_caps=tuple(one.hold for one in index.calendar.caps if one.hold.domain == name),
        control=has_control,
        steered_watts=to_watts(max(steered, 0)),
        over_watts=to_watts(max(counted + steered - cap.limit_units, 0)) if cap else 0,
    )


def _parent(leader: LeaderState, domain: Domain) -> Domain | None:
    """Where a tree shows it: a PDU under the smallest domain that has all its nodes."""
    if domain.level != "pdu" or not domain.nodes:
        return next(iter(domain.around()), None)
    of = leader.index.domains.of
    around = of[next(iter(domain.nodes))].domains[-1].around()
    return next((d for d in around if all(node in d.nodes for node in domain.nodes)), None)


def _meter(leader: LeaderState, meter: Meter) -> m.MeterStatus:
    power, domain = leader.index.power, leader.index.domains.by_name.get(meter.domain)
    own = power.excess.of_meter(meter, domain) if domain else meter.peak.units if meter.peak else 0
    own, counted = max(own, 0), power.above_plan(domain) if domain else 0
    return m.MeterStatus(
        meter.domain,
        meter.name,
        meter.watts,
        _age(leader, meter),
        meter.stale,
        to_watts(own),
        meter.cards_only,
        meter.error,
        to_watts(counted),
        None if own == counted else _why_it_differs(power, meter, domain),
    )


def _why_it_differs(power: Power, meter: Meter, domain: Domain | None) -> str:
    if domain is None:
        return "no node is in this domain"
    if meter.stale and not power.keeps_stale(domain):
        return "a stale meter does not count"
    if power.excess.is_by_parts(domain, power.keeps_stale(domain)):
        return "the meters within it show more"
    if domain.partners:
        return "a PDU counts its partner's side too"
    return "another meter of this load shows more"


def _age(leader: LeaderState, meter: Meter) -> float | None:
    return round(leader.now - meter.taken, 1) if math.isfinite(meter.taken) else None
