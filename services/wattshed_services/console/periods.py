"""Reads when a hold or a timed cap starts and ends, as people write it in their own time zone."""

import contextlib
import re
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wattshed import InvalidRequest
from wattshed_services.files.words import read_time

_CLOCK = re.compile(r"(today|tomorrow)?,? ?(?:at )?(\d\d?)(?::(\d\d))? ?([ap]m)?")
_LEADING_WORD = re.compile(r"^(in|at|for|until|till) ")
_NO_END = ("", "for good", "forever", "for ever", "no end")
_EXAMPLES = {
    "starts_in": "now, a time such as 22:00 or 2030-01-31 22:00, or a delay such as 30m",
    "lasts": "for good, a length such as 4h, or an end such as 06:00 or 2030-01-31 22:00",
}


class Period(NamedTuple):
    """`as_asked` is the same for a repeat of the request, though "in 30m" is then a later time."""

    start: datetime | None
    end: datetime | None
    as_asked: str


def zone_of(name: str, minutes_east: str) -> tzinfo:
    """The browser's zone, or its present offset on a host that does not know the name."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    with contextlib.suppress(ValueError, OverflowError):
        return timezone(timedelta(minutes=int(minutes_east)))
    return UTC


def read_period(starts: str, lasts: str, now: datetime, zone: tzinfo) -> Period:
    starts, lasts = (" ".join(text.lower().split()) for text in (starts, lasts))
    start = None if starts in ("", "now") else _read("starts_in", starts, now, zone)
    end = None if lasts in _NO_END else _read("lasts", lasts, start or now, zone, now)
    if end and end <= max(start or now, now):
        when = "before it starts" if start and end <= start else "in the past"
        raise InvalidRequest(f"lasts: this would end {when}; give a later end")
    day = start.astimezone(zone).date() if start and _CLOCK.fullmatch(starts) else ""
    return Period(start, end, f"{day} {starts if start else ''}/{lasts if end else ''}")


def require_unit(field: str, text: str) -> str:
    """A bare number is as likely to be hours as minutes, and would be taken as seconds."""
    if re.fullmatch(r"[\d.]+", text):
        number = text[:12]
        raise InvalidRequest(f"{field}: {number} needs a unit; write {number}h or {number}m")
    return text


def _read(
    field: str, written: str, since: datetime, zone: tzinfo, now: datetime | None = None
) -> datetime:
    text = require_unit(field, _LEADING_WORD.sub("", written))
    with contextlib.suppress(ValueError):
        if (clock := _CLOCK.fullmatch(text)) and (clock[3] or clock[4]):
            return _at_clock(clock, since.astimezone(zone), (now or since).astimezone(zone))
        return read_time(field, text, since, zone)
    raise InvalidRequest(f"{field}: cannot read {written[:60]!r}; write {_EXAMPLES[field]}")


def _at_clock(clock: re.Match[str], since: datetime, now: datetime) -> datetime:
    """With no day named, the next time that the clock shows this."""
    day, hour, minute, half = clock[1], int(clock[2]), int(clock[3] or 0), clock[4]
    if half:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (half == "pm")
    found = datetime.combine(now if day else since, time(hour, minute), since.tzinfo)
    is_next_day = day == "tomorrow" or (not day and found <= since)
    return (found + timedelta(days=is_next_day)).astimezone(UTC)
