"""Each domain's watts over time, in samples that are merged as they age."""

import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime

from wattshed.messages import PowerHistory, PowerPoint, PowerQuery
from wattshed_services.history.usage_book import HOUR, PowerSample

_DAY = 24 * HOUR
_STEPS_BY_AGE = ((6 * HOUR, 300), (2 * _DAY, HOUR), (30 * _DAY, 6 * HOUR))
"""Samples of more than this age are merged into ones of this many seconds."""

# Means are weighted by time, and the extremes are kept, so that merging hides no peak.
_MERGED = """
    min(start), max(end), sum(seconds), sum(planned * seconds) / sum(seconds), max(peak_planned),
    sum(measured_seconds), sum(measured * measured_seconds) / sum(measured_seconds),
    max(peak_measured), min(limit_watts), min(headroom)
"""


def add(database: sqlite3.Connection, samples: Iterable[PowerSample]) -> None:
    database.executemany(
        """
        INSERT INTO power VALUES (
            0, :domain, :start, :end, :end - :start, :planned_watts, :planned_watts,
            (:measured_watts IS NOT NULL) * (:end - :start), :measured_watts, :peak_measured_watts,
            :limit_watts, :least_headroom_watts
        )
        """,
        (sample._asdict() for sample in samples),
    )


def thin(database: sqlite3.Connection, now: float) -> None:
    finer = 0
    for age, step in _STEPS_BY_AGE:
        names = {"finer": finer, "step": step, "before": (now - age) // step * step}
        old = "FROM power WHERE step = :finer AND start < :before"
        merged = (
            f"SELECT :step, domain, {_MERGED} {old} GROUP BY domain, CAST(start / :step AS INT)"
        )
        database.execute(f"INSERT INTO power {merged}", names)
        database.execute(f"DELETE {old}", names)
        finer = step


def prune(database: sqlite3.Connection, horizon: float) -> None:
    for step in (0, *(step for _, step in _STEPS_BY_AGE)):
        database.execute(
            "DELETE FROM power WHERE step = ? AND start < ? AND end < ?", (step, horizon, horizon)
        )


def history(database: sqlite3.Connection, query: PowerQuery, now: float) -> PowerHistory:
    since, until = query.since.timestamp(), query.until.timestamp() if query.until else now
    rows = database.execute(
        f"SELECT {_MERGED} FROM power WHERE domain = :domain AND end > :since AND start < :until "
        "GROUP BY max(CAST((start - :since) / :width AS INT), 0) ORDER BY 1",
        {"domain": query.domain, "since": since, "until": until}
        | {"width": (until - since) / query.points},
    )
    points = (
        PowerPoint(
            *(datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)),
            *(round(planned, 1), round(peak_planned, 1)),
            *(watts and round(watts, 1) for watts in measured_and_limits),
        )
        for start, end, _, planned, peak_planned, _, *measured_and_limits in rows
    )
    return PowerHistory(query.domain, tuple(points))
