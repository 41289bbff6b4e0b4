"""How far a drain has come, and what a hold, a drain or a feed outage would do."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from wattshed import messages as m
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import liveness, rehearsal
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.handlers.warnings import first_few, matches_no_node
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.records import Allocation, Replica
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState

_MOVES_SHOWN = 25
_MOVES_LOOKED_AT = 1_000
_NODES_SHOWN = 8


def progress(leader: LeaderState, domain: Domain) -> m.Drain:
    tenants = _tenants(leader.index.holds.drains[domain].nodes)
    return _drain([_move(leader, *pair) for pair in _replicas(leader, tenants)], len(tenants))


def of_node(leader: LeaderState, node: Node, with_moves: bool) -> m.Drain | None:
    if node not in leader.index.holds.draining:
        return None
    tenants = _tenants([node])
    drain = _drain([_move(leader, *pair) for pair in _replicas(leader, tenants)], len(tenants))
    return drain if with_moves else replace(drain, moves=())


def preview(leader: LeaderState, hold: m.Hold) -> Sliced[m.HoldPreview]:
    outcomes: dict[str, rehearsal.Outcome] = {}
    if hold.drain and _closed_by(leader, hold):
        liveness.require_startup(leader)
        scene, played = yield from rehearsal.rehearse(leader, lambda: _scene(leader, hold))
        pairs = zip(scene.moves, played, strict=True)
        outcomes = {move.old.id: outcome for (_, _, move), outcome in pairs if move.old}
    closed = _closed_by(leader, hold)
    nodes = {node for domain in closed for node in domain.nodes}
    tenants, drain = _tenants(nodes), None
    if hold.drain and closed:
        replicas = _replicas(leader, tenants)
        moves = [_rehearsed(w, r, outcomes.get(r.id)) or _move(leader, w, r) for w, r in replicas]
        drain = _drain(moves, len(tenants))
    unknown = (name for name in hold.domains if name not in {domain.name for domain in closed})
    warnings = first_few(matches_no_node(leader, "hold", name) for name in unknown)
    feeds = _feeds_left(leader, hold) if hold.feed_out else ()
    return m.HoldPreview(hold.domain, len(nodes), len(tenants), drain, tuple(warnings), feeds)


def _closed_by(leader: LeaderState, hold: m.Hold) -> list[Domain]:
    """Its domains, each with only the nodes that it would close."""
    domains = leader.index.domains
    known = [d for d in map(domains.by_name.get, hold.domains) if d and d.all_nodes]
    if hold.feed_out:
        return [domains.left_dark(pdu, _dark_with(leader, hold)) for pdu in known]
    return [domain.only(domain.all_nodes) for domain in known]


def _dark_with(leader: LeaderState, hold: m.Hold) -> frozenset[str]:
    start = max(hold.start.timestamp() if hold.start else 0, leader.wall)
    return leader.index.calendar.dark_at(start).union(hold.domains)


def _feeds_left(leader: LeaderState, hold: m.Hold) -> tuple[m.FeedLoad, ...]:
    """A PDU is counted as if one other feed had failed already, so only a second adds to it."""
    domains, power, dark = leader.index.domains, leader.index.power, _dark_with(leader, hold)
    added: Counter[Domain] = Counter()
    out = filter(None, map(domains.by_name.get, hold.domains))
    for node in dict.fromkeys(node for pdu in out for node in pdu.all_nodes):
        location, units = domains.of[node], power.plans[node].units
        live = [pdu for pdu in location.pdus if pdu.name not in dark]
        for pdu in live:
            added[pdu] += units // max(len(live) - 1, 1) - units // location.divisor(pdu)
    loads = []
    for pdu in sorted(added, key=lambda pdu: pdu.name):
        counted, cap = power.planned(pdu) + power.above_plan(pdu) + added[pdu], power.caps.get(pdu)
        limit = cap.limit_units if cap and cap.cap_watts < math.inf else None
        is_over = limit is not None and counted > limit
        loads.append(m.FeedLoad(pdu.name, to_watts(counted), limit and to_watts(limit), is_over))
    return tuple(loads)


def _scene(leader: LeaderState, hold: m.Hold) -> rehearsal.Scene:
    closed = _closed_by(leader, hold)
    nodes = {node for domain in closed for node in domain.nodes}

    def must_leave(node: Node) -> bool:
        return node in nodes or node.state == "lost" or node in leader.index.holds.draining

    moves, freed = [], list[Allocation]()
    for workload, replica in _replicas(leader, _tenants(nodes)):
        if workload.by_index.head(replica.index) is replica:
            move = Move.of(leader, workload, replica, "drain", must_leave)
            moves.append((workload, workload.rules, move))
        else:  # it is on its way out already
            freed += replica.allocations
    return rehearsal.Scene(moves, freed, closed)


def _rehearsed(
    workload: WorkloadState, replica: Replica, outcome: rehearsal.Outcome | None
) -> m.Move | None:
    if outcome is None or not (outcome.allocations or outcome.refusal):
        return None
    to, why = _nodes(outcome.allocations), rejections(outcome.refusal)
    if outcome.stops_first:
        return m.Move(workload.name, replica.id, "stopping", to, why)
    return m.Move(workload.name, replica.id, "blocked" if why else "replacing", to, why)


def _tenants(nodes: Iterable[Node]) -> list[tuple[str, str]]:
    return sorted({(name, replica) for node in nodes for name, replica, _ in node.bookings})


def _replicas(
    leader: LeaderState, tenants: list[tuple[str, str]]
) -> Iterator[tuple[WorkloadState, Replica]]:
    for name, replica in islice(tenants, _MOVES_LOOKED_AT):
        workload = leader.state.workloads[name]
        yield workload, workload.replicas[replica]


def _move(leader: LeaderState, workload: WorkloadState, replica: Replica) -> m.Move:
    name, head = workload.name, workload.by_index.head(replica.index) or replica
    to = () if head is replica else _nodes(head.allocations)
    blocked = leader.blocked.get(name)
    if replica.state == "stopping":
        is_owed = head is replica and replica.index in workload.pending
        why = rejections(blocked.of(replica.index)) if blocked and is_owed else ()
        return m.Move(name, replica.id, "stopping", to, why)
    if head is not replica:
        return m.Move(name, replica.id, "replacing", to)
    if blocked:
        return m.Move(name, replica.id, "blocked", rejections=rejections(blocked.of(replica.index)))
    return m.Move(name, replica.id, "waiting")


def _nodes(allocations: Sequence[Allocation]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.node for one in allocations if not one.kept))[:_NODES_SHOWN]


def _drain(moves: list[m.Move], remaining: int) -> m.Drain:
    moves.sort(key=lambda move: (move.state != "blocked", not move.is_stranded))
    if not remaining:
        return m.Drain("drained", 0)
    stranded, shown = sum(move.is_stranded for move in moves), tuple(moves[:_MOVES_SHOWN])
    blocked = moves[0].state == "blocked"
    return m.Drain("blocked" if blocked else "draining", remaining, shown, stranded)
