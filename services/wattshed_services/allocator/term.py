"""One term of leadership: it feeds the engine, and hands all that comes out to the ledger."""

import asyncio
import contextlib
from collections import deque

from wattshed import subjects
from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import Inventory
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.allocator.engine.handlers import liveness
from wattshed_services.allocator.engine.machine import Engine
from wattshed_services.allocator.engine.records import Record
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.facility_feed import FacilityFeed
from wattshed_services.allocator.heartbeats import Heartbeats
from wattshed_services.allocator.ledger import Ledger
from wattshed_services.allocator.long_work import UnderWay, is_long
from wattshed_services.allocator.work import Work, World
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.service import race
from wattshed_services.store.journal import Journal
from wattshed_services.store.scrub import SCRUB_SECONDS

log = get_logger(__name__)

BEAT_SECONDS = 1.0
"""A leader appends at least this often. That is all the lease there is."""
MOST_QUEUED = 2_048

_TICK_SECONDS = 0.25
_DEAF_SECONDS = 3.0
_ROLL_CALL_SECONDS = 1.0
_FACILITY_POLL_SECONDS = 1.0
_UPKEEP_PATIENCE_SECONDS = 10.0
_DECISIONS_IN_A_TURN = 16
_HEARTBEATS_IN_A_TURN = 256


class EngineFault(Exception):
    """The engine raised what it never should, so its state can no longer be trusted."""


class Term:
    """`state` must be the whole ledger, with the facility set."""

    def __init__(
        self,
        state: State,
        journal: Journal[Record],
        facility: FacilityFeed,
        heartbeats: Heartbeats,
        world: World,
        seed: str,
    ) -> None:
        self._journal = journal
        self._facility = facility
        self._heartbeats = heartbeats
        self._world = world
        self._clock = asyncio.get_running_loop().time
        self._ledger = Ledger(journal, state, world)
        self._queue: deque[Work] = deque()
        self._confirms: list[Work] = []
        self._wake = asyncio.Event()
        self._facility_changed = asyncio.Event()
        self._under_way = UnderWay()
        self._busy: tuple[Work, float] | None = None
        """The long request that is being decided, and since when."""
        self.engine_lock = asyncio.Lock()
        """Held while the engine works in another thread. Whoever else uses it must wait."""
        now = self._clock()
        # Agents that ignore a roll call have all spoken one heartbeat after we began to listen.
        heard_all = max(heartbeats.listening_since + HEARTBEAT_SECONDS, now) + _ROLL_CALL_SECONDS
        self.engine = Engine(state, seed, now, heard_all)

    @property
    def depth(self) -> int:
        """Requests that are not yet answered."""
        waiting = len(self._queue) + len(self._confirms) + self._under_way.copies
        return waiting + self._ledger.depth

    @property
    def ready(self) -> bool:
        return liveness.roll_called(self.engine.desk) and not self._ledger.stalled

    @property
    def fault(self) -> str | None:
        return self._ledger.fault

    @property
    def trouble(self) -> Unavailable | None:
        """Why requests get no answer."""
        if self._ledger.stalled:
            cause = self._journal.trouble or Unavailable("check JetStream's health and space")
            return Unavailable(f"the ledger is not taking writes: {cause}", cause.code)
        if self._busy and (route := self._busy[0].route):
            return Unavailable(
                f"it has been working on one {route.path} for {self._clock() - self._busy[1]:.0f} "
                "s; ask again, with a longer --timeout",
                "busy",
            )
        return None

    def submit(self, work: Work) -> None:
        if self._ledger.stalled and (trouble := self.trouble):
            raise trouble
        if self.depth >= MOST_QUEUED:
            raise Unavailable("the allocator is overloaded; try again", "overloaded")
        if work.route is subjects.CONFIRM:
            self._confirms.append(work)
            self._facility_changed.set()
            return
        work.long = is_long(work, self.engine.state)
        if work.long and (first := self._under_way.first_of(work)) is not work:
            self._join(work, first)
        else:
            self._queue.append(work)
            self._wake.set()

    def _join(self, retry: Work, first: Work) -> None:
        retry.is_copy = True
        if first.reply is None or (self._busy and self._busy[0] is first):
            first.copies.append(retry)
            self._under_way.copies += 1
        else:
            retry.reply = first.reply
            self._ledger.add(retry)

    def wake(self) -> None:
        """There are heartbeats to read."""
        self._wake.set()

    async def run(self) -> None:
        """Lead until another does (`LostSlot`)."""
        self._take_bearings()
        known = self.engine.state.nodes
        recent = self._heartbeats.recent(self._clock())
        # Where two hosts claim a name, the one that had it goes first and keeps it.
        for inventory in sorted(
            recent, key=lambda i: i.node in known and known[i.node].inventory.host_id != i.host_id
        ):
            self._hear(inventory)
        self.engine.set_facility(self.engine.state.facility, self._clock())
        self._collect(Work())
        async with self._world.attending(self):
            await self._world.call_roll()
            loops = self._decide(), self._tick(), self._keep_lease(), self._follow_facility()
            await race(self._ledger.run(), self._world.watch_room(), *loops)

    async def _decide(self) -> None:
        while True:
            if self._queue or self._heartbeats:
                await asyncio.sleep(0)  # lets a batch leave while the next is decided
            else:
                self._wake.clear()
                await self._wake.wait()
            for inventory in self._heartbeats.take(_HEARTBEATS_IN_A_TURN):
                self._hear(inventory)
            self._collect(Work())
            for _ in range(min(len(self._queue), _DECISIONS_IN_A_TURN)):
                if (work := self._queue.popleft()).long:
                    await self._handle_aside(work)
                    break
                self._handle(work)

    def _handle(self, work: Work) -> None:
        self._ask_engine(work, self._clock())
        self._collect(work)

    async def _handle_aside(self, work: Work) -> None:
        """Meanwhile the event loop keeps the lease and the connection, and takes in retries."""
        async with self.engine_lock:
            self._busy, self._ledger.state_in_use = (work, now := self._clock()), True
            await self._world.aside(lambda: self._ask_engine(work, now))
            self._busy, self._ledger.state_in_use = None, False
            self._collect(work)
            self._under_way.copies -= len(work.copies)
            for retry in work.copies:
                self._join(retry, work)

    def _ask_engine(self, work: Work, now: float) -> None:
        assert work.route is not None
        try:
            work.reply = self.engine.handle(work.route, work.message, now, work.trace_id)
        except WattshedError as error:
            work.reply = error
        except Exception as error:
            raise EngineFault(work) from error

    def _hear(self, inventory: Inventory) -> None:
        try:
            self.engine.handle(subjects.INVENTORY, inventory, self._clock())
        except WattshedError as error:
            log.warning("bad inventory", node=inventory.node, cause=error.message)

    def _collect(self, work: Work) -> None:
        work.output = self.engine.take()
        if work.route or work.output.records or work.output.events:
            self._ledger.add(work)

    async def _tick(self) -> None:
        ticked = beaten = self._clock()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._ledger.stalled:
                continue
            async with self.engine_lock:
                now = self._clock()
                deaf, ticked = now - ticked > _DEAF_SECONDS, now
                if deaf:
                    self.engine.restart_clocks(now)
                self._take_bearings()
                self.engine.tick(now)
                if now - beaten >= BEAT_SECONDS - _TICK_SECONDS / 2:
                    beaten = now
                    self.engine.desk.notify("beat", "")
                self._collect(Work())
            if deaf:
                await self._world.call_roll()

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS / 2)
            if self._busy and not self._ledger.stalled:
                self._ledger.add(Work())

    async def _follow_facility(self) -> None:
        """A confirmation is only a hint to look now: a change is in force even if none comes."""
        kept_up = self._clock()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FACILITY_POLL_SECONDS):
                    await self._facility_changed.wait()
            self._facility_changed.clear()
            confirms = len(self._confirms)
            with contextlib.suppress(Unavailable):
                await self._facility.catch_up()
            async with self.engine_lock:
                self._facility.require(self.engine.state.facility_seen)
                if self._facility.state.revision > self.engine.state.facility_seen:
                    self.engine.set_facility(self._facility.state.copy(), self._clock())
                    self._collect(Work())
                for _ in range(confirms):
                    self._handle(self._confirms.pop(0))
            if self._clock() - kept_up > SCRUB_SECONDS:
                with contextlib.suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(_UPKEEP_PATIENCE_SECONDS):
                        await self._facility.keep_up()
                kept_up = self._clock()

    def _take_bearings(self) -> None:
        """The wall clock may be set, and a reconnect may bring another `max_payload`."""
        desk = self.engine.desk
        desk.wall_offset = self._world.wall_time() - self._clock()
        desk.max_bytes = self._journal.room
        desk.store_warning, desk.store_shortage, _ = self._world.room
