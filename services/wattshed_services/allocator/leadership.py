"""Follows the ledger as a standby, and takes over when it falls silent.

Silence is only a hint for when to try. What makes a leader is that its epoch record got the next
slot; from then on, every append of the old leader fails.
"""

import asyncio
import contextlib
from itertools import count

from msgspec.structs import replace

from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import Inventory
from wattshed_services.allocator.engine.model.format1 import RECORDS, AnyRecord
from wattshed_services.allocator.engine.model.records import Epoch, encode
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.facility_feed import FacilityFeed
from wattshed_services.allocator.heartbeats import Heartbeats
from wattshed_services.allocator.term import BEAT_SECONDS, Failed, Term
from wattshed_services.allocator.work import World
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.entries import LostSlot, Store
from wattshed_services.store.journal import Journal

log = get_logger(__name__)

PATIENCE_SECONDS = 3 * BEAT_SECONDS

_POLL_SECONDS = 0.2
_RESIGN_SECONDS = 1.0


class Candidate:
    """One allocator. `name` must differ from that of every other, past or present."""

    def __init__(self, ledger: Store, facility: Store, world: World, name: str) -> None:
        self._store = ledger
        self._facility = FacilityFeed(facility, name)
        self._world = world
        self._name = name
        self._clock = asyncio.get_running_loop().time
        self._heartbeats = Heartbeats(self._clock())
        self.state = State()
        self.term: Term | None = None
        self._journal: Journal[AnyRecord] | None = None
        self._waiting_for: Unavailable | None = None
        self.following = False
        """Whether, as a standby, it has caught up behind a leader that is alive."""

    @property
    def trouble(self) -> Unavailable | None:
        """Why this allocator cannot answer, or cannot take over."""
        if self.term:
            return self.term.trouble
        return (self._journal and self._journal.trouble) or self._waiting_for

    def hear(self, inventory: Inventory) -> None:
        self._heartbeats.hear(inventory, self._clock())
        if self.term:
            self.term.wake()

    def reconnected(self) -> None:
        self._heartbeats.listening_since = self._clock()

    async def run(self) -> None:
        for attempt in count():
            # What a lost term decided but never stored must not live on, so all is read afresh.
            self._reset()
            seed = f"{self._name}/{attempt}"
            journal = self._journal = Journal(self._store, RECORDS, seed)
            await self._stand_by(journal)
            await self._lead(journal, seed)

    def _reset(self) -> None:
        self.state = State()

    def _apply(self, record: AnyRecord) -> None:
        self.state.apply(record)

    async def _stand_by(self, journal: Journal[AnyRecord]) -> None:
        """Return as the leader."""
        moved_at = self._clock()
        while True:
            before = journal.sequence
            try:
                await journal.catch_up(self._apply, self._reset)
                await self._facility.catch_up()
                self._facility.require(self.state.facility_seen)
            except Unavailable as error:
                # The leader cannot append while the store is down either: that is not its death.
                moved_at, self.following = self._clock(), False
                if not self._waiting_for or error.message != self._waiting_for.message:
                    log.warning("waiting for the ledger", cause=error.message)
                self._waiting_for = error
            else:
                self._waiting_for = None
                if journal.sequence != before:
                    moved_at, self.following = self._clock(), before > 0
                # A change that keeps us busy keeps the leader as busy, which is no silence.
                began = self._clock()
                self._keep_warm()
                moved_at += self._clock() - began
                silent = self._clock() - moved_at > PATIENCE_SECONDS
                if (silent or self.state.epoch.resigned) and await self._claim(journal):
                    return
            await asyncio.sleep(_POLL_SECONDS)

    def _keep_warm(self) -> None:
        """The index is ready before it is needed, as the first build of a large one takes seconds.

        A revision that was never in force is left to the next leader, to correct meters for it.
        """
        state, newest = self.state, self._facility.state
        if state.facility.revision != newest.revision == state.facility_seen:
            state.set_facility(newest.copy())
        state.index.sync(self._world.wall_time())

    async def _claim(self, journal: Journal[AnyRecord]) -> bool:
        self.following = False
        last = self.state.epoch
        epoch = Epoch(last.number + 1, False, last.ledger or self._name[:12], last.paused)
        try:
            await journal.append([encode(epoch)])
        except LostSlot:
            return False
        self.state.apply(epoch)
        await self._facility.begin()
        return True

    async def _lead(self, journal: Journal[AnyRecord], seed: str) -> None:
        epoch = self.state.epoch.number
        log.info("leading", epoch=epoch, workloads=len(self.state.workloads))
        self.term = Term(self.state, journal, self._facility, self._heartbeats, self._world, seed)
        try:
            await self.term.run()
        except LostSlot:
            log.warning("deposed", epoch=epoch)
        except Unavailable as error:
            log.error("stepping down", cause=error.message)
        except Failed as fault:
            work = fault.work
            log.error(
                "the engine failed, so its state is read afresh",
                trace_id=work.trace_id,
                exc_info=fault.__cause__,
            )
            # Told that it is no use retrying, a client will not bring down the next term too.
            work.reply = WattshedError(
                "the allocator failed on this request; its log has the cause"
            )
            await self._world.deliver([work], journal.sequence, 0)
            await self._resign(journal)
        except asyncio.CancelledError:
            await self._resign(journal)
            raise
        finally:
            self.term = None

    async def _resign(self, journal: Journal[AnyRecord]) -> None:
        """Spare the next leader its wait."""
        with contextlib.suppress(LostSlot, TimeoutError):
            async with asyncio.timeout(_RESIGN_SECONDS):
                await journal.append([encode(replace(self.state.epoch, resigned=True))])
