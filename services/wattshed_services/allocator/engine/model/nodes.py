"""Nodes, their pools, and what is booked on them. The index is derived from this."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from wattshed.messages import Agent, Card, Inventory
from wattshed.units import parse_milli
from wattshed_services.allocator.engine.model.host_limits import HostLimits
from wattshed_services.allocator.engine.model.policy import LimitRange
from wattshed_services.allocator.engine.model.records import Allocation
from wattshed_services.allocator.engine.model.shapes import CardKind

NEVER = math.inf
LONG_AGO = -math.inf

_READING_DELAY_SECONDS = 30
_MOST_DEPARTED = 64
"""Forgetting a departed shard early only makes its last watts count as excess."""

RECUT = "its board was divided anew while part of it is booked"

Liveness = Literal["ready", "unheard", "lost"]


def board_of(card: Card) -> str:
    """What draws the power: the card, or the board that it is a slice, partition or die of."""
    return card.parent or card.id


@dataclass(slots=True, eq=False)
class Booking:
    """A shard on a node, with the times that readings are compared against."""

    workload: str
    replica: str
    allocation: Allocation
    placed_at: float
    ready_at: float = NEVER
    left_at: float = NEVER


@dataclass(slots=True, eq=False)
class Pool:
    """Cards, cores and memory that one shard may draw on, and how much of them is free.

    A card that is unhealthy, or cut into slices, has no `capacity`. Free amounts go negative if a
    host shrinks under its load.
    """

    node: "Node"
    agents: tuple[Agent, ...] = ()
    cards: tuple[Card, ...] = ()
    kinds: list[CardKind] = field(default_factory=list)
    boards: list[str] = field(default_factory=list)
    islands: list[int] = field(default_factory=list)
    capacity: list[int] = field(default_factory=list)
    free: list[int] = field(default_factory=list)
    millicores: int = 0
    memory_bytes: int = 0
    index: int = 0

    def stock(self, agents: tuple[Agent, ...], quantum: int, sliced: set[str | None]) -> None:
        """Take the agents' resources as all free."""
        self.agents, self.cards = agents, agents[0].gpus
        self.kinds = [
            CardKind(
                card.vendor,
                card.model,
                card.mig and card.mig.lower(),
                card.memory_bytes or 0,
                parse_milli(card.shares),
                quantum,
            )
            for card in self.cards
        ]
        self.boards = [board_of(card) for card in self.cards]
        self.islands = _islands(self.cards)
        self.capacity = [
            parse_milli(card.shares) if card.healthy and card.id not in sliced else 0
            for card in self.cards
        ]
        self.free = [
            c - parse_milli(card.used) for c, card in zip(self.capacity, self.cards, strict=True)
        ]
        self.millicores = parse_milli(agents[0].cpus)
        self.memory_bytes = agents[0].memory_bytes

    def least_busy_agent(self) -> str:
        if len(self.agents) == 1:
            return self.agents[0].id
        shards = Counter(booking.allocation.agent for booking in self.node.bookings.values())
        return min((agent.id for agent in self.agents), key=shards.__getitem__)


class Node:
    """A host. `departed` holds the shards that a lagging meter may still show."""

    def __init__(self, inventory: Inventory) -> None:
        self.name = inventory.node
        self.index = 0
        self.state: Liveness = "unheard"
        self.heard_at = LONG_AGO
        self.silent_since: float | None = None
        """While it is lost: the wall-clock time of its last heartbeat."""
        self.rival: tuple[str, float] | None = None
        """Another host that claims this name, and when it last did."""
        self.bookings: dict[tuple[str, str, int], Booking] = {}
        """By workload, replica and rank."""
        self.departed: deque[Booking] = deque(maxlen=_MOST_DEPARTED)
        self.limits: HostLimits | None = None
        """A leader has this for a host that offers to set power limits."""
        self.pools: list[Pool] = []
        self.stock(inventory)

    def stock(self, inventory: Inventory) -> None:
        """Take a new inventory, and count the bookings against it."""
        self.inventory = inventory
        self.quantum = parse_milli(inventory.quantum)
        self.vendors = sorted({card.vendor for card in inventory.cards})
        ranges = ((board_of(card), LimitRange.of(card)) for card in inventory.cards)
        self.limit_ranges = {board: limits for board, limits in ranges if limits}
        self.has_faults = not all(card.healthy for card in inventory.cards)
        groups = [inventory.agents] if inventory.shared else [(a,) for a in inventory.agents]
        if len(groups) != len(self.pools):
            self.pools = [Pool(self) for _ in groups]
        for pool, agents in zip(self.pools, groups, strict=True):
            pool.stock(agents, self.quantum, {card.parent for card in inventory.cards})
        self.slots = {
            card.id: (pool, slot) for pool in self.pools for slot, card in enumerate(pool.cards)
        }
        for booking in self.bookings.values():
            self._count(booking, -1)

    def card(self, card_id: str) -> Card:
        pool, slot = self.slots[card_id]
        return pool.cards[slot]

    def pool_of(self, allocation: Allocation) -> Pool:
        """Where a shard's cores count: with its agent, or if that is gone, with its cards."""
        if len(self.pools) > 1:
            for pool in self.pools:
                if pool.agents[0].id == allocation.agent:
                    return pool
        return self.slots[allocation.cards[0][0]][0] if allocation.cards else self.pools[0]

    def book(self, booking: Booking) -> None:
        self.bookings[booking.workload, booking.replica, booking.allocation.rank] = booking
        self._count(booking, -1)

    def unbook(self, workload: str, replica: str, rank: int) -> Booking:
        booking = self.bookings.pop((workload, replica, rank))
        self._count(booking, +1)
        return booking

    def note_departure(self, booking: Booking, now: float, lag_seconds: float) -> None:
        booking.left_at = now
        self.departed.append(booking)
        while self.departed[0].left_at < now - lag_seconds - _READING_DELAY_SECONDS:
            self.departed.popleft()

    def booked_shares(self) -> Counter[str]:
        booked: Counter[str] = Counter()
        for booking in self.bookings.values():
            booked.update(dict(booking.allocation.cards))
        return booked

    def holders(self, card_id: str) -> list[Booking]:
        return [b for b in self.bookings.values() if card_id in dict(b.allocation.cards)]

    def keeping_booked_cards(self, inventory: Inventory) -> Inventory:
        """The inventory, with nothing on offer that is booked under another id.

        A booked card that has vanished stays, as unhealthy. A board that was cut up anew under a
        booking is the same silicon, so its new slices are unhealthy too.
        """
        if not self.bookings or inventory == self.inventory:
            return inventory
        present, booked = {card.id for card in inventory.cards}, self.booked_shares()
        ghosts = [self.card(i) for i in booked if i not in present]
        taken = {board_of(ghost) for ghost in ghosts}
        taken |= {card.parent for card in inventory.cards if card.parent and card.parent in booked}
        if not taken:
            return inventory
        known = {agent.id for agent in inventory.agents}

        def restored(agent: Agent, first: bool) -> Agent:
            owners = ((ghost, self.slots[ghost.id][0].agents[0].id) for ghost in ghosts)
            back = [
                replace(ghost, healthy=False)
                for ghost, owner in owners
                if inventory.shared or owner == agent.id or (first and owner not in known)
            ]
            kept = [
                replace(card, healthy=False, fault=RECUT)
                if board_of(card) in taken and not self._was_healthy(card.id)
                else card
                for card in agent.gpus
            ]
            return replace(agent, gpus=(*kept, *sorted(back, key=lambda card: card.id)))

        agents = tuple(restored(agent, i == 0) for i, agent in enumerate(inventory.agents))
        return replace(inventory, agents=agents)

    def _was_healthy(self, card_id: str) -> bool:
        return card_id in self.slots and self.card(card_id).healthy

    def _count(self, booking: Booking, sign: int) -> None:
        allocation = booking.allocation
        pool = self.pool_of(allocation)
        pool.millicores += sign * allocation.millicores
        pool.memory_bytes += sign * allocation.memory_bytes
        for card_id, shares in allocation.cards:
            pool, slot = self.slots[card_id]
            pool.free[slot] += sign * shares


def _islands(cards: Sequence[Card]) -> list[int]:
    """By slot: a number that the cards joined by NVLink have in common."""
    island = list(range(len(cards)))
    slots = {card.id: slot for slot, card in enumerate(cards)}
    for slot, card in enumerate(cards):
        for peer in card.nvlink:
            mine, theirs = island[slot], island[slots.get(peer, slot)]
            if mine != theirs:
                island = [mine if number == theirs else number for number in island]
    return island
