"""One request for a page or a dialog: what it reads, how old that is, and who is to blame."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from starlette import routing
from starlette.requests import Request
from starlette.responses import Response

from wattshed import WattshedError
from wattshed.messages import Listing, Page
from wattshed.subjects import Route
from wattshed_services.console.cell import Cell, Overloaded
from wattshed_services.console.freshness import BUS, Feed, Snapshot, Trouble
from wattshed_services.console.paging import Pager, offset_of
from wattshed_services.console.rendering import render

T = TypeVar("T")
Message = TypeVar("Message")
Query = TypeVar("Query", bound=Listing)

ROWS = 50

_PATIENCE_SECONDS = 2.0
"""A page is served by then with whatever is known, so that a later one is the console's fault."""
_GLANCE_SECONDS = 0.25


class Banner(NamedTuple):
    """`ages`: the page has figures from that part, so they are out of date."""

    trouble: Trouble
    ages: bool


class _NothingYet(Exception):
    """A question that the page depends on has never been answered."""


class Visit:
    def __init__(self, request: Request) -> None:
        self.cell: Cell = request.app.state.cell
        self._request = request
        self.parameters = request.query_params
        self.began = time.monotonic()
        self._asked_at: list[float] = []
        self._troubles: dict[str, Trouble | None] = {}
        """By each part that was read from."""
        self._done_without: list[Trouble] = []

    def asked(self, parameter: str) -> str:
        return self._request.query_params.get(parameter, "")

    async def read(self, route: Route[Message, T], message: Message) -> T:
        """The newest answer of any service. An error that it answered with is raised."""
        return await self.follow(self.cell.feed(route, message))

    async def search(
        self,
        route: Route[Query, Page[T]],
        terms: Iterable[str] = (),
        size: int = ROWS,
        paged_by: str | None = "page",
        **fields: Any,
    ) -> Pager[T]:
        """The page of a listing that the parameter `paged_by` asks for."""
        offset = offset_of(self.asked(paged_by), size) if paged_by else 0
        query = route.message(terms=tuple(terms), offset=offset, limit=size, **fields)
        return Pager(await self.read(route, query), size, paged_by or "")

    async def follow(self, feed: Feed[T]) -> T:
        return self._take(feed, await self._glance(feed))

    async def follow_if_answered(self, feed: Feed[T]) -> T | None:
        """For what a page can do without. Its part is named, but makes nothing else look old."""
        snapshot = await self._glance(feed)
        if snapshot.asked_at is None and snapshot.trouble:
            self._done_without.append(snapshot.trouble)
            return None
        return self._take(feed, snapshot)

    def _take(self, feed: Feed[T], snapshot: Snapshot[T]) -> T:
        self._troubles[feed.part] = self._troubles.get(feed.part) or snapshot.trouble
        if snapshot.asked_at is None:
            raise _NothingYet
        self._asked_at.append(snapshot.asked_at)
        if snapshot.error:
            raise snapshot.error.with_traceback(None)
        assert snapshot.value is not None
        return snapshot.value

    async def pulses(self, *parts: str) -> list[Trouble]:
        snapshots = await asyncio.gather(*(self._glance(self.cell.pulses[part]) for part in parts))
        return [snapshot.trouble for snapshot in snapshots if snapshot.trouble]

    async def _glance(self, feed: Feed[T]) -> Snapshot[T]:
        """Once a part is in trouble, a page does not wait long for it."""
        left = 0 if feed.trouble else self.began + _PATIENCE_SECONDS - time.monotonic()
        snapshot = await feed.get(max(left, _GLANCE_SECONDS))
        self.cell.tally.note(feed.part, snapshot.trouble)
        return snapshot

    def frame(self, others: Iterable[Trouble]) -> dict[str, Any]:
        """What every template gets. Without the bus, no service can be blamed."""
        read = [trouble for trouble in self._troubles.values() if trouble]
        banners = {
            trouble.part: Banner(trouble, False) for trouble in (*others, *self._done_without)
        }
        banners |= {trouble.part: Banner(trouble, True) for trouble in read}
        if BUS in banners and banners[BUS].trouble.silent:
            banners = {BUS: Banner(banners[BUS].trouble, True)}
        oldest = min(self._asked_at, default=self.began)
        return {
            "path": self._request.url.path,
            "query": dict(self._request.query_params),
            "cell": self.cell.name,
            "read_only": not self._request.app.state.access.token,
            "banners": sorted(banners.values(), key=lambda banner: not banner.ages),
            # As of this request's arrival. The script adds the time since it sent the request.
            "age_seconds": self.began - oldest,
            "taken": datetime.now(UTC) - timedelta(seconds=time.monotonic() - oldest),
        }


class View(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


Show = Callable[[Visit], Awaitable[View]]


def route(path: str, show: Show, instead: str = "waiting.html", **values: Any) -> routing.Route:
    """`instead` is the template for a visit that has nothing to show, with its `error` if any."""

    async def view_of(visit: Visit) -> View:
        try:
            return await show(visit)
        except _NothingYet:
            return View(instead, {"error": None, "taken": None}, 503)
        except Overloaded:
            error = "The console has too many questions under way. Trying again."
            return View(instead, {"error": error, "taken": None}, 503)
        except WattshedError as error:
            return View(instead, {"error": error.message}, 422)

    async def endpoint(request: Request) -> Response:
        visit = Visit(request)
        view, others = await asyncio.gather(view_of(visit), visit.pulses(BUS, "facility"))
        response = render(view.template, view.status, **values | visit.frame(others) | view.values)
        visit.cell.tally.pages.add(time.monotonic() - visit.began, path)
        return response

    return routing.Route(path, endpoint)
