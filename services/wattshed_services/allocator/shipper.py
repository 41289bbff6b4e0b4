"""Moves history from the ledger to its streams, without ever holding up a decision.

An item leaves the ledger only once its stream has it. A leader that dies between the two leaves
the item to be sent again, and the reader drops the copy by its number.
"""

import asyncio
from collections.abc import Callable, Sequence
from itertools import islice

from prometheus_client import Metric

from wattshed.errors import Unavailable
from wattshed_services.allocator.engine.io import HistoryLost, HistoryShipped, Input
from wattshed_services.allocator.engine.model.outbox import Outbox
from wattshed_services.allocator.ledger import Ledger
from wattshed_services.allocator.work import World
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
from wattshed_services.store.entries import batches
from wattshed_services.store.history import Lane, pack
from wattshed_services.store.history_streams import HistoryStore

log = get_logger(__name__)

MOST_WAITING_BYTES = {Lane.MAIN: 32 << 20, Lane.REFUSALS: 4 << 20}

WAITING_BYTES_WHEN_SHORT = 16 << 10
"""What waits is in every snapshot, so in a store that is filling it would take placements' room."""
_PARCEL_BYTES = 128 << 10
_REST_SECONDS = 0.1
_BURST = 10
"""So many messages go at once. After those, a rest lets more items gather in each."""
_RETRY_SECONDS = 0.25
_WARN_AFTER_SECONDS = 10.0


class Shipper:
    """One leader's. It tells the engine what has left the outboxes, through `step`."""

    def __init__(
        self,
        outboxes: Sequence[Outbox],
        ledger: Ledger,
        world: World,
        step: Callable[[Input], object],
        room: Callable[[], int],
    ) -> None:
        self._outboxes, self._ledger, self._world = outboxes, ledger, world
        self._step, self._room = step, room
        self._gaps = dict.fromkeys(Lane, 0)

    async def run(self) -> None:
        if store := self._world.history:
            await race(*(self._ship(store, lane) for lane in Lane))
        await asyncio.Event().wait()

    def metrics(self) -> list[Metric]:
        waiting = metrics.gauges("history_waiting_bytes", "History not yet in its stream.", "lane")
        for lane in Lane:
            waiting.add_metric([lane.name.lower()], self._outboxes[lane].size_bytes)
        gaps = (([lane.name.lower()], count) for lane, count in self._gaps.items())
        return [
            waiting,
            metrics.counters("history_gaps", "Times that history was given up.", ["lane"], gaps),
        ]

    async def _ship(self, store: HistoryStore, lane: Lane) -> None:
        outbox, clock = self._outboxes[lane], asyncio.get_running_loop().time
        warn_at: float | None = None
        streams_made: int | None = None
        rest_until = 0.0
        while True:
            # What the ledger has yet to store may never have happened.
            while (stored := self._ledger.history_stored[lane] - outbox.removed) <= 0:
                await self._ledger.appended.wait()
            parcel = next(batches(islice(outbox.items, stored), min(self._room(), _PARCEL_BYTES)))
            try:
                await store.publish(lane, pack(parcel))
            except Unavailable as error:
                warn_at = warn_at or clock() + _WARN_AFTER_SECONDS
                if clock() > warn_at:
                    log.warning("history waits in the ledger", cause=error.message)
                    warn_at = float("inf")
                is_short = error.code == "store_full" or self._world.room.warning
                self._bound(lane, error.message, WAITING_BYTES_WHEN_SHORT if is_short else None)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            warn_at = None
            is_to_a_new_stream = streams_made not in (None, store.streams_made)
            streams_made = store.streams_made
            self._step(HistoryShipped(lane, len(parcel), is_to_a_new_stream))
            self._bound(lane, "its stream is too slow")
            if len(parcel) == stored:
                rest_until = max(rest_until, clock() - _BURST * _REST_SECONDS) + _REST_SECONDS
                await asyncio.sleep(rest_until - clock())

    def _bound(self, lane: Lane, cause: str, most_bytes: int | None = None) -> None:
        if self._outboxes[lane].size_bytes > (most_bytes or MOST_WAITING_BYTES[lane]):
            if not self._gaps[lane]:
                log.error("giving up history, so that placing goes on", cause=cause)
            self._gaps[lane] += 1
            self._step(HistoryLost(lane, cause))
