"""A real host's power limits, as the event loop sees them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial

from msgspec.structs import replace
from prometheus_client import Metric

from wattshed.messages import Card, Inventory, Limits
from wattshed_services.discovery.limits.limiter import Limiter, Outcome
from wattshed_services.hardware.gpus import off_loop
from wattshed_services.hardware.limit_driver import Board
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

REPORT_SECONDS = 1.0


class HostLimits:
    """Unless `enabled`, it only gives back the limits that an earlier run set."""

    def __init__(self, limiter: Limiter, *, enabled: bool) -> None:
        self.enabled = enabled
        self.outcome = limiter.first
        self._limiter = limiter
        self._boards: Sequence[Board] = ()
        self._wanted: frozenset[str] = frozenset()
        self._command: Limits | None = None
        self._due: asyncio.Event | None = None
        self._told: Sequence[str] = ()

    def follow(self, boards: Sequence[Board], cards: Sequence[Card]) -> None:
        """Take a scan's boards. One that no agent has is not ours to limit."""
        self._boards = boards
        self._wanted = frozenset(card.parent or card.id for card in cards if self.enabled)

    def describe(self, inventory: Inventory) -> Inventory:
        """A scan reads the limit in force. The inventory gives the full one, and the range."""

        def offered(card: Card) -> Card:
            if (offer := self.outcome.offers.get(card.parent or card.id)) is None:
                return card
            return replace(card, limit_watts=offer.full_watts, limit_range_watts=offer.range_watts)

        agents = (replace(a, gpus=tuple(map(offered, a.gpus))) for a in inventory.agents)
        return replace(inventory, agents=tuple(agents))

    def ask(self, command: Limits | None = None) -> None:
        """Have a round run now. Commands name every card, so of those that pile up one will do."""
        if command and (self._command is None or command.revision > self._command.revision):
            self._command = command
        if self._due:
            self._due.set()

    async def survey(self) -> None:
        """Read the ranges, and set nothing."""
        boards = [board for board in self._boards if board.id in self._wanted]
        self.outcome = await off_loop(partial(self._limiter.survey, boards))

    async def rounds(self) -> AsyncIterator[Outcome]:
        """For ever. While a driver hangs there are none, so nothing stale is reported."""
        due = self._due = asyncio.Event()
        while True:
            due.clear()
            command, self._command = self._command, None
            outcome = await off_loop(
                partial(self._limiter.round, self._boards, self._wanted, command)
            )
            for warning in outcome.warnings:
                if warning not in self._told:
                    log.warning("check this host's power limits", cause=warning)
            self._told = outcome.warnings
            yield outcome
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REPORT_SECONDS):
                    await due.wait()

    def metrics(self) -> list[Metric]:
        outcome = self.outcome
        limit = metrics.gauges("card_limit_watts", "A card's power limit, as read back.", "card")
        full = metrics.gauges("card_full_limit_watts", "Its limit with none set.", "card")
        draw = metrics.gauges("card_draw_watts", "What a controlled card draws.", "card")
        for card in outcome.cards:
            limit.add_metric([card.id], card.limit_watts)
            full.add_metric([card.id], outcome.offers[card.id].full_watts)
            if card.watts is not None:
                draw.add_metric([card.id], card.watts)
        missing = self._wanted - {card.id for card in outcome.cards}
        return [
            limit,
            full,
            draw,
            metrics.gauge("host_limits_revision", "The last command obeyed.", outcome.revision),
            metrics.gauge(
                "host_uncontrolled_cards", "Cards whose limit cannot be read or set.", len(missing)
            ),
            metrics.counters(
                "host_limit_commands",
                "Commands to set power limits.",
                ["outcome"],
                (([name], count) for name, count in outcome.commands.items()),
            ),
            metrics.counters(
                "host_limit_settings",
                "Attempts to change one card's power limit.",
                ["outcome"],
                (([name], count) for name, count in outcome.settings.items()),
            ),
        ]
