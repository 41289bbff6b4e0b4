"""Past events, and what the history recalls of a workload that is gone."""

import hashlib
from datetime import datetime
from typing import NamedTuple

from wattshed import InvalidRequest, subjects
from wattshed.messages import HistoryQuery, PastEvent, WorkloadRef
from wattshed.messages.history import KINDS
from wattshed_services.console import past
from wattshed_services.console.cell import Cell
from wattshed_services.console.fields import Field
from wattshed_services.console.hall import Flag, Tone
from wattshed_services.console.paging import Pager, offset_of
from wattshed_services.console.visit import ROWS, View, Visit

_ORDER = Field("order", "First", choices=("newest", "oldest"))
_FIELDS = (
    Field("q", "Search", "words or a trace id", key="search"),
    past.SINCE,
    past.UNTIL,
    Field("workload", "Workload"),
    Field("team", "Team"),
    Field("domain", "Domain", "rack:r12"),
    Field("kind", "Kind", "refused"),
    Field("who", "Who"),
    _ORDER,
)
_EVENTS_RECALLED = 10
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("placed", "joined", "back", "fresh", "obeyed"), "good"),
    **dict.fromkeys(("refused", "lost", "conflict", "ignored", "gap"), "bad"),
    **dict.fromkeys(("preempted", "timed_out", "stale", "capped"), "stale"),
    "held": "held",
}


class Row(NamedTuple):
    """By its `key` a row stays open while newer ones arrive above it."""

    key: str
    flag: Flag
    event: PastEvent


class Events(NamedTuple):
    query: HistoryQuery
    rows: list[Row]
    next: str | None


def _query_in(words: past.Words, now: datetime) -> HistoryQuery:
    since, until = past.period_in(words, now, "1d")
    return HistoryQuery(
        since=since if "since" in words else None,
        until=until,
        workload=words.get("workload"),
        team=words.get("team"),
        domain=words.get("domain"),
        kinds=tuple(words.get("kind", "").replace(",", " ").split()),
        who=words.get("who"),
        search=words.get("q"),
        newest_first=past.choice_in(words, _ORDER) == "newest",
        after=words.get("after"),
        limit=ROWS,
    )


async def _events(cell: Cell, query: HistoryQuery) -> Events:
    found = await cell.report(subjects.HISTORY, query)
    return Events(query, list(map(_row, found.items)), found.next)


def _row(event: PastEvent) -> Row:
    identity = repr((event.time, event.kind, event.message, event.trace_id)).encode()
    flag = Flag(event.kind, _TONES.get(event.kind.partition(".")[2], "plain"))
    return Row(hashlib.blake2b(identity, digest_size=8).hexdigest(), flag, event)


_REPORT = past.Report("history.html", _FIELDS, _query_in, _events)


async def page(visit: Visit) -> View:
    return await _REPORT.view(visit, kinds=KINDS)


async def recalled(visit: Visit, name: str) -> View | None:
    """For a name that the allocator does not know. None if the history does not know it either."""
    try:
        recalling = visit.cell.feed(subjects.RECALL, WorkloadRef(name))
        decision = await visit.follow_if_answered(recalling)
    except InvalidRequest:
        return None
    if decision is None:
        return View("recalled.html", {"name": name, "decision": None}, 404)
    query = HistoryQuery(workload=name, newest_first=True, limit=_EVENTS_RECALLED)
    events = await visit.follow_if_answered(visit.cell.feed(subjects.HISTORY, query))
    replicas = Pager.of(decision.replicas, offset_of(visit.asked("page"), ROWS), ROWS)
    rows = list(map(_row, events.items if events else ()))
    values = {"name": name, "decision": decision, "page": replicas, "rows": rows}
    return View("recalled.html", values)
