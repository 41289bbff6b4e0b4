"""Simulated hosts obey at once, and keep their limits in memory."""

import asyncio
from collections.abc import Sequence

from wattshed._transport.bus import Bus
from wattshed.messages import CardPower, CardReport, Inventory, Limits
from wattshed_services.discovery.limits.protocol import send_report

_SENT_AT_ONCE = 256


class SimulatedHosts:
    """`nodes` are those whose cards have a range."""

    def __init__(self, bus: Bus, inventories: Sequence[Inventory]) -> None:
        self._bus = bus
        self._hosts = {i.node: host for i in inventories if (host := _SimulatedHost(i)).limits}
        self.nodes = list(self._hosts)
        self._unanswered: set[str] = set()
        self._due = asyncio.Event()

    def obey(self, command: Limits) -> None:
        self._hosts[command.node].obey(command)
        self._unanswered.add(command.node)
        self._due.set()

    async def answer_commands(self) -> None:
        while await self._due.wait():
            self._due.clear()
            nodes, self._unanswered = list(self._unanswered), set()
            await self.report(nodes)

    async def report(self, nodes: list[str]) -> None:
        for count, node in enumerate(nodes, 1):
            await send_report(self._bus, self._hosts[node].report())
            if count % _SENT_AT_ONCE == 0:
                await asyncio.sleep(0)


class _SimulatedHost:
    """Each card is taken to run a job that uses all it may, so it draws its limit."""

    def __init__(self, inventory: Inventory) -> None:
        self._node, self._revision = inventory.node, 0
        self._ranges: dict[str, tuple[float, float]] = {}
        self.limits: dict[str, float] = {}
        for card in inventory.cards:
            if card.limit_range_watts:
                self._ranges[card.parent or card.id] = card.limit_range_watts
                self.limits[card.parent or card.id] = card.limit_watts or card.limit_range_watts[1]

    def obey(self, command: Limits) -> None:
        if command.revision > self._revision:
            self._revision = command.revision
            for board_id, (least, most) in self._ranges.items():
                if least <= command.limits.get(board_id, 0) <= most:
                    self.limits[board_id] = command.limits[board_id]

    def report(self) -> CardReport:
        cards = (CardPower(board_id, watts, watts) for board_id, watts in self.limits.items())
        return CardReport(self._node, self._revision, tuple(cards))
