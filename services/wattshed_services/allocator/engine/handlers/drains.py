"""How far a drain has come, and what one would do."""

from collections.abc import Iterator, Sequence
from itertools import islice

from wattshed import messages as m
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import liveness, rehearsal
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.handlers.warnings import matches_no_node
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import Allocation, Replica
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState

_MOVES_SHOWN = 25
_MOVES_LOOKED_AT = 1_000
_NODES_SHOWN = 8


def progress(leader: LeaderState, domain: Domain) -> m.Drain:
    tenants = _tenants(domain)
    return _drain([_move(leader, *pair) for pair in _replicas(leader, tenants)], len(tenants))


def preview(leader: LeaderState, hold: m.Hold) -> Sliced[m.HoldPreview]:
    outcomes: dict[str, rehearsal.Outcome] = {}
    if hold.drain and _find(leader, hold):
        liveness.require_startup(leader)
        scene, played = yield from rehearsal.rehearse(leader, lambda: _scene(leader, hold))
        pairs = zip(scene.moves, played, strict=True)
        outcomes = {move.old.id: outcome for (_, _, move), outcome in pairs if move.old}
    if (domain := _find(leader, hold)) is None:
        warning = matches_no_node(leader, "hold", hold.domain)
        return m.HoldPreview(hold.domain, 0, 0, warnings=(warning,))
    tenants, drain = _tenants(domain), None
    if hold.drain:
        replicas = _replicas(leader, tenants)
        moves = [_rehearsed(w, r, outcomes.get(r.id)) or _move(leader, w, r) for w, r in replicas]
        drain = _drain(moves, len(tenants))
    return m.HoldPreview(domain.name, len(domain.nodes), len(tenants), drain)


def _find(leader: LeaderState, hold: m.Hold) -> Domain | None:
    domain = leader.index.domains.by_name.get(hold.domain)
    return domain if domain and domain.nodes else None


def _scene(leader: LeaderState, hold: m.Hold) -> rehearsal.Scene:
    if (domain := _find(leader, hold)) is None:
        return rehearsal.Scene([])

    def must_leave(node: Node) -> bool:
        return node in domain.nodes or node.state == "lost" or node in leader.index.holds.draining

    moves, freed = [], list[Allocation]()
    for workload, replica in _replicas(leader, _tenants(domain)):
        if workload.by_index.head(replica.index) is replica:
            move = Move.of(leader, workload, replica, "drain", must_leave)
            moves.append((workload, workload.rules, move))
        else:  # it is on its way out already
            freed += replica.allocations
    return rehearsal.Scene(moves, freed, [domain])


def _rehearsed(
    workload: WorkloadState, replica: Replica, outcome: rehearsal.Outcome | None
) -> m.Move | None:
    if outcome is None or not (outcome.allocations or outcome.refusal):
        return None
    to, why = _nodes(outcome.allocations), rejections(outcome.refusal)
    if outcome.stops_first:
        return m.Move(workload.name, replica.id, "stopping", to, why)
    return m.Move(workload.name, replica.id, "blocked" if why else "replacing", to, why)


def _tenants(domain: Domain) -> list[tuple[str, str]]:
    return sorted({(name, replica) for node in domain.nodes for name, replica, _ in node.bookings})


def _replicas(
    leader: LeaderState, tenants: list[tuple[str, str]]
) -> Iterator[tuple[WorkloadState, Replica]]:
    for name, replica in islice(tenants, _MOVES_LOOKED_AT):
        workload = leader.state.workloads[name]
        yield workload, workload.replicas[replica]


def _move(leader: LeaderState, workload: WorkloadState, replica: Replica) -> m.Move:
    name, head = workload.name, workload.by_index.head(replica.index) or replica
    to = () if head is replica else _nodes(head.allocations)
    if replica.state == "stopping":
        return m.Move(name, replica.id, "stopping", to)
    if head is not replica:
        return m.Move(name, replica.id, "replacing", to)
    if blocked := leader.blocked.get(name):
        return m.Move(name, replica.id, "blocked", rejections=rejections(blocked.of(replica.index)))
    return m.Move(name, replica.id, "waiting")


def _nodes(allocations: Sequence[Allocation]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.node for one in allocations if not one.kept))[:_NODES_SHOWN]


def _drain(moves: list[m.Move], remaining: int) -> m.Drain:
    moves.sort(key=lambda move: move.state != "blocked")
    if not remaining:
        return m.Drain("drained", 0)
    blocked = moves[0].state == "blocked"
    return m.Drain("blocked" if blocked else "draining", remaining, tuple(moves[:_MOVES_SHOWN]))
