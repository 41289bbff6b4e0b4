"""A domain's power over time, on one axis with its holds and timed caps."""

from asyncio import gather
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from wattshed import InvalidRequest, subjects
from wattshed.messages import HistoryQuery, Listing, PastEvent, PowerQuery
from wattshed.messages._base import checked
from wattshed.names import clean_domain
from wattshed_services.console import past
from wattshed_services.console.cell import Cell
from wattshed_services.console.chart import Chart
from wattshed_services.console.paging import Pager, offset_of
from wattshed_services.console.timeline import Axis
from wattshed_services.console.visit import ROWS, View, Visit

_SINCE = "24h"
_FIELDS = (past.SINCE._replace(hint=_SINCE), past.UNTIL)
_POINTS = 240
_EVENTS = 2 * ROWS
_AHEAD = 1 / 5
"""Of a period that lasts until now, so much again is drawn of what is to come."""


class Ended(NamedTuple):
    """A hold or a timed cap, by the `event` of its end. With no `start`, that is not known."""

    start: datetime | None
    event: PastEvent


class Record(NamedTuple):
    """`is_whole`: no hold or timed cap that has ended is left out."""

    query: PowerQuery
    chart: Chart
    ended: list[Ended]
    is_whole: bool


def _query_in(words: past.Words, now: datetime) -> PowerQuery:
    since, until = past.period_in(words, now, _SINCE)
    if since is None:
        raise InvalidRequest("since: is needed; write how long ago, as in 24h")
    return PowerQuery(words.get("name", ""), since, until, _POINTS)


async def _record(cell: Cell, query: PowerQuery) -> Record:
    # Up to now, as a hold may have outlasted the period.
    turns = HistoryQuery(
        since=query.since,
        domain=query.domain,
        kinds=("hold", "cap"),
        newest_first=True,
        limit=_EVENTS,
    )
    power = await cell.ask_patiently(subjects.PAST_POWER, query)
    events = await cell.ask_patiently(subjects.HISTORY, turns)
    now = datetime.now(UTC)
    axis = Axis(query.since, query.until or now + _AHEAD * (now - query.since), now)
    ended = [one for one in ended_in(events.items[::-1]) if (one.start or axis.start) < axis.end]
    return Record(query, Chart(axis, power.points), ended, events.next is None)


def ended_in(events: Iterable[PastEvent]) -> list[Ended]:
    """Pairs ends with their starts. These events have no id, but differ only in that one word."""
    starts: dict[str, list[datetime]] = defaultdict(list)
    ended = []
    for event in events:
        if event.kind.endswith(".started"):
            starts[event.message.replace(" has started", " has ended")].append(event.time)
        else:
            begun = starts[event.message.replace(" has started", " has ended")]
            ended.append(Ended(begun.pop(0) if begun else None, event))
    return ended


_REPORT = past.Report("past_power.html", _FIELDS, _query_in, _record)


async def page(visit: Visit) -> View:
    """The past is shown even while no allocator answers."""
    name = checked("name", clean_domain, visit.asked("name"))
    offset = offset_of(visit.asked("holds"), ROWS)
    touching = Listing(terms=("scheduled", f"touching={name}"), offset=offset, limit=ROWS)
    schedule = visit.cell.feed(subjects.DOMAINS, touching)
    view, found = await gather(
        _REPORT.view(visit, name=name, since=_SINCE), visit.follow_if_answered(schedule)
    )
    view.values["scheduled"] = found and Pager(found, ROWS, "holds")
    return view
