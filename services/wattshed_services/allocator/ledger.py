"""Group commit: one append is in flight, and the next holds all that was decided meanwhile."""

import asyncio
import contextlib
from collections.abc import Iterator

from wattshed.errors import Unavailable
from wattshed_services.allocator.engine.model.format1 import AnyRecord
from wattshed_services.allocator.engine.model.records import Record, Rider, encode
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.work import Work, World
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
from wattshed_services.store.entries import batches
from wattshed_services.store.journal import Journal
from wattshed_services.store.scrub import SCRUB_SECONDS, Scrub
from wattshed_services.store.snapshots import Draft

log = get_logger(__name__)

LEAST_BACKLOG = 2_000
"""A snapshot is due once the backlog is past this, and past a quarter of the state's weight."""

_BACKLOG_WHEN_SHORT = 100
_STALLED_SECONDS = 1.0
_SNAPSHOT_RETRY_SECONDS = 5.0


class Ledger:
    """A leader's side of the journal. `run` ends with `LostSlot` once another has appended."""

    def __init__(self, journal: Journal[AnyRecord], state: State, world: World) -> None:
        self._journal = journal
        self._state = state
        self._world = world
        self._clock = asyncio.get_running_loop().time
        self._waiting: list[Work] = []
        self._wake = asyncio.Event()
        self._appending_since: float | None = None
        self._snapshot_wanted = asyncio.Event()
        self._to_capture: Draft | None = None
        self._captured: asyncio.Queue[list[Record]] = asyncio.Queue(1)
        self.history_stored = [outbox.added for outbox in state.outboxes]
        """By lane: how many of the items that were ever in its outbox are stored."""
        self._history_in_snapshot = sum(self.history_stored)
        self.appended = asyncio.Event()
        """Set and cleared at once, after each append."""
        self.fault: str | None = None
        """Why what is stored would not replay, until a new snapshot has replaced it."""

    @property
    def depth(self) -> int:
        return len(self._waiting)

    @property
    def stalled(self) -> bool:
        since = self._appending_since
        return since is not None and self._clock() - since > _STALLED_SECONDS

    def add(self, work: Work) -> None:
        """Even work with no records waits for an append, which proves that we still lead."""
        self._waiting.append(work)
        self._wake.set()

    async def run(self) -> None:
        await race(self._commit(), self._compact(), self._scrub())

    async def _commit(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            done, self._waiting = self._waiting, []
            draft = self._to_capture
            # Right now the state is exactly the ledger plus this batch.
            captured = self._state.snapshot() if draft else []
            started, recorded = self._clock(), [outbox.added for outbox in self._state.outboxes]
            await self._append([record for work in done for record in work.output.records])
            self.history_stored = recorded
            self.appended.set()
            self.appended.clear()
            if draft:
                self._to_capture = None
                self._journal.pin(draft)
                self._captured.put_nowait(captured)
            elif self._snapshot_due():
                self._snapshot_wanted.set()
            del captured
            for work in done:
                work.stored = True
            await self._world.deliver(done, self._journal.sequence, self._clock() - started)

    async def _append(self, records: list[bytes]) -> None:
        for batch in _appends(records, self._journal.room):
            self._appending_since = self._clock()
            await self._journal.append(batch)
        self._appending_since = None

    def _snapshot_due(self) -> bool:
        backlog = self._journal.backlog
        if self._world.room.wants_snapshot and backlog > _BACKLOG_WHEN_SHORT:
            return backlog > self._state.weight / 16
        # An item of history is only put into an outbox, so it replays in a small part of the time.
        backlog -= (sum(self.history_stored) - self._history_in_snapshot) * 15 // 16
        return backlog > LEAST_BACKLOG and backlog > self._state.weight / 4

    async def _compact(self) -> None:
        while True:
            await self._snapshot_wanted.wait()
            try:
                await self._take_snapshot()
            except Unavailable as error:
                log.warning("the snapshot failed, and will be tried again", cause=error.message)
                self._journal.pin(None)
                await asyncio.sleep(_SNAPSHOT_RETRY_SECONDS)
            else:
                self._snapshot_wanted.clear()

    async def _take_snapshot(self) -> None:
        draft = self._to_capture = await self._journal.open_draft()
        self._wake.set()
        records = await self._captured.get()
        await draft.write(map(encode, records))
        await self._journal.seal(draft)
        self._history_in_snapshot = sum(self.history_stored)
        log.info("snapshot", sequence=self._journal.sequence, records=len(records))
        if self.fault:
            log.warning("the ledger is whole again", was=self.fault)
            self.fault = None

    async def _scrub(self) -> None:
        scrub = Scrub(self._journal)
        while True:
            with contextlib.suppress(Unavailable):
                if not self.fault and (fault := await scrub.find_fault()):
                    log.error("the stored ledger would not replay; rewriting it", cause=fault)
                    self.fault = fault
                    self._snapshot_wanted.set()
                elif scrub.outdated:
                    self._snapshot_wanted.set()
            await asyncio.sleep(SCRUB_SECONDS)


def _appends(records: list[bytes], room: int) -> Iterator[list[bytes]]:
    """Runs that each fit in an append. Riders stay with their record, where one holds them all."""
    if sum(map(len, records)) <= room:
        yield records
        return
    groups: list[list[bytes]] = []
    for record in records:
        if groups and isinstance(record, Rider):
            groups[-1].append(record)
        else:
            groups.append([record])
    run: list[bytes] = []
    size = 0
    for piece in (piece for group in groups for piece in batches(group, room)):
        more = sum(map(len, piece))
        if run and size + more > room:
            yield run
            run, size = [], 0
        run += piece
        size += more
    yield run
