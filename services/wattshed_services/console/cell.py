"""The console's view of a cell: feeds that every tab shares, and a way to send a request."""

import asyncio
import contextlib
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Any, TypeVar

import nats.errors
from msgspec.structs import replace

from wattshed import BusOptions, Client, Unavailable, subjects
from wattshed._transport import diagnosis
from wattshed._transport.bus import Bus, Unanswered, encode
from wattshed._transport.connection import Disconnected, NoAnswer
from wattshed.messages import Listing, Page
from wattshed.subjects import Route
from wattshed_services.console.freshness import BUS, Feed
from wattshed_services.console.metrics import Tally
from wattshed_services.runtime.monitor import Monitor

Message = TypeVar("Message")
Reply = TypeVar("Reply")

_KEPT_SECONDS = 1.0
_FACILITY_KEPT_SECONDS = 3.0
_LISTING_TIMEOUT_SECONDS = 4.0
_REQUEST_TIMEOUT_SECONDS = 8.0
_REQUESTS_AT_ONCE = 8
_REPORT_TIMEOUT_SECONDS = 30.0
_REPORTS_AT_ONCE = 16
_FEEDS_KEPT = 128
_FETCHES_AT_ONCE = 64


class Overloaded(Exception):
    """The console has too much under way, and has asked nobody."""


class Cell:
    """Connects when it is first asked, so the console is up, and says so, while the bus is not.

    `pulses` tell whether the parts that every page depends on answer at all.
    """

    def __init__(self, options: BusOptions) -> None:
        self.name = options.prefix
        self.tally = Tally()
        self.monitor = Monitor()
        self.monitor.service = self.tally
        self._options = options
        self._connecting: asyncio.Task[Bus] | None = None
        self._feeds: OrderedDict[Hashable, Feed[Any]] = OrderedDict()
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._reports: Counter[str] = Counter()
        """Those under way, by service."""
        self.pulses: dict[str, Feed[Any]] = {
            BUS: Feed(BUS, self._ping, kept_seconds=0),
            "allocator": self._new_feed(subjects.RECENT, Listing(limit=1)),
            "facility": Feed("facility", self._hail_facility, _FACILITY_KEPT_SECONDS),
        }

    def feed(self, route: Route[Message, Reply], message: Message) -> Feed[Reply]:
        return self.shared((route.path, encode(message)), lambda: self._new_feed(route, message))

    def shared(self, key: Hashable, make: Callable[[], Feed[Reply]]) -> Feed[Reply]:
        if key not in self._feeds:
            idle = [old for old, feed in self._feeds.items() if not feed.is_fetching]
            if len(self._feeds) - len(idle) >= _FETCHES_AT_ONCE:
                raise Overloaded
            if len(self._feeds) >= _FEEDS_KEPT:
                del self._feeds[idle[0]]
            self._feeds[key] = make()
        self._feeds.move_to_end(key)
        return self._feeds[key]

    async def ask(self, route: Route[Message, Reply], message: Message) -> Reply:
        """One attempt, shared with nobody. A search that outgrew a message is put together."""
        reply = await self._ask_once(route, message)
        if isinstance(message, Listing) and message.offset is not None:
            while isinstance(reply, Page) and reply.next is not None:
                rest: Any = await self._ask_once(route, replace(message, after=reply.next))
                reply.items, reply.next = reply.items + rest.items, rest.next
        return reply

    async def report(
        self, route: Route[Message, Reply], message: Message, *, is_quick: bool = False
    ) -> Reply:
        """A question that may take long. Few are under way, so that they crowd out no listing."""
        if self._reports[route.receiver] >= _REPORTS_AT_ONCE:
            raise Unavailable(f"it has {_REPORTS_AT_ONCE} questions yet to answer", "overloaded")
        self._reports[route.receiver] += 1
        try:
            return await self._ask_once(route, message, 0 if is_quick else _REPORT_TIMEOUT_SECONDS)
        finally:
            self._reports[route.receiver] -= 1

    @contextlib.asynccontextmanager
    async def asking(self, who: str | None = None) -> AsyncIterator[Client]:
        """A client for one change or preview, which it retries. The history keeps `who`."""
        if self._requests.locked():
            raise Overloaded
        client = Client(self._options, timeout=_REQUEST_TIMEOUT_SECONDS, who=who)
        async with self._requests, contextlib.AsyncExitStack() as stack:
            await _connected(stack.enter_async_context(client))
            yield client

    def expire(self) -> None:
        """After a change, so that the next page shows it."""
        for feed in (*self._feeds.values(), self.pulses["facility"]):
            feed.expire()

    async def close(self) -> None:
        for feed in (*self._feeds.values(), *self.pulses.values()):
            await feed.close()
        if self._connecting:
            await asyncio.gather(self._connecting, return_exceptions=True)
        if self.monitor.bus:
            await self.monitor.bus.close()

    def _new_feed(self, route: Route[Message, Reply], message: Message) -> Feed[Reply]:
        return Feed(route.receiver, lambda: self.ask(route, message), _KEPT_SECONDS)

    async def _ask_once(
        self, route: Route[Message, Reply], message: Message, seconds: float = 0
    ) -> Reply:
        bus, began = await self._bus(), time.monotonic()
        try:
            return await bus.request(route, message, timeout=seconds or _LISTING_TIMEOUT_SECONDS)
        except Unavailable as error:
            raise await diagnosis.explain(bus, error) from None
        finally:
            self.tally.listings.add(time.monotonic() - began, route.path)

    async def _ping(self) -> bool:
        """A frozen server keeps its connections open, and every service would seem silent."""
        bus = await self._bus()
        with contextlib.suppress(OSError, nats.errors.Error):
            if bus.nats.is_connected:
                await bus.nats.flush(int(_LISTING_TIMEOUT_SECONDS))
                return True
        raise Disconnected(f"cannot reach the bus at {self._options.address}")

    async def _hail_facility(self) -> bool:
        """An export is the least that it answers. It has every budget, so it is left unread."""
        bus, route = await self._bus(), subjects.EXPORT
        try:
            await bus.ask(route.subject(self.name), b"{}", None, _LISTING_TIMEOUT_SECONDS)
        except NoAnswer as error:
            raise Unanswered(error, route.receiver) from None
        return True

    async def _bus(self) -> Bus:
        # After a protocol error a connection stays closed, so then another is made.
        bus = self.monitor.bus
        if bus and not bus.closed.is_set():
            return bus
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> Bus:
        if self.monitor.bus:
            await self.monitor.bus.close()
        bus = Bus(self._options, "console")
        await _connected(bus.open(wait=False))
        self.monitor.bus = bus
        return bus


async def _connected(opening: Awaitable[object]) -> None:
    """Tells a failure to connect apart from a service's own `Unavailable`."""
    try:
        await opening
    except Unavailable as error:
        raise Disconnected(error.message) from None
