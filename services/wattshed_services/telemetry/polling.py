"""Asks each meter at its interval, so that none waits for another."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from wattshed._transport import traces
from wattshed.messages import Draw
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
from wattshed_services.telemetry.meters.settings import Read, Shared
from wattshed_services.telemetry.meters.values import NoReading
from wattshed_services.telemetry.samples import Sample, mark_span

log = get_logger(__name__)

MOST_POLLS = 256
MOST_FAILING_POLLS = 128

_START_GAP_SECONDS = 0.01
_MOST_ERROR_CHARACTERS = 250


@dataclass(frozen=True)
class Meter:
    """`blank` is a reading with all but its value."""

    blank: Draw
    read: Read
    interval_seconds: float
    timeout_seconds: float


class Polling:
    """Meters whose last poll failed take turns among themselves, apart from those that work."""

    def __init__(self, meters: Sequence[Meter], take: Callable[[Sample], Awaitable[None]]) -> None:
        self._meters = meters
        self._take = take
        self._working = asyncio.Semaphore(MOST_POLLS)
        self._failing = asyncio.Semaphore(MOST_FAILING_POLLS)
        self._shared = Shared()

    async def run(self) -> None:
        """Poll until cancelled, even with no meter."""
        with self._shared:
            follows = (self._follow(meter, place) for place, meter in enumerate(self._meters))
            await race(asyncio.Event().wait(), *follows)

    async def _follow(self, meter: Meter, place: int) -> None:
        await asyncio.sleep(place * _START_GAP_SECONDS % meter.interval_seconds)
        error = None
        while True:
            async with self._failing if error else self._working:
                due = time.monotonic() + meter.interval_seconds
                sample = await self._poll(meter)
            if sample.draw.error != error:
                error = sample.draw.error
                _log_change(sample.draw)
            await self._take(sample)
            await asyncio.sleep(due - time.monotonic())

    async def _poll(self, meter: Meter) -> Sample:
        with traces.working("poll meter"):
            asked = time.monotonic()
            try:
                async with asyncio.timeout(meter.timeout_seconds):
                    watts = await meter.read(self._shared)
                sample = Sample(replace(meter.blank, watts=watts), asked)
            except Exception as failure:
                sample = Sample.of(replace(meter.blank, error=_explain(failure, meter)))
            mark_span(sample.draw)
        return sample


def _explain(failure: Exception, meter: Meter) -> str:
    if isinstance(failure, TimeoutError):
        return f"no answer in {meter.timeout_seconds:g} s; check the meter, or raise its timeout"
    if isinstance(failure, NoReading):
        words = "".join(
            c if c.isprintable() else " " for c in str(failure)[:_MOST_ERROR_CHARACTERS]
        )
        return " ".join(words.split())
    # A library's own words might quote a secret.
    return f"the poll failed with {type(failure).__name__}"


def _log_change(draw: Draw) -> None:
    if draw.error:
        log.warning("meter has no reading", domain=draw.domain, meter=draw.meter, cause=draw.error)
    else:
        log.info("meter reads again", domain=draw.domain, meter=draw.meter)
