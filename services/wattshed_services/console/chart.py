"""The geometry of a chart of watts over time. Positions are percentages, as on the time axis."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from wattshed.messages import PowerPoint
from wattshed_services.console.timeline import Axis

_MOST_GRID_STEPS = 5
_ROOM_ABOVE = 1.05
_LEAST_WATTS = 100
_LEAST_GAP = timedelta(seconds=1)

Watts = Callable[[PowerPoint], float | None]


class Chart:
    """Each point is level for its interval. No line crosses a time that has no figure."""

    def __init__(self, axis: Axis, points: Sequence[PowerPoint]) -> None:
        self.axis, self.points = axis, points
        highs = ((p.peak_planned_watts, p.peak_measured_watts, p.limit_watts) for p in points)
        highest = max((watts for some in highs for watts in some if watts), default=0)
        self.grid = _grid(max(highest * _ROOM_ABOVE, _LEAST_WATTS))

    def y(self, watts: float) -> float:
        return round(100 - 100 * watts / self.grid[-1], 2)

    @property
    def planned(self) -> str:
        return self._band(lambda point: point.planned_watts, lambda _: 0)

    @property
    def planned_edge(self) -> str:
        return self._line(lambda point: point.planned_watts)

    @property
    def measured(self) -> str:
        return self._line(lambda point: point.measured_watts)

    @property
    def peaks(self) -> str:
        """From the measured mean up to the peak, which a mean would hide."""
        return self._band(lambda p: p.peak_measured_watts, lambda p: p.measured_watts)

    @property
    def limit(self) -> str:
        return self._line(lambda point: point.limit_watts)

    @property
    def over(self) -> list[PowerPoint]:
        return [point for point in self.points if (point.least_headroom_watts or 0) < 0]

    @property
    def nearest(self) -> PowerPoint | None:
        """The point with the least headroom, and of several the last."""
        limited = [p for p in reversed(self.points) if p.least_headroom_watts is not None]
        return min(limited, key=lambda point: point.least_headroom_watts or 0, default=None)

    @property
    def measured_peak(self) -> PowerPoint | None:
        measured = [p for p in reversed(self.points) if p.peak_measured_watts is not None]
        return max(measured, key=lambda point: point.peak_measured_watts or 0, default=None)

    @property
    def planned_peak(self) -> PowerPoint:
        return max(reversed(self.points), key=lambda point: point.peak_planned_watts)

    def _line(self, watts: Watts) -> str:
        return "".join(f"M{' '.join(self._corners(run, watts))}" for run in self._runs(watts))

    def _band(self, upper: Watts, lower: Watts) -> str:
        outlines = (
            self._corners(run, upper) + self._corners(run, lower)[::-1] for run in self._runs(upper)
        )
        return "".join(f"M{' '.join(corners)}Z" for corners in outlines)

    def _corners(self, run: Sequence[PowerPoint], watts: Watts) -> list[str]:
        return [
            f"{self.axis.x(time):g},{self.y(watts(point) or 0):g}"
            for point in run
            for time in (point.start, point.end)
        ]

    def _runs(self, watts: Watts) -> Iterator[list[PowerPoint]]:
        run: list[PowerPoint] = []
        for point in (point for point in self.points if watts(point) is not None):
            if run and point.start - run[-1].end >= _LEAST_GAP:
                yield run
                run = []
            run.append(point)
        if run:
            yield run


def _grid(highest: float) -> list[float]:
    """Round numbers of watts, from 0 to at least `highest`."""
    decade = 10 ** math.floor(math.log10(highest / _MOST_GRID_STEPS))
    step = next(n * decade for n in (1, 2, 5, 10) if highest <= n * decade * _MOST_GRID_STEPS)
    return [n * step for n in range(math.ceil(highest / step) + 1)]
