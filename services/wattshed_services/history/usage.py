"""Sums the spans of a period into rows of GPU hours and energy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from wattshed.messages import Usage, UsageQuery, UsageRow
from wattshed.names import level_of
from wattshed_services.history.index import Index
from wattshed_services.history.usage_book import HOUR
from wattshed_services.store.history import GAP

_JOULES_IN_A_KWH = 3.6e6
_DIGITS = 9
_SILENT_SECONDS = 600
"""A leader samples at least twice in this time, so after it nothing is taken to have gone on."""

_KEYS = {"team": "team", "user": "team, user", "workload": "team, workload", "domain": "place"}

_Amounts = tuple[float, float, float]


def report(index: Index, query: UsageQuery, now: float) -> Usage:
    database, book = index.database, index.book
    asked_until = min(query.until.timestamp(), now) if query.until else now
    since, until = query.since.timestamp(), min(asked_until, book.time + _SILENT_SECONDS)
    database.execute("CREATE TEMP TABLE IF NOT EXISTS open_spans AS SELECT * FROM spans LIMIT 0")
    database.execute("DELETE FROM open_spans")
    index.add_spans("open_spans", book.open_spans(until))
    # A span that the period cuts counts by the part of its time that is inside.
    sums = database.execute(
        f"""
        SELECT sum(gpus * inside), sum(measured_joules * inside / whole),
            sum(planned_joules * inside / whole), load, {_KEYS[query.by]}
        FROM (
            SELECT *, min(end, :until) - max(start, :since) AS inside, end - start AS whole
            FROM (SELECT * FROM spans UNION ALL SELECT * FROM open_spans)
            WHERE end > :since AND start < :until AND :since < :until
        )
        GROUP BY load, {_KEYS[query.by]}
        """,
        {"since": since, "until": until},
    )
    rows = _by_domain(index, sums, query.level) if query.by == "domain" else _by_name(sums, query)
    ordered = sorted(rows, key=lambda row: (row.load in ("idle", "other"), -row.kwh))
    return Usage(tuple(ordered), tuple(_warnings(index, since, asked_until)))


def _by_name(sums: Iterable[Any], query: UsageQuery) -> Iterator[UsageRow]:
    for gpu_seconds, measured, planned, load, *names in sums:
        row = _row((gpu_seconds, measured, planned), load=load, team=names[0])
        setattr(row, query.by, names[-1] if load == "work" else f"({load})")
        yield row


def _by_domain(index: Index, sums: Iterable[Any], level: str) -> Iterator[UsageRow]:
    """A node's feeds have equal parts of it. What is in no domain of the level has a row too."""
    places = {place: domains for domains, place in index.places.items()}
    totals: dict[str | None, _Amounts] = defaultdict(lambda: (0, 0, 0))
    for gpu_seconds, measured, planned, _, place in sums:
        domains: list[str | None] = [d for d in places[place] if level_of(d) == level] or [None]
        for domain in domains:
            had, n = totals[domain], len(domains)
            totals[domain] = had[0] + gpu_seconds / n, had[1] + measured / n, had[2] + planned / n
    return (_row(amounts, load="all", domain=domain) for domain, amounts in totals.items())


def _row(amounts: _Amounts, **names: Any) -> UsageRow:
    measured, planned = (round(joules / _JOULES_IN_A_KWH, _DIGITS) for joules in amounts[1:])
    hours, kwh = round(amounts[0] / HOUR, _DIGITS), round(measured + planned, _DIGITS)
    return UsageRow(**names, gpu_hours=hours, kwh=kwh, measured_kwh=measured, planned_kwh=planned)


def _warnings(index: Index, since: float, until: float) -> Iterator[str]:
    book = index.book
    if book.known_from is None:
        yield "no allocator has yet counted all nodes into the history, so usage may be missing"
    elif since < (begins := max(book.known_from, index.kept_from)):
        yield f"the history begins at {_word(begins)}, so nothing before that is counted"
    if book.time and until > book.time + _SILENT_SECONDS:
        yield f"nothing has been recorded since {_word(book.time)}; is an allocator running?"
    gaps = index.database.execute(
        "SELECT time, message FROM events WHERE kind = ? AND time BETWEEN ? AND ? "
        "AND instr(message, 'usage') ORDER BY time LIMIT 3",
        (GAP, since, until + _SILENT_SECONDS),
    )
    yield from (f"at {_word(time)}, {message}" for time, message in gaps)


def _word(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
