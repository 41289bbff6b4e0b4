"""What Wattshed has booked for the cluster, from its stream of changes and from its answers."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from wattshed import Client, Decision, LedgerRewound, Unavailable, Workload
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_RELEASES_REMEMBERED = 50_000
_UNCONFIRMED_SECONDS = 30
_PART_OF_THE_TIME_ON_THE_LINE = 0.05


@dataclass
class Booking:
    """`asked` is the spec that this process last sent for it. Times are monotonic."""

    decision: Decision
    seen_at: float
    is_streamed: bool
    asked: Workload | None = None
    vacant_since: float | None = None


class Bookings:
    """An answer and the stream can overtake each other, so an answer only tells of a new uid."""

    def __init__(self, client: Client, owner: str, on_workload: Callable[[str], None]) -> None:
        self.by_name: dict[str, Booking] = {}
        self.synced = False
        self._client, self._owner, self._on_workload = client, owner, on_workload
        self._released: OrderedDict[str | None, None] = OrderedDict()
        self._line: dict[str | None, Decision] = {}

    async def follow(self) -> None:
        while True:
            try:
                async with contextlib.aclosing(self._client.changes(self._owner)) as changes:
                    async for decisions in changes:
                        for decision in decisions:
                            self._take(decision)
                        self.synced = True
            except LedgerRewound:
                log.warning("the cell was restored or wiped; adopting what runs")
                self.synced = False
                self._released.clear()
                for name in list(self.by_name):
                    self._drop(name)

    async def follow_the_line(self, seconds: float) -> None:
        """A position or a reason that changes is no event. A long line is read less often."""
        while True:
            began = time.monotonic()
            if any(booking.decision.waiting for booking in self.by_name.values()):
                with contextlib.suppress(Unavailable):
                    self._line = {decision.uid: decision for decision in await self._client.queue()}
            took = time.monotonic() - began
            await asyncio.sleep(max(seconds, min(took / _PART_OF_THE_TIME_ON_THE_LINE, 30)))

    def explained(self, decision: Decision) -> Decision:
        """A waiting workload with its latest reasons."""
        return self._line.get(decision.uid, decision)

    def answered(self, decision: Decision, asked: Workload | None = None) -> None:
        known = self.by_name.get(decision.workload)
        if known and known.decision.uid == decision.uid:
            known.asked = asked
        elif decision.uid not in self._released:
            self.by_name[decision.workload] = Booking(decision, time.monotonic(), False, asked)
        self._on_workload(decision.workload)

    def released(self, decision: Decision) -> None:
        self._released[decision.uid] = None
        if len(self._released) > _RELEASES_REMEMBERED:
            self._released.popitem(last=False)
        known = self.by_name.get(decision.workload)
        if known and known.decision.uid == decision.uid:
            self._drop(decision.workload)

    def forget_what_was_asked(self) -> None:
        """Another copy leads, and may ask for something else."""
        for booking in self.by_name.values():
            booking.asked = None

    def drop_unconfirmed(self) -> None:
        """What came and went within a gap in the stream, the stream never tells of."""
        long_ago = time.monotonic() - _UNCONFIRMED_SECONDS
        for name, booking in list(self.by_name.items()):
            if not booking.is_streamed and booking.seen_at < long_ago:
                self._drop(name)

    def _take(self, decision: Decision) -> None:
        if decision.released or decision.uid in self._released:
            self.released(decision)
            return
        known, now = self.by_name.get(decision.workload), time.monotonic()
        if known and known.decision.uid == decision.uid:
            known.decision = _merged(known.decision, decision)
            known.seen_at, known.is_streamed = now, True
        else:
            self.by_name[decision.workload] = Booking(decision, now, True)
        self._on_workload(decision.workload)

    def _drop(self, name: str) -> None:
        del self.by_name[name]
        self._on_workload(name)


def _merged(known: Decision, change: Decision) -> Decision:
    if not change.partial:
        return change
    replicas = {replica.id: replica for replica in (*known.replicas, *change.replicas)}
    kept = tuple(replica for replica in replicas.values() if replica.id not in change.gone)
    return replace(change, replicas=kept, partial=False, gone=())
