"""The console's view of a cell: listings that every tab shares, and a way to send a request."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Generic, TypeVar

from wattshed import BusOptions, Client, Unavailable, WattshedError
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import stop

log = get_logger(__name__)

T = TypeVar("T")

RECENT_DECISIONS = 100

_FRESH_SECONDS = 2.0
_REST_FACTOR = 10
"""A listing is kept ten times as long as it took, so a large cell is asked less often."""
_LONGEST_REST_SECONDS = 60.0
_LISTING_TIMEOUT_SECONDS = 3.0
_PATIENCE_SECONDS = 4.0
_GLANCE_SECONDS = 0.5
_REQUEST_TIMEOUT_SECONDS = 8.0
_REQUESTS_AT_ONCE = 8


@dataclass(frozen=True)
class Snapshot(Generic[T]):
    """The last answer, if there has been one, and the `problem` that keeps it from being newer."""

    value: T | None = None
    taken: datetime | None = None
    problem: str | None = None


class SharedListing(Generic[T]):
    """Fetched only while someone looks, and once for all who do."""

    def __init__(
        self, fetch: Callable[[], Awaitable[T]], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._fetch = fetch
        self._clock = clock
        self._last: Snapshot[T] = Snapshot()
        self._due = -math.inf
        self._changes = 0
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, *, patient: bool = True) -> Snapshot[T]:
        """Once a fetch has failed, a page does not wait long for the next."""
        if self._clock() < self._due:
            return self._last
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._refresh())
        patience = _PATIENCE_SECONDS if patient and not self._last.problem else _GLANCE_SECONDS
        done, _ = await asyncio.wait([self._fetching], timeout=patience)
        if not done:
            return replace(self._last, problem=self._last.problem or "its answer is slow to come")
        done.pop().result()
        return self._last

    def expire(self) -> None:
        self._due = -math.inf
        self._changes += 1

    async def close(self) -> None:
        if self._fetching:
            await stop(self._fetching)

    async def _refresh(self) -> None:
        started, changes = self._clock(), self._changes
        try:
            self._last = Snapshot(await self._fetch(), datetime.now(UTC))
            rest = min(_REST_FACTOR * (self._clock() - started), _LONGEST_REST_SECONDS)
        except WattshedError as error:
            if not self._last.problem:
                log.warning("no answer to a listing", cause=error.message)
            self._last, rest = replace(self._last, problem=error.message), 0
        if changes == self._changes:  # else this answer may be from before the change
            self._due = self._clock() + max(rest, _FRESH_SECONDS)


class Cell:
    """Connects when it is first asked, so the console is up, and says so, while the bus is not."""

    def __init__(self, options: BusOptions) -> None:
        self.name = options.prefix
        self.facility = self._shared(Client.facility)
        self.nodes = self._shared(Client.nodes)
        self.meters = self._shared(Client.meters)
        self.workloads = self._shared(lambda client: client.workloads(while_paused=True))
        self.recent = self._shared(lambda client: client.recent(RECENT_DECISIONS))
        self.pulse = self._shared(lambda client: client.recent(1))
        self._options = options
        self._reader: Client | None = None
        self._connection = contextlib.AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    @contextlib.asynccontextmanager
    async def asking(self) -> AsyncIterator[Client]:
        """A connection for one request, which a listing that fails beside it cannot close."""
        if self._requests.locked():
            raise Unavailable("the console has too many requests under way; try again")
        async with self._requests, Client(self._options, timeout=_REQUEST_TIMEOUT_SECONDS) as one:
            yield one

    def expire(self) -> None:
        """After a change, so that the next page shows it."""
        for listing in (self.facility, self.nodes, self.workloads, self.recent):
            listing.expire()

    async def close(self) -> None:
        every = (self.facility, self.nodes, self.meters, self.workloads, self.recent, self.pulse)
        for listing in every:
            await listing.close()
        await self._connection.aclose()

    def _shared(self, ask: Callable[[Client], Awaitable[T]]) -> SharedListing[T]:
        async def fetch() -> T:
            async with self._connecting:
                if self._reader is None:
                    await self._connection.aclose()
                    client = Client(self._options, timeout=_LISTING_TIMEOUT_SECONDS)
                    self._reader = await self._connection.enter_async_context(client)
                reader = self._reader
            try:
                return await ask(reader)
            except Unavailable:
                # After a protocol error a connection stays closed, so the next fetch makes its own.
                if self._reader is reader:
                    self._reader = None
                raise

        return SharedListing(fetch)
