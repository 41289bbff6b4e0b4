"""A time axis, which the calendar's rows and any chart above them share."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

SPANS = {"day": timedelta(days=1), "week": timedelta(weeks=1), "month": timedelta(days=30)}
"""How far the calendar may look ahead."""

_STEPS_SECONDS = (60, 300, 900, 3_600, 3 * 3_600, 6 * 3_600, *(n * 86_400 for n in (1, 2, 5, 30)))
_MOST_TICKS = 9
_PAST = 1 / 12
_THINNEST = 0.4


@dataclass(frozen=True)
class Axis:
    """Positions are percentages of its length, so they suit any width."""

    start: datetime
    end: datetime
    now: datetime

    def x(self, time: datetime) -> float:
        return round(min(max(100 * ((time - self.start) / (self.end - self.start)), 0), 100), 2)

    def extent(self, start: datetime, end: datetime | None) -> tuple[float, float] | None:
        """The position and width of a period, or None if it lies outside. A short one is seen."""
        if start >= self.end or (end is not None and end <= self.start):
            return None
        left = self.x(start)
        return left, round(max(self.x(end or self.end) - left, _THINNEST), 2)

    def ticks(self) -> Iterator[datetime]:
        seconds = (self.end - self.start).total_seconds()
        step = next((s for s in _STEPS_SECONDS if seconds / s <= _MOST_TICKS), _STEPS_SECONDS[-1])
        first = -(-int(self.start.timestamp()) // step) * step
        for tick in range(first, int(self.end.timestamp()), step):
            yield datetime.fromtimestamp(tick, UTC)


def ahead(span: str, now: datetime, past: float = _PAST) -> Axis:
    """The named span from now, with the part `past` of one before. It moves once a minute."""
    length, now = SPANS.get(span, SPANS["week"]), now.replace(second=0, microsecond=0)
    return Axis(now - past * length, now + length, now)
