"""One term of leadership: it feeds the engine, and hands all that comes out to the ledger."""

import asyncio
import contextlib
import math
from collections import OrderedDict, deque

from wattshed import limits, subjects
from wattshed.errors import Unavailable
from wattshed.messages import CardReport, Inventory
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.allocator.engine.engine import Engine, EngineFault
from wattshed_services.allocator.engine.handlers import liveness
from wattshed_services.allocator.engine.io import (
    Continue,
    FacilityChanged,
    Input,
    Output,
    Request,
    Surroundings,
    Tick,
)
from wattshed_services.allocator.engine.model.format1 import AnyRecord
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.facility_feed import FacilityFeed
from wattshed_services.allocator.heartbeats import Heartbeats
from wattshed_services.allocator.ledger import Ledger
from wattshed_services.allocator.shipper import Shipper
from wattshed_services.allocator.under_way import UnderWay
from wattshed_services.allocator.work import Work, World
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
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
_WARNING_SECONDS = 10.0
_DECISIONS_IN_A_TURN = 16
_HEARTBEATS_IN_A_TURN = 256


class Failed(Exception):
    """The engine failed on this `work`, so its state can no longer be trusted."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work = work


class Term:
    """`state` must be the whole ledger."""

    def __init__(
        self,
        state: State,
        journal: Journal[AnyRecord],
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
        self._reports: OrderedDict[str, CardReport] = OrderedDict()
        self._warned_at = -math.inf
        self._under_way = UnderWay()
        self._wake = asyncio.Event()
        self._facility_changed = asyncio.Event()
        now = self._clock()
        # Agents that ignore a roll call have all spoken one heartbeat after we began to listen.
        heard_all = max(heartbeats.listening_since + HEARTBEAT_SECONDS, now) + _ROLL_CALL_SECONDS
        self.engine = Engine(state, seed, now, heard_all, records_history=bool(world.history))
        self.shipper = Shipper(
            state.outboxes, self._ledger, world, self._step, lambda: journal.room
        )

    @property
    def depth(self) -> int:
        """Requests that are not yet answered."""
        return len(self._queue) + len(self._confirms) + len(self._under_way) + self._ledger.depth

    @property
    def ready(self) -> bool:
        return liveness.startup_complete(self.engine.leader) and not self._ledger.stalled

    @property
    def fault(self) -> str | None:
        return self._ledger.fault

    @property
    def trouble(self) -> Unavailable | None:
        """Why a request may get no answer."""
        if self._ledger.stalled:
            cause = self._journal.trouble or Unavailable("check JetStream's health and space")
            return Unavailable(f"the ledger is not taking writes: {cause}", cause.code)
        if (work := self._under_way.oldest()) and work.route:
            return Unavailable(
                f"it is still working on a long {work.route.path}; ask again with a longer "
                "--timeout, which joins that work",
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
        else:
            self._queue.append(work)
            self._wake.set()

    def hear_cards(self, report: CardReport) -> None:
        if len(self._reports) < limits.NODES:
            self._reports[report.node] = report
            self._wake.set()

    def wake(self) -> None:
        """There are heartbeats to read."""
        self._wake.set()

    async def run(self) -> None:
        """Lead until another does (`LostSlot`)."""
        self._look_around()
        known = self.engine.state.nodes
        recent = self._heartbeats.recent(self._clock())
        # Where two hosts claim a name, the one that had it goes first and keeps it.
        for inventory in sorted(
            recent, key=lambda i: i.node in known and known[i.node].inventory.host_id != i.host_id
        ):
            self._hear(inventory)
        self._step(FacilityChanged(self._facility.state.copy()))
        async with self._world.attending(self):
            await self._world.call_roll()
            loops = self._decide(), self._tick(), self._follow_facility(), self.shipper.run()
            await race(self._ledger.run(), self._world.watch_room(), *loops)

    async def _decide(self) -> None:
        while True:
            if self._queue or self._heartbeats or self._reports or self.engine.is_busy:
                await self._world.give_way(self.engine.is_busy)
            else:
                self._wake.clear()
                await self._wake.wait()
            for inventory in self._heartbeats.take(_HEARTBEATS_IN_A_TURN):
                self._hear(inventory)
            for _ in range(min(len(self._reports), _HEARTBEATS_IN_A_TURN)):
                self._hear_cards(self._reports.popitem(last=False)[1])
            for _ in range(min(len(self._queue), _DECISIONS_IN_A_TURN)):
                self._handle(self._queue.popleft())
            if self.engine.is_busy:
                self._continue()

    def _handle(self, work: Work) -> None:
        assert work.route is not None
        if self._under_way.join(work):
            if work.reply is not None:
                self._ledger.add(work)
            return
        request = Request(work.route, work.message, work.trace_id, work.who)
        try:
            output = self.engine.step(request, self._clock())
        except EngineFault as fault:
            raise Failed(work) from fault.__cause__
        if output.answered:
            work.reply, work.output = output.reply, output
            self._ledger.add(work)
        else:
            self._under_way.begin(request, work)
            self._store(output)

    def _continue(self) -> None:
        try:
            output = self.engine.step(Continue(), self._clock())
        except EngineFault as fault:
            raise Failed(self._under_way.finish(fault.request)[0]) from fault.__cause__
        if not output.answered:
            self._store(output)
            return
        works = self._under_way.finish(output.answered)
        works[0].output = output
        for work in works:
            work.reply = output.reply
            self._ledger.add(work)

    def _hear(self, inventory: Inventory) -> None:
        if error := self._step(Request(subjects.INVENTORY, inventory)).reply:
            log.warning("bad inventory", node=inventory.node, cause=error.message)

    def _hear_cards(self, report: CardReport) -> None:
        if error := self._step(Request(subjects.CARDS, report)).reply:
            self._ledger.add(Work(bad_reports=1))
            if self._clock() > self._warned_at + _WARNING_SECONDS:
                self._warned_at = self._clock()
                log.warning("bad card report", node=report.node, cause=error.message)

    def _step(self, given: Input) -> Output:
        output = self.engine.step(given, self._clock())
        self._store(output)
        return output

    def _store(self, output: Output) -> None:
        """What no request waits for."""
        if output.records or output.events or output.commands:
            self._ledger.add(Work(output=output))

    async def _tick(self) -> None:
        ticked = beaten = self._clock()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._ledger.stalled:
                continue
            now = self._clock()
            deaf, ticked = now - ticked > _DEAF_SECONDS, now
            if beat := now - beaten >= BEAT_SECONDS - _TICK_SECONDS / 2:
                beaten = now
            self._look_around()
            self._step(Tick(beat, after_deafness=deaf))
            self._wake.set()
            if deaf:
                await self._world.call_roll()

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
            self._facility.require(self.engine.state.facility_seen)
            if self._facility.state.revision > self.engine.state.facility_seen:
                self._step(FacilityChanged(self._facility.state.copy()))
                self._wake.set()
            for _ in range(confirms):
                self._handle(self._confirms.pop(0))
            if self._clock() - kept_up > SCRUB_SECONDS:
                with contextlib.suppress(Unavailable, TimeoutError):
                    async with asyncio.timeout(_UPKEEP_PATIENCE_SECONDS):
                        await self._facility.keep_up()
                kept_up = self._clock()

    def _look_around(self) -> None:
        """The wall clock may be set, and a reconnect may bring another `max_payload`."""
        room, wall_offset = self._world.room, self._world.wall_time() - self._clock()
        self._step(Surroundings(wall_offset, self._journal.room, room.warning, room.shortage))
