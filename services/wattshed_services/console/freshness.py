"""How old an answer is, and which part keeps it from being newer.

Every figure on a page comes through a `Feed`. An answer's age counts from when it was asked for,
so time spent waiting for it can only make it look older.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from wattshed import Denied, Unavailable, WattshedError
from wattshed._transport.bus import Unanswered
from wattshed._transport.connection import Disconnected
from wattshed_services.runtime.tasks import stop

T = TypeVar("T")

BUS = "bus"

_TROUBLE_LASTS_SECONDS = 10.0


class Trouble(NamedTuple):
    """`part` is the bus, or a service by its name. One that is not `silent` gave the `cause`."""

    part: str
    cause: str
    silent: bool = True

    @classmethod
    def of(cls, error: WattshedError, service: str) -> "Trouble":
        if isinstance(error, Unanswered):
            return cls(service, error.message)
        if isinstance(error, Denied):
            return cls(BUS, error.message, silent=False)
        if isinstance(error, Disconnected):
            return cls(BUS, error.message)
        return cls(service, error.message, silent=False)

    @property
    def headline(self) -> str:
        name = self.part if self.part in (BUS, "allocator") else f"{self.part} service"
        return f"The {name} {'does not answer' if self.silent else 'reports a problem'}."


@dataclass(frozen=True)
class Snapshot(Generic[T]):
    """The last answer, if there has been one: a `value`, or the `error` of a wrong question."""

    value: T | None = None
    error: WattshedError | None = None
    asked_at: float | None = None
    trouble: Trouble | None = None


class Feed(Generic[T]):
    """One question to one `part`. It is asked only while someone looks, and once for all who do."""

    def __init__(
        self,
        part: str,
        fetch: Callable[[], Awaitable[T]],
        kept_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.part = part
        self._fetch = fetch
        self._kept_seconds = kept_seconds
        self._clock = clock
        self._last: Snapshot[T] = Snapshot()
        self._due = self._ended_at = -math.inf
        self._changes = 0
        self._fetching: asyncio.Task[None] | None = None

    @property
    def is_fetching(self) -> bool:
        return self._fetching is not None and not self._fetching.done()

    @property
    def trouble(self) -> Trouble | None:
        """Of late: one from an outage long ago says nothing of the part now."""
        is_recent = self.is_fetching or self._clock() < self._ended_at + _TROUBLE_LASTS_SECONDS
        return self._last.trouble if is_recent else None

    async def get(self, patience_seconds: float) -> Snapshot[T]:
        if self._clock() < self._due:
            return self._last
        if self._fetching is None or self._fetching.done():
            self._last = replace(self._last, trouble=self.trouble)
            self._fetching = asyncio.create_task(self._refresh())
        done, _ = await asyncio.wait([self._fetching], timeout=patience_seconds)
        if done:
            done.pop().result()
        elif not self._last.trouble:
            self._last = replace(self._last, trouble=Trouble(self.part, "its answer is overdue"))
        return self._last

    def expire(self) -> None:
        self._due = -math.inf
        self._changes += 1

    async def close(self) -> None:
        if self._fetching:
            await stop(self._fetching)

    async def _refresh(self) -> None:
        while True:
            asked_at, changes = self._clock(), self._changes
            try:
                self._last = Snapshot(await self._fetch(), asked_at=asked_at)
            except (Unavailable, Denied) as error:
                self._last = replace(self._last, trouble=Trouble.of(error, self.part))
            except WattshedError as error:
                self._last = Snapshot(error=error, asked_at=asked_at)
            if changes == self._changes:  # else this answer may be from before the change
                self._due, self._ended_at = asked_at + self._kept_seconds, self._clock()
                return
