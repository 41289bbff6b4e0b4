"""Records what already runs. Holds and caps do not apply: only a double booking is refused."""

from collections.abc import Sequence

from wattshed.messages import Adoption, Decision
from wattshed.units import format_milli
from wattshed_services.allocator.engine.handlers import booking, liveness, moves, placing, views
from wattshed_services.allocator.engine.handlers.adopted import as_placed
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.nodes import RECUT, Node
from wattshed_services.allocator.engine.model.records import (
    Allocation,
    Placed,
    RejectionRecord,
    Replica,
)
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.explain import Records


def adopt(leader: LeaderState, adoption: Adoption) -> Decision:
    liveness.require_startup(leader)
    placing.check_not_spent(leader, adoption.name, adoption.request_id)
    known = leader.state.workloads.get(adoption.name)
    if known and adoption.request_id in known.status.request_ids:
        return views.decision(leader, known)  # it may have been moved since
    placed = as_placed(leader, adoption)
    leaving = {
        ref.name: old
        for ref in adoption.supersedes
        if (old := leader.state.workloads.get(ref.name)) and ref.uid in (None, old.uid)
    }
    if known and not leaving and _is_same(known, placed, exactly=adoption.uid is not None):
        placing.confirm_again(leader, known, adoption.request_id)
        return views.decision(leader, known)
    if known and adoption.uid and leader.state.epoch.paused:
        leaving[known.name] = known
    if known and known.name not in leaving:
        raise placing.conflict(adoption.name)
    transaction = Transaction(leader.index)
    for replica in (one for old in leaving.values() for one in old.replicas.values()):
        moves.evict(leader, transaction, replica.allocations)
    why = _double_booking(leader, transaction, placed.replicas) or booking.too_large(leader, placed)
    if why:
        asked = booking.Asked.of(placed)
        return booking.refuse(leader, adoption.name, placed.rules.owner, why, asked=asked)
    for old in leaving.values():
        newer = "a newer record of it" if old is known else adoption.name
        booking.free(leader, old, f"gives way to {newer}")
    view = booking.book(leader, placed)
    if placed.rules.keep_replicas or len(placed.replicas) > 1 or len(placed.templates) > 1:
        leader.to_reconcile[placed.name] = None
    return view


def _is_same(known: WorkloadState, placed: Placed, exactly: bool) -> bool:
    def places(replicas: Sequence[Replica]) -> list[object]:
        return [
            [(a.node, a.cards, a.millicores, a.memory_bytes) for a in replica.allocations]
            + ([replica.id, replica.state] if exactly else [])
            for replica in replicas
        ]

    return (
        places(list(known.replicas.values())) == places(placed.replicas)
        and known.rules == placed.rules
        and specs.same_template(known.current, placed.templates[0])
        and (not exactly or (known.uid, known.status.wanted) == (placed.uid, placed.status.wanted))
    )


def _double_booking(
    leader: LeaderState, transaction: Transaction, replicas: Sequence[Replica]
) -> Records:
    for allocation in (one for replica in replicas for one in replica.allocations):
        node = leader.state.nodes[allocation.node]
        pool = node.pool_of(allocation)
        for card, shares in allocation.cards:
            if text := _card_conflict(transaction, node, card, shares):
                return (RejectionRecord("gpu.booked", 1, node=node.name, text=text),)
        room = transaction.room(pool)
        for kind, need, have in (
            ("cpu", allocation.millicores, max(room.millicores, 0)),
            ("memory", allocation.memory_bytes, max(room.memory_bytes, 0)),
        ):
            if need > have:
                tentative = transaction.changes(node)
                return (
                    RejectionRecord(kind, 1, None, node.name, (need, have), "", None, tentative),
                )
        transaction.allocate(transaction.assign(allocation, pool))
    return ()


def _card_conflict(transaction: Transaction, node: Node, card_id: str, shares: int) -> str | None:
    """An unhealthy card may be adopted, but no card whose silicon is also on offer as another."""
    pool, slot = node.slots[card_id]
    card = pool.cards[slot]
    parts = [other.id for other in node.inventory.cards if other.parent == card_id]
    if parts and not node.holders(card_id):
        return f"{card_id} of {node.name} is divided into {', '.join(parts[:3])}; adopt those"
    if card.fault == RECUT or card.parent in _booked(transaction.allocations(node)):
        board = [c.id for c in node.inventory.cards if {c.id, c.parent} & {card.parent or card.id}]
        holders = _holders(node, [*board, card.parent or card.id])
        return f"{card_id} of {node.name} is on a board that is booked under other ids{holders}"
    free = transaction.room(pool).free[slot] + pool.kinds[slot].capacity - pool.capacity[slot]
    if shares > free:
        return (
            f"{card_id} of {node.name} has {format_milli(max(free, 0))} free, "
            f"not {format_milli(shares)}{_holders(node, [card_id])}"
        )
    return None


def _booked(allocations: Sequence[Allocation]) -> set[str]:
    return {card for allocation in allocations for card, _ in allocation.cards}


def _holders(node: Node, cards: Sequence[str]) -> str:
    names = sorted({booking.workload for card in cards for booking in node.holders(card)})
    return f": it is booked by {', '.join(names[:3])}" if names else ""
