"""Speaks for a cluster's nodes, but for those that a discovery service speaks for."""

import asyncio
import dataclasses
import itertools
import math
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from wattshed import NodeStatus, subjects
from wattshed._transport.bus import Bus, Delivery, encode
from wattshed.messages import Inventory, RollCall
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed.subjects import Route

_TURNS = 50
_SILENCE_SECONDS = 60
"""After this, discovery is taken to have been removed from a node, and not to be restarting."""


class _Card(msgspec.Struct):
    id: str
    limit_watts: float | None = None
    limit_range_watts: tuple[float, float] | None = None


class _Agent(msgspec.Struct):
    gpus: tuple[_Card, ...] = ()


class Discovered(msgspec.Struct):
    """The part of another's inventory that matters here."""

    node: str
    agents: tuple[_Agent, ...]
    host_id: str | None = None

    @property
    def cards(self) -> list[_Card]:
        return [card for agent in self.agents for card in agent.gpus]

    @property
    def ids(self) -> set[str]:
        return {card.id for card in self.cards}

    @property
    def sets_limits(self) -> bool:
        return any(card.limit_range_watts for card in self.cards)


_INVENTORY: Route[Any, None] = dataclasses.replace(subjects.INVENTORY, message=Discovered)  # type: ignore[arg-type]


class Heartbeats:
    """Every copy of the front end sends the same ones, so a failover loses no node.

    `version` rises with what is `discovered`.
    """

    def __init__(self, bus: Bus, name: str) -> None:
        self.discovered: dict[str, Discovered] = {}
        self.version = 0
        self._bus, self._name = bus, name
        self._heard_at: dict[str, float] = {}
        self._beats: dict[str, bytes] = {}
        self._cards: dict[str, set[str]] = {}
        self._up: set[str] = set()
        self._changed: set[str] = set()
        self._is_roll_call = False
        self._begun = asyncio.Event()

    def begin(self, listed: Iterable[NodeStatus]) -> None:
        """Not before it is known which nodes are another's, or it would be their rival."""
        for node in listed:
            if node.agents != (self._name,) and node.state != "lost":
                self._heard_at.setdefault(node.name, time.monotonic())
        self._begun.set()

    @property
    def nodes(self) -> set[str]:
        return set(self._beats)

    def put(self, inventory: Inventory, *, is_up: bool) -> None:
        """A node that is down is left to be lost, once it is known, since its base counts."""
        name, beat = inventory.node, encode(inventory)
        if name not in self._beats or (
            is_up and (name not in self._up or beat != self._beats[name])
        ):
            self._changed.add(name)
        self._beats[name], self._cards[name] = beat, {card.id for card in inventory.cards}
        (self._up.add if is_up else self._up.discard)(name)

    def remove(self, node: str) -> None:
        for known in (self._beats, self._cards, self._heard_at, self.discovered):
            known.pop(node, None)
        self._up.discard(node)

    def cards(self, node: str) -> set[str]:
        """The ids that it has now. The allocator also lists booked ones that it no longer has."""
        if node in self.discovered:
            return self.discovered[node].ids
        return set() if node in self._heard_at else self._cards.get(node, set())

    async def run(self) -> None:
        self._bus.on_reconnect.append(self._call_the_roll)
        async with (
            self._bus.listen(_INVENTORY, self._on_inventory),
            self._bus.listen(subjects.ROLL_CALL, self._on_roll_call),
        ):
            await self._begun.wait()
            for turn in itertools.cycle(range(_TURNS)):
                await self._send(turn)
                await asyncio.sleep(HEARTBEAT_SECONDS / _TURNS)

    async def _send(self, turn: int) -> None:
        in_turn = self._beats if self._is_roll_call else list(self._beats)[turn::_TURNS]
        due = self._up.intersection(in_turn) | self._changed
        self._is_roll_call, self._changed = False, set()
        for name in due:
            if name in self._beats and not self._is_anothers(name):
                subject = subjects.INVENTORY.subject(self._bus.options.prefix, name)
                await self._bus.send(subject, self._beats[name])

    def _is_anothers(self, name: str) -> bool:
        """Silence while the bus is away says nothing of discovery."""
        if name in self._heard_at and not self._bus.nats.is_connected:
            self._heard_at[name] = time.monotonic()
        if time.monotonic() - self._heard_at.get(name, -math.inf) < _SILENCE_SECONDS:
            return True
        if self._heard_at.pop(name, None) and self.discovered.pop(name, None):
            self.version += 1
        return False

    async def _on_inventory(self, delivery: Delivery[Discovered]) -> None:
        heard, prefix = delivery.message, self._bus.options.prefix
        is_its_own = delivery.subject == subjects.INVENTORY.subject(prefix, heard.node)
        if heard.host_id != self._name and is_its_own:
            self._heard_at[heard.node] = time.monotonic()
            if self.discovered.get(heard.node) != heard:
                self.discovered[heard.node] = heard
                self.version += 1

    async def _on_roll_call(self, _: Delivery[RollCall]) -> None:
        self._call_the_roll()

    def _call_the_roll(self) -> None:
        self._is_roll_call = True
