"""Takes in what nodes say of themselves, and forgets those that an operator removes."""

from msgspec.structs import replace

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import Inventory, MeterRef, NodeRef, Removed
from wattshed_services.allocator.engine.handlers import (
    booking,
    liveness,
    moves,
    notifications,
    readings,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model import records
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import Changed, NodeRemoved, NodeSeen
from wattshed_services.allocator.engine.model.workloads import WorkloadState


def hear(leader: LeaderState, inventory: Inventory) -> None:
    node = leader.state.nodes.get(inventory.node)
    if node and _is_rival(node, inventory):
        return _note_rival(leader, node, inventory)
    if node is None or node.inventory != inventory:
        inventory = node.keeping_booked_cards(inventory) if node else inventory
        if node is None or node.inventory != inventory:
            node = _record(leader, node, inventory)
    return liveness.mark_heard(leader, node)


def remove(leader: LeaderState, ref: NodeRef) -> Removed:
    node = leader.state.nodes.get(ref.node)
    if node is None:
        return Removed(False)
    tenants = list(dict.fromkeys(name for name, _, _ in node.bookings))
    if tenants and not ref.force:
        raise InvalidRequest(
            f"{node.name} still has shards of {', '.join(tenants[:5])}; drain it first, "
            "or if it is gone for good, free them with --force",
            "in_use",
        )
    for workload in (leader.state.workloads[name] for name in tenants):
        booking.alter(
            leader, workload, _without(workload, node.name), f"node {node.name} is removed"
        )
    readings.remove_meter(leader, MeterRef(f"node:{node.name}"))
    leader.commit(NodeRemoved(node.name))
    leader.notify("node.removed", f"{node.name} is removed", domain=f"node:{node.name}")
    return Removed(True)


def _record(leader: LeaderState, node: Node | None, inventory: Inventory) -> Node:
    seen, name = NodeSeen(inventory), inventory.node
    encoded = records.encode(seen)
    if len(encoded) > leader.surroundings.max_bytes:
        raise InvalidRequest(f"the inventory of {name} is too large to store; trim it", "too_large")
    if node is None:
        if len(leader.state.nodes) >= limits.NODES:
            raise InvalidRequest(f"a cell has at most {limits.NODES:,} nodes; start another cell")
        leader.commit(seen, encoded)
        leader.last_joined = leader.now
        leader.notify("node.joined", f"{name} has joined", domain=f"node:{name}")
        return leader.state.nodes[name]
    before = node.inventory
    replanned = [node] if _as_planned(before) != _as_planned(inventory) else []
    with readings.keeping_peaks(leader, replanned):
        leader.commit(seen, encoded)
    if _as_launched(before) != _as_launched(inventory):
        leader.notify("node.changed", f"{name} has changed", domain=f"node:{name}")
        notifications.note_change_of(leader, node, f"the devices of {name} have changed")
    return node


def _as_planned(inventory: Inventory) -> object:
    """What decides how much its shards count, and under which meters."""
    return inventory.labels, {card.id: card.limit_watts for card in inventory.cards}


def _as_launched(inventory: Inventory) -> object:
    """What a controller sees of an inventory in its placements."""
    cards = [replace(card, busy=False) for card in inventory.cards]
    return inventory.address, cards, [agent.cores for agent in inventory.agents]


def _is_rival(node: Node, inventory: Inventory) -> bool:
    """A name stays with its host for as long as that host speaks."""
    return node.state == "ready" and inventory.host_id != node.inventory.host_id


def _note_rival(leader: LeaderState, node: Node, inventory: Inventory) -> None:
    known = node.rival and leader.now - node.rival[1] <= leader.state.policy.lost_seconds
    node.rival = (inventory.address or inventory.host_id or "another host", leader.now)
    if not known:
        message = f"{node.rival[0]} also claims the name {node.name}, and is ignored; rename one"
        leader.notify("node.conflict", message, domain=f"node:{node.name}")


def _without(workload: WorkloadState, node: str) -> Changed:
    """Free a workload's shards on a node. Their fellows elsewhere are asked to stop."""
    hit = [r for r in workload.replicas.values() if any(a.node == node for a in r.allocations)]
    rests = {r.id: tuple(one for one in r.allocations if one.node != node) for r in hit}
    put = (replace(r, state="stopping", allocations=rests[r.id]) for r in hit if rests[r.id])
    gone = tuple(replica.id for replica in hit if not rests[replica.id])
    remnants, pending = moves.vacated(workload, hit, "lost")
    return Changed(workload.name, (*put, *remnants), gone, pending=pending)
