"""The telemetry service: takes pushed and polled readings, and passes them to the allocator."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from wattshed import subjects
from wattshed._transport import traces
from wattshed._transport.bus import Bus, Delivery
from wattshed.errors import Unavailable
from wattshed.messages import Event, Pushed, Reading, RollCall
from wattshed_services.runtime.monitor import Service
from wattshed_services.runtime.tasks import race
from wattshed_services.telemetry.config import Config, load_config
from wattshed_services.telemetry.polling import Meter, Polling
from wattshed_services.telemetry.pusher import Pusher
from wattshed_services.telemetry.relay import Relay
from wattshed_services.telemetry.samples import LastSamples, Sample, mark_span

QUIET_SECONDS = 300

_QUEUE_GROUP = "telemetry"
_PATIENCE_SECONDS = 2  # below the time that `Client` gives one attempt
_MOST_UNANSWERED = 10_000
# Not every event: decoding each placement's would cost more than all the readings.
_REMOVALS = [
    dataclasses.replace(subjects.EVENT, path=f"event.{kind}.removed") for kind in ("meter", "node")
]


def prepare(config: Path | None) -> Callable[[Bus], Service]:
    """Read and check the file of meters, before any bus is touched."""
    loaded = load_config(config) if config else Config()
    if loaded.push_only:
        return lambda bus: Pusher(bus, loaded.meters)
    return lambda bus: Telemetry(bus, loaded.meters)


@dataclasses.dataclass(frozen=True, slots=True)
class _Asked:
    inbox: str
    counted: asyncio.Future[Pushed]
    deadline: float


class Telemetry:
    """Any number of instances can run: each push goes to one of them."""

    def __init__(
        self, bus: Bus, meters: Sequence[Meter] = (), quiet_seconds: float = QUIET_SECONDS
    ) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._quiet_seconds = quiet_seconds
        self._relay = Relay(bus)
        self._polling = Polling(meters, self._on_poll)
        self._last = LastSamples()
        self._unanswered: asyncio.Queue[_Asked] = asyncio.Queue(_MOST_UNANSWERED)

    async def run(self) -> None:
        bus = self._bus
        async with contextlib.AsyncExitStack() as stack:
            for route in _REMOVALS:
                await stack.enter_async_context(bus.listen(route, self._on_removal))
            await stack.enter_async_context(bus.listen(subjects.ROLL_CALL, self._on_roll_call))
            for pushes in (subjects.NODE_READING, subjects.DOMAIN_READING):
                await stack.enter_async_context(bus.listen(pushes, self._on_push, _QUEUE_GROUP))
                await bus.check_subscribed(pushes)
            bus.on_reconnect.append(self._repeat)
            stack.callback(bus.on_reconnect.remove, self._repeat)
            self.ready.set()
            stack.callback(self.ready.clear)
            await race(
                self._relay.run(), self._polling.run(), self._answer(), self._watch_for_silence()
            )

    async def _on_poll(self, sample: Sample) -> None:
        self._relay.add(sample)
        self._last.keep(sample)

    async def _on_push(self, delivery: Delivery[Reading]) -> None:
        reading, draw = delivery.message, delivery.message.draw()
        route = subjects.NODE_READING if reading.node else subjects.DOMAIN_READING
        self._bus.check_sender(route, delivery, reading.node or draw.domain)
        if draw.watts is None:
            draw.error = draw.error or "its sender pushed an unknown value"
        # A span costs as much as all the rest, so a bare publish makes do with its batch's.
        if delivery.headers or delivery.inbox:
            with traces.processing(route.pattern(self._bus.options.prefix), delivery.headers):
                mark_span(draw)
        sample = Sample.of(draw)
        if self._last.has(sample):
            sample = sample.repeated()
        self._relay.add(sample, self._promise(delivery.inbox) if delivery.inbox else None)
        self._last.keep(sample, pushed=True)

    def _promise(self, inbox: str) -> asyncio.Future[Pushed]:
        if self._unanswered.full():
            raise Unavailable("telemetry is overloaded; try again", "overloaded")
        loop = asyncio.get_running_loop()
        asked = _Asked(inbox, loop.create_future(), loop.time() + _PATIENCE_SECONDS)
        self._unanswered.put_nowait(asked)
        return asked.counted

    async def _answer(self) -> None:
        """Answers and deadlines both come in the order of the pushes, so one loop serves all."""
        while True:
            asked = await self._unanswered.get()
            try:
                async with asyncio.timeout_at(asked.deadline):
                    pushed = await asked.counted
            except TimeoutError:
                pushed = Pushed(False)
            await self._bus.answer(asked.inbox, pushed)

    async def _on_roll_call(self, _: Delivery[RollCall]) -> None:
        self._repeat()

    def _repeat(self) -> None:
        for sample in self._last:
            self._relay.add(sample.repeated())

    async def _on_removal(self, delivery: Delivery[Event]) -> None:
        event = delivery.message
        self._last.forget(event.domain, event.meter)
        self._relay.forget(event.domain, event.meter)

    async def _watch_for_silence(self) -> None:
        while True:
            await asyncio.sleep(self._quiet_seconds / 10)
            for notice in self._last.gone_quiet(self._quiet_seconds):
                self._relay.add(notice)
