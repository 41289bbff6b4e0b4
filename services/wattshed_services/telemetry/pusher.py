"""Telemetry on a GPU host: it polls, and pushes with no more rights than an agent has."""

import asyncio
from collections.abc import Sequence

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery
from wattshed.messages import Reading, RollCall
from wattshed_services.telemetry.polling import Meter, Polling
from wattshed_services.telemetry.samples import LastSamples, Sample


class Pusher:
    """Publishes only on the subjects of what it measures, and listens only to the roll call."""

    def __init__(self, bus: Bus, meters: Sequence[Meter]) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._polling = Polling(meters, self._take)
        self._last = LastSamples()

    async def run(self) -> None:
        async with self._bus.listen(subjects.ROLL_CALL, self._on_roll_call):
            await self._bus.check_subscribed(subjects.ROLL_CALL)
            self.ready.set()
            try:
                await self._polling.run()
            finally:
                self.ready.clear()

    async def _take(self, sample: Sample) -> None:
        self._last.keep(sample)
        await self._push(sample)

    async def _on_roll_call(self, _: Delivery[RollCall]) -> None:
        for sample in list(self._last):
            await self._push(sample)

    async def _push(self, sample: Sample) -> None:
        draw = sample.aged()
        level, _, name = draw.domain.partition(":")
        node, domain = (name, None) if level == "node" else (None, draw.domain)
        await self._bus.publish(
            subjects.NODE_READING if node else subjects.DOMAIN_READING,
            Reading(
                node, domain, draw.watts, draw.age_seconds, draw.meter, draw.cards_only, draw.error
            ),
            node or draw.domain,
            {"traceparent": draw.traceparent} if draw.traceparent else None,
        )
