"""How a client asks: its connection, its retries, and the pages of a listing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from wattshed import messages as m
from wattshed._transport import diagnosis
from wattshed._transport.bus import Bus
from wattshed._transport.jitter import jittered
from wattshed._transport.who import check_who
from wattshed.errors import Unavailable
from wattshed.messages._base import checked
from wattshed.options import BusOptions
from wattshed.subjects import Route

Message = TypeVar("Message")
Reply = TypeVar("Reply")
Query = TypeVar("Query", bound=m.Listing)

Fields = Mapping[str, Any]
"""A message as a plain dict, with the keys of its JSON."""

ATTEMPT_SECONDS = 2.5


class Calls:
    def __init__(self, nats: str | BusOptions | None, timeout: float, who: str | None) -> None:
        options = BusOptions(nats=nats) if isinstance(nats, str) else nats or BusOptions()
        self._bus = Bus(options, "client", who and checked("who", check_who, who))
        self._timeout = timeout

    async def __aenter__(self) -> Self:
        await self._bus.open(wait=False)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._bus.close()

    async def _call(self, route: Route[Message, Reply], message: Message) -> Reply:
        return await self._retry(lambda timeout: self._bus.request(route, message, "", timeout))

    async def _retry(self, attempt: Callable[[float], Awaitable[Reply]]) -> Reply:
        clock = asyncio.get_running_loop().time
        began = clock()
        deadline, pause, patience = began + self._timeout, 0.02, ATTEMPT_SECONDS
        while True:
            started = clock()
            try:
                return await attempt(max(0.01, min(patience, deadline - started)))
            except Unavailable as error:
                if clock() + pause >= deadline:
                    raise await diagnosis.explain(self._bus, error) from None
            if clock() - started < patience:
                await asyncio.sleep(jittered(pause))
                pause = min(2 * pause, 0.4)
            # After a timeout it asks again at once, or the answer to slow work could fall between
            # two attempts. A failover is over within two; past that, the request may be a slow one.
            elif clock() - began >= 2 * ATTEMPT_SECONDS:
                patience *= 1.5

    async def _pages(
        self, route: Route[Query, m.Page[Reply]], query: Query
    ) -> AsyncIterator[m.Page[Reply]]:
        while True:
            page = await self._call(route, query)
            yield page
            if page.next is None:
                return
            query = replace(query, after=page.next)

    async def _all(self, route: Route[Query, m.Page[Reply]], query: Query) -> list[Reply]:
        return [item async for page in self._pages(route, query) for item in page.items]
