"""The facility's state, one stored revision after another.

There is no leader. Each instance catches up before it writes, and the journal takes an append only
from a writer that has seen everything; one that loses the race works its change out again.
"""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable

from wattshed.errors import InvalidRequest, Unavailable
from wattshed_services.facility.changes import Outcome
from wattshed_services.store.entries import LostSlot, Store, encode
from wattshed_services.store.facility import CHANGES, Change, FacilityState
from wattshed_services.store.journal import Journal
from wattshed_services.store.upkeep import Upkeep

PATIENCE_SECONDS = 10.0
_TROUBLE_SECONDS = 1.1


class Revisions:
    def __init__(self, store: Store, state: FacilityState | None = None) -> None:
        self._state = state or FacilityState()
        self._journal = Journal(store, CHANGES, f"facility-{uuid.uuid4().hex}")
        self._upkeep = Upkeep(self._journal, self._state)
        self._lock = asyncio.Lock()

    @property
    def trouble(self) -> Unavailable | None:
        return self._journal.trouble

    @property
    def room(self) -> int:
        """The most bytes that a change may take."""
        return self._journal.room

    async def load(self) -> None:
        async with self._turn():
            await self._catch_up()

    async def write(self, work_out: Callable[[FacilityState], Outcome]) -> tuple[int, Outcome]:
        """Store what `work_out` makes of the newest state. Returns the revision that has it."""
        async with self._turn():
            while True:
                await self._catch_up()
                outcome = work_out(self._state)
                with contextlib.suppress(LostSlot):
                    if outcome.change:
                        await self._append(outcome.change)
                    return self._state.revision, outcome

    async def keep_up(self) -> None:
        """Put a snapshot in place of the journal, if that has grown long or is damaged."""
        async with self._turn():
            await self._upkeep.run_once()

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        # An append that is given up may land later. The next catch-up reads it like any other.
        try:
            async with asyncio.timeout(PATIENCE_SECONDS) as patience:
                watch = asyncio.create_task(self._cut_short(patience))
                try:
                    async with self._lock:
                        yield
                finally:
                    watch.cancel()
        except TimeoutError:
            raise self.trouble or Unavailable(
                f"JetStream has not stored the change in {PATIENCE_SECONDS:g} s, though it still "
                "may; check that the bus is up and has room, and try again"
            ) from None

    async def _cut_short(self, patience: asyncio.Timeout) -> None:
        """Where the cause is known, a caller should hear it before its own attempt times out."""
        while True:
            await asyncio.sleep(_TROUBLE_SECONDS)
            if self.trouble and not patience.expired():
                return patience.reschedule(0)

    async def _catch_up(self) -> None:
        await self._journal.catch_up(self._state.apply, self._state.reset)

    async def _append(self, change: Change) -> None:
        data = encode(change)
        if len(data) > self._journal.room:
            raise InvalidRequest(
                f"the change takes {len(data):,} bytes, and one append holds "
                f"{self._journal.room:,}; split it, or raise the server's max_payload",
                "too_large",
            )
        await self._journal.append([data])
        self._state.apply(change)
