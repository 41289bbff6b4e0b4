"""GPU hours and energy over a period: a page of the rows, and all of them as a file."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from wattshed import InvalidRequest, WattshedError, limits, subjects
from wattshed.messages import Page, UsageQuery, UsageRow
from wattshed.messages.history import UsageKey
from wattshed_services.console import fields, past
from wattshed_services.console.cell import Cell
from wattshed_services.console.fields import Field
from wattshed_services.console.freshness import Trouble
from wattshed_services.console.visit import ROWS, View, Visit
from wattshed_services.files.usage_csv import usage_csv

_SINCE = "7d"
_BY = Field("by", "By", choices=get_args(UsageKey))
_LEVEL = Field("level", "Level", choices=("rack", "site", "room", "row", "pdu", "node"))
_FIELDS = (_BY, _LEVEL, past.SINCE, past.UNTIL)


class Sheet(NamedTuple):
    """A `page` of the rows, and the `total` of all pages."""

    query: UsageQuery
    page: Page[UsageRow]
    total: UsageRow

    @property
    def digits(self) -> int:
        return 1 if self.total.kwh >= 100 else 3


def _query_in(words: past.Words, now: datetime) -> UsageQuery:
    """Later pages and the file give the time `at` of the first page, so all are of one period."""
    if "at" in words:
        now = min(past.time_in(words, "at", now), now)
    since, until = past.period_in(words, now, _SINCE)
    return UsageQuery(
        since=since,
        until=until or now,
        by=past.choice_in(words, _BY),
        level=past.choice_in(words, _LEVEL),
        after=words.get("after"),
        limit=ROWS,
    )


async def _sheet(cell: Cell, query: UsageQuery) -> Sheet:
    found = await cell.report(subjects.USAGE, query)
    if not (query.after or found.next):
        return Sheet(query, found, _sum(found.items))
    # The rows of every report add up to the same whole, and sites are the fewest.
    sites = await _every_row(cell, replace(query, by="domain", level="site"))
    return Sheet(query, found, _sum(sites))


async def _every_row(cell: Cell, query: UsageQuery) -> list[UsageRow]:
    rows: list[UsageRow] = []
    query = replace(query, after=None, limit=limits.PAGE)
    while True:
        found = await cell.report(subjects.USAGE, query)
        rows += found.items
        if found.next is None:
            return rows
        query = replace(query, after=found.next)


def _sum(rows: Sequence[UsageRow]) -> UsageRow:
    return UsageRow(
        load="all",
        gpu_hours=sum(row.gpu_hours for row in rows),
        kwh=sum(row.kwh for row in rows),
        measured_kwh=sum(row.measured_kwh for row in rows),
        planned_kwh=sum(row.planned_kwh for row in rows),
    )


_REPORT = past.Report("usage.html", _FIELDS, _query_in, _sheet)


async def page(visit: Visit) -> View:
    return await _REPORT.view(visit, since=_SINCE)


async def _download(request: Request) -> Response:
    try:
        query = _query_in(past.words_in(request.query_params), datetime.now(UTC))
        rows = await _every_row(request.app.state.cell, query)
    except InvalidRequest as error:
        return PlainTextResponse(f"{fields.reworded(error.message, _FIELDS)[0]}\n", 422)
    except WattshedError as error:
        trouble = Trouble.of(error, subjects.USAGE.receiver)
        return PlainTextResponse(f"{trouble.headline} Try again. ({trouble.cause})\n", 503)
    name = f"usage-by-{query.by}-{query.since:%Y%m%dT%H%MZ}-{query.until:%Y%m%dT%H%MZ}.csv"
    return Response(
        await asyncio.to_thread(usage_csv, rows, query.by),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


ROUTES = [Route("/usage.csv", _download)]
