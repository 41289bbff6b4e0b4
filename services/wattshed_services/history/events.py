"""Finds past events, and the decision that explains a workload that is gone."""

import contextlib
import math
import sqlite3
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Difference, HistoryQuery, Page, PastEvent, WorkloadRef
from wattshed_services.history.index import Index
from wattshed_services.store.history import REFUSED, Happened, unpack

_COLUMNS = """
    kind, time, message, who, request, asked, trace_id, workload, uid, team, user, domains, detail
"""
_SEARCHED = """
    lower(message || char(10) || ifnull(who, '') || char(10) || ifnull(workload, '') || char(10)
    || ifnull(trace_id, ''))
"""

_decode = msgspec.msgpack.decode


def page(index: Index, query: HistoryQuery, room_bytes: int) -> Page[PastEvent]:
    """A page's key is its last event's time and id, so later events never shift a listing."""
    where, names = _conditions(index, query)
    order = "DESC" if query.newest_first else "ASC"
    rows = index.database.execute(
        f"SELECT time, id, {_COLUMNS} FROM events {_way_in(query)} WHERE {' AND '.join(where)} "
        f"ORDER BY time {order}, id {order} LIMIT :limit + 1",
        names | {"limit": query.limit},
    ).fetchall()
    items: list[PastEvent] = []
    for row in rows[: query.limit]:
        event = _event(*row[2:])
        if (size := len(msgspec.json.encode(event)) + 1) > room_bytes:
            if items:
                break
            event.asked, event.changes, event.domains = None, (), ()
        items.append(event)
        room_bytes -= size
    time, event_id = rows[len(items) - 1][:2] if len(items) < len(rows) else (None, None)
    return Page(tuple(items), None if time is None else f"{time!r}:{event_id}")


class Recollection(NamedTuple):
    """A workload's `last` event, and the last with a decision, which message `sequence` has."""

    last: PastEvent
    placed: PastEvent | None = None
    sequence: int | None = None
    refusal: Decision | None = None
    spec: Any = None


def recollect(database: sqlite3.Connection, ref: WorkloadRef) -> Recollection:
    def newest(condition: str, **names: object) -> Any:
        return database.execute(
            f"SELECT decision_in, {_COLUMNS} FROM events INDEXED BY events_by_workload "
            f"WHERE workload = :name AND {condition} ORDER BY time DESC, id DESC LIMIT 1",
            names | {"name": ref.name},
        ).fetchone()

    if (row := newest("(:uid IS NULL OR uid = :uid)", uid=ref.uid)) is None:
        raise InvalidRequest(
            f"no workload is named {ref.name!r}, now or in the history; "
            "`wattshed workloads` lists those that are placed",
            "not_found",
        )
    last = _event(*row[1:])
    if last.kind == REFUSED and row[-1]:
        return Recollection(last, refusal=_decode(row[-1], type=Decision))
    if placed := newest("uid = :uid AND decision_in IS NOT NULL", uid=last.uid):
        return Recollection(last, _event(*placed[1:]), placed[0])
    queued = newest("uid = :uid AND kind = 'workload.queued'", uid=last.uid)
    return Recollection(last, spec=queued and _event(*queued[1:]).asked)


def decision(found: Recollection, message: bytes | None) -> Decision:
    """`message` is the one that the recollection names, if its stream still has it."""
    last, placed = found.last, found.placed
    view = found.refusal or Decision(last.workload or "", last.uid, False, spec=found.spec)
    view.spec = view.spec or (last.asked if found.refusal else None)
    for item in unpack(message) if message and placed else ():
        if isinstance(item, Happened) and item.uid == last.uid and item.kind != REFUSED:
            view = _decode(item.detail, type=Decision | None) or view
    view.released = last.kind == "workload.released"
    view.deadline = None if view.released else view.deadline
    by = f", asked by {last.who}" if last.who else ""
    shown = f"; this is where it was at {_word(placed.time)}" if placed and view.accepted else ""
    view.warnings += (f"from the history: at {_word(last.time)}, {last.message}{by}{shown}",)
    return view


def _word(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def _way_in(query: HistoryQuery) -> str:
    """SQLite has no statistics here, so it is told which filter is likely to leave the fewest."""
    if query.workload:
        return "INDEXED BY events_by_workload"
    if query.domain:
        return "NOT INDEXED"
    return f"INDEXED BY events_by_{'team' if query.team else 'kind' if query.kinds else 'time'}"


def _conditions(index: Index, query: HistoryQuery) -> tuple[list[str], dict[str, Any]]:
    since = query.since.timestamp() if query.since else float("-inf")
    until = query.until.timestamp() if query.until else float("inf")
    names: dict[str, Any] = {"until": until}
    where = ["time BETWEEN :first AND :last", "+time < :until"]
    if query.after:
        names["time"], names["id"] = time, _ = read_key(query.after)
        where.append(f"(+time, +id) {'<' if query.newest_first else '>'} (:time, :id)")
        since, until = (
            (since, min(until, time)) if query.newest_first else (max(since, time), until)
        )
    names |= {"first": since, "last": until}
    for column in ("workload", "team", "who"):
        if value := getattr(query, column):
            names[column] = value
            where.append(f"{column} = :{column}")
    if query.kinds:
        names |= {f"kind{n}": kind for n, kind in enumerate(query.kinds)}
        where.append(f"kind IN ({', '.join(f':kind{n}' for n in range(len(query.kinds)))})")
    if query.search:
        names["search"] = query.search
        where.append(f"instr({_SEARCHED}, lower(:search))")
    if query.domain:
        places = (place for domains, place in index.places.items() if query.domain in domains)
        linked = f"place IN ({', '.join(map(str, places))}) AND time BETWEEN :first AND :last"
        where.append(
            f"{'+' if query.workload else ''}id IN (SELECT event FROM event_places WHERE {linked})"
        )
    return where, names


def read_key(after: str) -> tuple[float, int]:
    time, _, event_id = after.partition(":")
    with contextlib.suppress(ValueError):
        if math.isfinite(float(time)):
            return float(time), abs(int(event_id[:18]))
    raise InvalidRequest("after: is not the key of a page; give the last page's next")


def _event(*row: Any) -> PastEvent:
    kind, time, message, who, request, asked, *about, domains, detail = row
    event = PastEvent(kind, datetime.fromtimestamp(time, UTC), message, who, request)
    event.trace_id, event.workload, event.uid, event.team, event.user = about
    event.asked, event.domains = asked and _decode(asked), _decode(domains, type=tuple[str, ...])
    if detail and kind == REFUSED:
        event.rejections = _decode(detail, type=Decision).rejections
    elif detail:
        event.changes = _decode(detail, type=tuple[Difference, ...])
    return event
