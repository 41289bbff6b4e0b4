"""A domain's power over time, on one axis with its holds and timed caps."""

from asyncio import gather
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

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
_SHORTEST, _LONGEST = timedelta(minutes=5), timedelta(days=366)
_EVENTS = 2 * ROWS
_AHEAD = 1 / 5
"""Of a period that lasts until now, so much again is drawn of what is to come."""


class Question(NamedTuple):
    """Where no period was chosen, a young history is not squeezed into the end of a day."""

    query: PowerQuery
    may_begin_later: bool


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


def _question_in(words: past.Words, now: datetime) -> Question:
    since, until = past.period_in(words, now, _SINCE)
    if (until or now) - since > _LONGEST:
        raise InvalidRequest("since: is over a year before the end; chart a year or less at a time")
    query = PowerQuery(words.get("name", ""), since, until, _POINTS)
    return Question(query, may_begin_later=not ("since" in words or until))


async def _record(cell: Cell, question: Question) -> Record:
    query, now = question.query, datetime.now(UTC)
    power = await cell.report(subjects.PAST_POWER, query)
    if question.may_begin_later and power.points and power.points[0].start > query.since:
        query = replace(query, since=min(power.points[0].start, now - _SHORTEST))
        power = await cell.report(subjects.PAST_POWER, query)
    # Up to now, as a hold may have outlasted the period.
    turns = HistoryQuery(
        since=query.since,
        domain=query.domain,
        kinds=("hold", "cap"),
        newest_first=True,
        limit=_EVENTS,
    )
    events = await cell.report(subjects.HISTORY, turns)
    axis = Axis(query.since, query.until or now + _AHEAD * (now - query.since), now)
    ended = [one for one in ended_in(events.items[::-1]) if (one.start or axis.start) < axis.end]
    return Record(query, Chart(axis, power.points), ended, events.next is None)


def ended_in(events: Iterable[PastEvent]) -> list[Ended]:
    """Pairs ends with their starts. These events have no id, but differ only in that one word."""
    starts: dict[str, list[datetime]] = defaultdict(list)
    ended = []
    for event in events:
        begun = starts[event.message.replace(" has started", " has ended")]
        if event.kind.endswith(".started"):
            begun.append(event.time)
        else:
            ended.append(Ended(begun.pop(0) if begun else None, event))
    return ended


_REPORT = past.Report("past_power.html", _FIELDS, _question_in, _record)


async def page(visit: Visit) -> View:
    """The past is shown even while no allocator answers."""
    name = checked("name", clean_domain, visit.asked("name"))
    offset = offset_of(visit.asked("holds"), ROWS)
    touching = Listing(terms=("scheduled", f"touching={name}"), offset=offset, limit=ROWS)
    schedule = visit.cell.feed(subjects.DOMAINS, touching)
    view, found = await gather(
        _REPORT.view(visit, name=name, since=_SINCE), visit.follow_if_answered(schedule)
    )
    scheduled = Pager(found, ROWS, "holds") if found else None
    return View(view.template, view.values | {"scheduled": scheduled}, view.status)
