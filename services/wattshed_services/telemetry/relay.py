"""Passes readings to the allocator in batches, and holds them while none answers."""

import asyncio
import contextlib
from collections import deque
from dataclasses import dataclass

from wattshed import subjects
from wattshed._transport import traces
from wattshed._transport.bus import Bus
from wattshed.errors import Denied, Unavailable, WattshedError
from wattshed.messages import Draws, Pushed, Taken
from wattshed_services.runtime.logs import get_logger
from wattshed_services.telemetry.samples import Sample

log = get_logger(__name__)

MOST_QUEUED = 50_000

_GATHER_SECONDS = 0.2
_ANSWER_SECONDS = 3
_RETRY_SECONDS = 0.25
_MOST_IN_BATCH = 250
_MOST_DRAW_BYTES = 4_096  # two names and an error, each at its limit and escaped


@dataclass(frozen=True, slots=True)
class _Queued:
    sample: Sample
    counted: asyncio.Future[Pushed] | None


class Relay:
    """One batch is in flight at a time, so a meter's readings arrive in order.

    Every reading goes, not only a meter's last: the allocator counts peaks. Sending one twice is
    harmless, as the allocator ignores what is no newer than it has.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._queue: deque[_Queued] = deque(maxlen=MOST_QUEUED)
        self._sending: list[_Queued] = []
        self._filled = asyncio.Event()
        self._urgent = asyncio.Event()
        self._trouble: str | None = None

    def add(self, sample: Sample, counted: asyncio.Future[Pushed] | None = None) -> None:
        """Queue a reading. One with `counted` goes at once, and is told the allocator's answer."""
        if len(self._queue) == self._queue.maxlen:
            self._bus.faults["reading_dropped"] += 1
        self._queue.append(_Queued(sample, counted))
        self._filled.set()
        if counted:
            self._urgent.set()

    def forget(self, domain: str | None, meter: str | None) -> None:
        """Drop what waits from a meter that was removed, or it would come back."""
        kept = (item for item in self._queue if not item.sample.is_from(domain, meter))
        self._queue = deque(kept, self._queue.maxlen)
        self._sending = [item for item in self._sending if not item.sample.is_from(domain, meter)]

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GATHER_SECONDS):
                    await self._urgent.wait()
            self._filled.clear()
            self._urgent.clear()
            # What comes meanwhile waits for the next round, to gather with others.
            for _ in range(0, len(self._queue), size := self._batch_size()):
                self._sending = [self._queue.popleft() for _ in range(min(size, len(self._queue)))]
                await self._deliver()

    async def _deliver(self) -> None:
        with traces.working("relay readings"):
            traceparent = traces.traceparent()
            for item in self._sending:
                item.sample.draw.traceparent = item.sample.draw.traceparent or traceparent
            while self._sending:
                await self._send()

    def _batch_size(self) -> int:
        return max(1, min(_MOST_IN_BATCH, self._bus.max_bytes // _MOST_DRAW_BYTES))

    async def _send(self) -> None:
        """One attempt. The batch stays only if another attempt could succeed."""
        sent = self._sending
        draws = Draws(tuple(item.sample.aged() for item in sent))
        try:
            taken = await self._bus.request(subjects.DRAW, draws, "", _ANSWER_SECONDS)
        except (Unavailable, Denied) as error:
            self._note(error.message)
            await asyncio.sleep(_RETRY_SECONDS)
            return
        except WattshedError as error:
            self._note(error.message)
            self._bus.faults["reading_dropped"] += len(draws.draws)
            taken = Taken(False)
        else:
            self._note(None if taken.counted else "it is at a limit on meters; remove some")
        doubts = {doubt.position: doubt for doubt in taken.doubts}
        for position, item in enumerate(sent):
            if item.counted and not item.counted.done():
                doubt = doubts.get(position)
                counted = doubt.counted if doubt else taken.counted
                item.counted.set_result(Pushed(counted, (doubt.warning,) if doubt else ()))
        self._sending = []

    def _note(self, trouble: str | None) -> None:
        """Log each change, and not each batch."""
        if trouble and trouble != self._trouble:
            log.warning("the allocator is not counting readings", cause=trouble)
        elif self._trouble and not trouble:
            log.info("the allocator counts readings")
        self._trouble = trouble
