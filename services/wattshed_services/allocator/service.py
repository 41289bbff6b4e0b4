"""The allocator on the bus."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace
from opentelemetry.trace import INVALID_SPAN, Span
from prometheus_client import Metric

from wattshed import subjects
from wattshed._transport import traces
from wattshed._transport.bus import Bus, Delivery
from wattshed._transport.who import who_in
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.messages import CardReport, Event, Inventory, Limits, RollCall
from wattshed.subjects import Route
from wattshed_services.allocator import metrics, reporting
from wattshed_services.allocator.engine.engine import HANDLERS
from wattshed_services.allocator.leadership import Candidate
from wattshed_services.allocator.storage import StorageWatch
from wattshed_services.allocator.work import Intake, Room, Work
from wattshed_services.runtime.diagnosis import answer_diagnoses
from wattshed_services.runtime.tasks import race
from wattshed_services.store.history_streams import HistoryStreams, Retention
from wattshed_services.store.jetstream import (
    FACILITY,
    LEDGER,
    JetStreamStore,
    reaches_the_store,
    warn_if_unsynced,
)
from wattshed_services.store.reserve import Reserve

_READY_POLL_SECONDS = 0.05
_TURNS_FOR_A_MESSAGE = 8
_UNANSWERED = (subjects.INVENTORY, subjects.CARDS)


class _Ticket(NamedTuple):
    inbox: str
    span: Span
    arrived: float


class Allocator:
    """`ready` is set for a leader that would answer a placement, and a standby that follows one.

    Only the leader subscribes to requests, so with none a caller hears at once that nobody listens.
    """

    def __init__(self, bus: Bus) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._tally = metrics.Tally()
        self._recorded: set[Span] = set()
        """The spans of unanswered requests, where spans are recorded."""
        reserve = Reserve(bus)
        stores = JetStreamStore(bus, LEDGER, reserve), JetStreamStore(bus, FACILITY, reserve)
        history, retention = HistoryStreams(bus), Retention.wanted()
        self.history = None if retention.max_bytes == 0 else history
        self._storage = StorageWatch(bus, reserve, stores, history, retention)
        self.candidate = Candidate(*stores, world=self, name=uuid.uuid4().hex)

    async def run(self) -> None:
        warn_if_unsynced(self._bus)
        self._bus.quorum_test = reaches_the_store
        self._bus.on_reconnect.append(self.candidate.reconnected)
        async with self._bus.listen(subjects.INVENTORY, self._hear):
            await self.call_roll()
            diagnoses = answer_diagnoses(self._bus, "allocator", lambda: self.candidate.trouble)
            await race(self.candidate.run(), self._watch_readiness(), diagnoses)

    async def metrics(self) -> list[Metric]:
        term = self.candidate.term
        shipping = term.shipper.metrics() if term else []
        return self._tally.families() + shipping + await metrics.of_leadership(term)

    def wall_time(self) -> float:
        return time.time()

    @property
    def room(self) -> Room:
        return self._storage.room

    async def give_way(self, is_long: bool) -> None:
        # A message takes several turns of the event loop to get from the socket to the queue.
        for _ in range(_TURNS_FOR_A_MESSAGE if is_long else 1):
            await asyncio.sleep(0)

    async def watch_room(self) -> None:
        await self._storage.run()

    @contextlib.asynccontextmanager
    async def attending(self, intake: Intake) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as subscriptions:
            subscriptions.callback(self._end_unanswered)
            for route in (route for route in HANDLERS if route not in _UNANSWERED):
                listening = self._bus.listen(route, partial(self._submit, intake, route))
                await subscriptions.enter_async_context(listening)
            hearing = self._bus.listen(subjects.CARDS, partial(self._hear_cards, intake))
            await subscriptions.enter_async_context(hearing)
            yield

    async def call_roll(self) -> None:
        await self._bus.publish(subjects.ROLL_CALL, RollCall())

    async def deliver(self, done: Sequence[Work], sequence: int, append_seconds: float) -> None:
        append = reporting.Append.just_ended(sequence, append_seconds)
        self._tally.appends.add(append_seconds)
        self._storage.note_written(sum(len(r) for work in done for r in work.output.records))
        for work in done:
            inbox, span, arrived = work.ticket or _unasked(work)
            for event in work.output.events:
                await self._publish(event, span)
            if work.output.commands:
                await self._command(work.output.commands)
            await self._bus.answer(inbox, work.reply)
            self._tally.count(work, time.monotonic() - arrived)
            if span.is_recording():
                reporting.describe(span, work, append)
                self._recorded.discard(span)
                span.end()
        reporting.log_events(event for work in done for event in work.output.events)

    async def _hear(self, delivery: Delivery[Inventory]) -> None:
        self._bus.check_sender(subjects.INVENTORY, delivery, delivery.message.node)
        self.candidate.hear(delivery.message)

    async def _hear_cards(self, intake: Intake, delivery: Delivery[CardReport]) -> None:
        self._bus.check_sender(subjects.CARDS, delivery, delivery.message.node)
        intake.hear_cards(delivery.message)

    async def _command(self, commands: Sequence[Limits]) -> None:
        with traces.working("set limits") as span:
            reporting.describe_commands(span, commands)
            for command in commands:
                await self._bus.publish(subjects.LIMITS, command, command.node)

    async def _submit(
        self, intake: Intake, route: Route[Any, Any], delivery: Delivery[Any]
    ) -> None:
        work = Work(route, delivery.message, who=who_in(delivery.headers))
        # First, as a request that is turned away gets its span from the bus. This only queues.
        intake.submit(work)
        span = traces.start_processing(delivery.subject, delivery.headers)
        work.trace_id = traces.trace_id(span)
        work.ticket = _Ticket(delivery.inbox, span, time.monotonic())
        if span.is_recording():
            self._recorded.add(span)

    def _end_unanswered(self) -> None:
        while self._recorded:
            span = self._recorded.pop()
            traces.mark_failed(Unavailable("this allocator stopped leading"), span)
            span.end()

    async def _publish(self, event: Event, cause: Span) -> None:
        if not cause.is_recording():
            await self._send(event, traces.headers(cause))
            return
        subject = subjects.EVENT.subject(self._bus.options.prefix, event.kind)
        with traces.start_sending(subject, cause) as span:
            await self._send(event, traces.headers(span))

    async def _send(self, event: Event, headers: dict[str, str] | None) -> None:
        try:
            await self._bus.publish(subjects.EVENT, event, event.kind, headers)
        except InvalidRequest:
            # Too large: a watcher that finds no decision lists its workloads again.
            await self._bus.publish(
                subjects.EVENT, replace(event, decision=None, change=None), event.kind, headers
            )

    async def _watch_readiness(self) -> None:
        while True:
            term = self.candidate.term
            if term.ready if term else self.candidate.following:
                self.ready.set()
            else:
                self.ready.clear()
            await asyncio.sleep(_READY_POLL_SECONDS)


def _unasked(work: Work) -> _Ticket:
    """What a timer, a heartbeat or a facility change did is a trace of its own."""
    events = [event for event in work.output.events if event.kind != "beat"]
    span = traces.start_working("react") if events else INVALID_SPAN
    for event in events:
        event.trace_id = event.trace_id or traces.trace_id(span)
    return _Ticket("", span, 0)
