"""What people type on a command line or in a form: `key=value` pairs, times and spans."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo

from wattshed.errors import InvalidRequest
from wattshed.units import parse_seconds

_UNITS = ((86_400, "d"), (3_600, "h"), (60, "m"), (1, "s"))
_DAY_AND_CLOCK = re.compile(r"(?=\w)(today|yesterday)?,? ?(?:(\d\d?):(\d\d))?")
_WEEKS = re.compile(r"(\d{1,3}) ?w(?:eeks?)?")
"""Only for looking back. Elsewhere `400w` is more likely to be watts in the wrong place."""


def read_pairs(words: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key.strip():
            raise InvalidRequest(f"cannot read {word[:60]!r}; write key=value, as in rack=r1")
        if pairs.setdefault(key, value) != value:
            raise InvalidRequest(f"{key} is given twice; keep one")
    return pairs


def read_time(option: str, text: str, since: datetime, zone: tzinfo | None = None) -> datetime:
    """An ISO time, or a duration from `since`. A time with no zone is in `zone`, or else local."""
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.upper())
        if time.tzinfo:
            return time
        return time.replace(tzinfo=zone) if zone else time.astimezone()
    # A bare number is refused: it is as likely to be an hour or a year as seconds.
    if text[-1:].isalpha():
        with contextlib.suppress(InvalidRequest, OverflowError):
            return since + timedelta(seconds=parse_seconds(text))
    raise InvalidRequest(
        f"{option}: cannot read {text[:60]!r}; write a time, as in 2030-01-31T22:00Z, "
        "or a duration, as in 2h30m"
    )


def read_past(option: str, text: str, now: datetime, zone: tzinfo | None = None) -> datetime:
    """As `read_time`, but a duration counts back, and a clock time is the last that has passed."""
    with contextlib.suppress(ValueError, OverflowError):
        return _past(" ".join(text.lower().split()).removesuffix(" ago"), now, zone)
    raise InvalidRequest(
        f"{option}: cannot read {text[:60]!r}; write how long ago, as in 2h or 7d, "
        f"or a time, as in yesterday, 09:00 or {now - timedelta(days=2):%Y-%m-%dT22:00}"
    )


def _past(text: str, now: datetime, zone: tzinfo | None) -> datetime:
    if text == "now":
        return now
    if weeks := _WEEKS.fullmatch(text):
        return now - timedelta(weeks=int(weeks[1]))
    if clock := _DAY_AND_CLOCK.fullmatch(text):
        day, hour, minute = clock[1], int(clock[2] or 0), int(clock[3] or 0)
        # With no zone it is naive, and so gets the local offset of its own day.
        local = now.astimezone(zone).replace(tzinfo=zone)
        found = local.replace(hour=hour, minute=minute, second=0, microsecond=0)
        is_day_before = day == "yesterday" or (not day and found > local)
        return (found - timedelta(days=is_day_before)).astimezone(UTC)
    found = read_time("", text, now, zone)
    return found if text[-1] in "0123456789z" else now - (found - now)


def word_span(seconds: float) -> str:
    """Its two largest units, as a flag takes them: `45s`, `1h30m`, `2d`."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for size, unit in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
