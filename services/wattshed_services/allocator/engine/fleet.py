"""Nodes, their pools, and what is booked on them. Every array elsewhere is derived from this."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from wattshed.messages import Agent, Card, Inventory
from wattshed.units import parse_milli
from wattshed_services.allocator.engine.demand import CardKind, Shape
from wattshed_services.allocator.engine.records import Grant
from wattshed_services.allocator.engine.search.affinity import islands

NEVER = math.inf
LONG_AGO = -math.inf

_READING_DELAY_SECONDS = 30
_MOST_DEPARTED = 64
"""Forgetting a departed shard early only makes its last watts count as excess."""

Liveness = Literal["ready", "unheard", "lost"]


def board_of(card: Card) -> str:
    """What draws the power: the card, or the board that it is a slice, partition or die of."""
    return card.parent or card.id


@dataclass(slots=True, eq=False)
class Booking:
    """A shard on a node, with the times that readings are compared against."""

    workload: str
    replica: str
    grant: Grant
    shape: Shape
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
        self.islands = islands(self.cards)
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
        shards = Counter(booking.grant.agent for booking in self.node.bookings.values())
        return min((agent.id for agent in self.agents), key=shards.__getitem__)


class Node:
    """A host. `departed` holds the shards that a lagging meter may still show."""

    def __init__(self, inventory: Inventory) -> None:
        self.name = inventory.node
        self.index = 0
        self.state: Liveness = "unheard"
        self.heard_at = LONG_AGO
        self.rival: tuple[str, float] | None = None
        """Another host that claims this name, and when it last did."""
        self.bookings: dict[tuple[str, str], Booking] = {}
        self.departed: deque[Booking] = deque(maxlen=_MOST_DEPARTED)
        self.pools: list[Pool] = []
        self.stock(inventory)

    def stock(self, inventory: Inventory) -> None:
        """Take a new inventory, and count the bookings against it."""
        self.inventory = inventory
        self.quantum = parse_milli(inventory.quantum)
        self.vendors = sorted({card.vendor for card in inventory.cards})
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

    def pool_of(self, grant: Grant) -> Pool:
        """Where a shard's cores count: with its agent, or if that is gone, with its cards."""
        if len(self.pools) > 1:
            for pool in self.pools:
                if pool.agents[0].id == grant.agent:
                    return pool
        return self.slots[grant.cards[0][0]][0] if grant.cards else self.pools[0]

    def book(self, booking: Booking) -> None:
        self.bookings[booking.workload, booking.replica] = booking
        self._count(booking, -1)

    def unbook(self, workload: str, replica: str) -> Booking:
        booking = self.bookings.pop((workload, replica))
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
            booked.update(dict(booking.grant.cards))
        return booked

    def keeping_booked_cards(self, inventory: Inventory) -> Inventory:
        """The inventory, plus each vanished card that is still booked, as unhealthy."""
        if not self.bookings or inventory == self.inventory:
            return inventory
        present = {card.id for card in inventory.cards}
        ghosts = [self.card(i) for i in self.booked_shares() if i not in present]
        if not ghosts:
            return inventory
        # A card that was cut up anew under a booking is the same silicon under other ids.
        taken = {board_of(ghost) for ghost in ghosts}
        known = {agent.id for agent in inventory.agents}

        def restored(agent: Agent, first: bool) -> Agent:
            owners = ((ghost, self.slots[ghost.id][0].agents[0].id) for ghost in ghosts)
            back = [
                replace(ghost, healthy=False)
                for ghost, owner in owners
                if inventory.shared or owner == agent.id or (first and owner not in known)
            ]
            kept = [
                replace(card, healthy=False)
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
        pool = self.pool_of(booking.grant)
        pool.millicores += sign * booking.shape.millicores
        pool.memory_bytes += sign * booking.shape.memory_bytes
        for card_id, shares in booking.grant.cards:
            pool, slot = self.slots[card_id]
            pool.free[slot] += sign * shares


def layout(inventory: Inventory) -> object:
    """The part of an inventory that arrays and domains are built on, which seldom changes."""
    cards = [
        [
            replace(card, name=None, visible_as=None, index=None, nvlink=(), busy=False, used=0)
            for card in agent.gpus
        ]
        for agent in inventory.pools
    ]
    cpus = [agent.cpus for agent in inventory.pools]
    return inventory.labels, inventory.quantum, inventory.base_watts, cards, cpus
