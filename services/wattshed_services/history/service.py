"""`wattshed serve history`. Any number may run, each with an index of its own."""

import asyncio
import contextlib
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace
from prometheus_client import Metric

from wattshed import messages as m
from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery, encode
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.subjects import Route
from wattshed_services.history import events, power, usage
from wattshed_services.history.follower import Follower
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import stop
from wattshed_services.store.history import Lane
from wattshed_services.store.history_streams import MAX_BYTES, HistoryStreams
from wattshed_services.store.jetstream import reaches_the_store

log = get_logger(__name__)

Message = TypeVar("Message")
Reply = TypeVar("Reply")

_POLL_SECONDS = 0.5
_FAR_BEHIND = 1_000
_ENVELOPE_BYTES = 4_096
_REPORTS_KEPT = 4


class HistoryService:
    """It reads the streams to their end before each answer, so none is older than its request."""

    def __init__(self, bus: Bus, folder: Path | None = None) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._streams = HistoryStreams(bus)
        path = folder and folder / f"history-{bus.options.prefix}.sqlite"
        self._follower = Follower(self._streams, path)
        self._under_way: dict[tuple[str, bytes], asyncio.Task[Any]] = {}
        self._reports: OrderedDict[bytes, m.Usage] = OrderedDict()
        """The last few, by query and time, for their later pages."""

    async def run(self) -> None:
        self._bus.quorum_test = reaches_the_store
        async with self._follower.opened():
            try:
                async with (
                    self._serving(subjects.HISTORY, self._list),
                    self._serving(subjects.RECALL, self._recall),
                    self._serving(subjects.USAGE, self._usage),
                    self._serving(subjects.PAST_POWER, self._power),
                ):
                    await self._bus.check_subscribed(subjects.PAST_POWER)
                    await self._follow()
            finally:
                await stop(*self._under_way.values())

    async def metrics(self) -> list[Metric]:
        behind = self._follower.behind
        return [
            metrics.gauge("history_behind", "Stored messages that are not indexed yet.", behind)
        ]

    async def _follow(self) -> None:
        told = ""
        while True:
            try:
                await self._follower.catch_up()
            except Unavailable as error:
                self.ready.clear()
                if error.message != told:
                    log.warning("waiting for the history", cause=error.message)
                told = error.message
            else:
                self.ready.set()
                told = ""
            await asyncio.sleep(_POLL_SECONDS)

    def _serving(
        self, route: Route[Message, Reply], answer: Callable[[Message], Awaitable[Reply]]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        async def work(message: Message) -> Reply:
            if (behind := self._follower.behind) > _FAR_BEHIND:
                raise Unavailable(
                    f"the history's index has {behind:,} messages to go; try again", "starting"
                )
            if not await self._follower.catch_up():
                raise Unavailable(
                    f"the cell has no history; an allocator begins it, unless its {MAX_BYTES} is 0 "
                    "or the store is too small"
                )
            return await answer(message)

        async def handle(delivery: Delivery[Message]) -> Reply:
            # A client asks again after 2.5 s, which must not begin a slow query twice.
            key = route.path, encode(delivery.message)
            if (task := self._under_way.get(key)) is None:
                task = self._under_way[key] = asyncio.create_task(work(delivery.message))
                task.add_done_callback(partial(self._forget, key))
            reply: Reply = await asyncio.shield(task)
            return reply

        return self._bus.serve(route, handle, queue="history")

    def _forget(self, key: tuple[str, bytes], task: asyncio.Task[Any]) -> None:
        del self._under_way[key]
        if not task.cancelled():
            task.exception()  # whoever still waits is told; nobody else needs to be

    async def _list(self, query: m.HistoryQuery) -> m.Page[m.PastEvent]:
        room = self._bus.max_bytes - _ENVELOPE_BYTES
        return await self._follower.use(lambda index: events.page(index, query, room))

    async def _recall(self, ref: m.WorkloadRef) -> m.Decision:
        found = await self._follower.use(lambda index: events.recollect(index.database, ref))
        stream = self._streams.streams[Lane.MAIN]
        message = await stream.get(seq=found.sequence) if found.sequence else None
        return events.decision(found, message.data if message else None)

    async def _power(self, query: m.PowerQuery) -> m.PowerHistory:
        now = time.time()
        return await self._follower.use(lambda index: power.history(index.database, query, now))

    async def _usage(self, query: m.UsageQuery) -> m.Page[m.UsageRow]:
        """A page's key has the time of the first, so that all pages are of one report."""
        now, first = events.read_key(query.after) if query.after else (time.time(), 0)
        key = encode((replace(query, after=None), now))
        if (report := self._reports.get(key)) is None:
            report = await self._follower.use(lambda index: usage.report(index, query, now))
            self._reports[key] = report
            if len(self._reports) > _REPORTS_KEPT:
                self._reports.popitem(last=False)
        rows, room = report.rows[first : first + query.limit], self._bus.max_bytes - _ENVELOPE_BYTES
        while len(rows) > 1 and len(encode(rows)) > room:
            rows = rows[: len(rows) // 2]
        end = first + len(rows)
        return m.Page(rows, f"{now!r}:{end}" if end < len(report.rows) else None, report.warnings)


def prepare(folder: Path | None) -> Callable[[Bus], HistoryService]:
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidRequest(
            f"--data: cannot make {folder} ({error.strerror}); give a folder"
        ) from None
    return partial(HistoryService, folder=folder)
