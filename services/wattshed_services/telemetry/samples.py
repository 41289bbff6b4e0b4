"""Readings pinned to this process's clock, and the last of each meter."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace
from opentelemetry import trace

from wattshed import limits
from wattshed._transport import traces
from wattshed.messages import Draw
from wattshed.units import format_seconds

_DELAY_SECONDS = 0.25
"""How much two trips over the bus may differ."""


def mark_span(draw: Draw) -> None:
    """Make the current span the reading's own: a refusal that the reading causes links to it."""
    span = trace.get_current_span()
    span.set_attributes({"wattshed.domain": draw.domain, "wattshed.meter": draw.meter})
    if draw.watts is None:
        span.set_status(trace.StatusCode.ERROR, draw.error)
    else:
        span.set_attribute("wattshed.watts", draw.watts)
    draw.traceparent = traces.traceparent()


@dataclass(frozen=True, slots=True)
class Sample:
    """A reading that keeps ageing while it waits. `taken` is on the monotonic clock."""

    draw: Draw
    taken: float

    @classmethod
    def of(cls, draw: Draw) -> Self:
        return cls(draw, time.monotonic() - draw.age_seconds)

    def aged(self) -> Draw:
        """The reading with its age as of now."""
        age_seconds = min(max(time.monotonic() - self.taken, 0), limits.SECONDS)
        return replace(self.draw, age_seconds=round(age_seconds, 6))

    def repeated(self) -> "Sample":
        return Sample(replace(self.draw, repeat=True), self.taken)

    def is_from(self, domain: str | None, meter: str | None) -> bool:
        """Whether it is from that meter, or with no meter named from any of that domain."""
        return self.draw.domain == domain and meter in (None, self.draw.meter)


@dataclass(slots=True)
class _Meter:
    newest: Sample
    known: Sample | None = None
    pushed_at: float | None = None


class LastSamples:
    """What to tell an allocator that has just started. The meter longest unheard goes first."""

    def __init__(self, most: int = limits.METERS) -> None:
        self._most = most
        self._meters: OrderedDict[tuple[str, str], _Meter] = OrderedDict()

    def __iter__(self) -> Iterator[Sample]:
        """Each meter's last known value, then the failure that followed it, if one did."""
        for meter in self._meters.values():
            if meter.known:
                yield meter.known
            if meter.newest is not meter.known:
                yield meter.newest

    def has(self, sample: Sample) -> bool:
        """Whether this is a meter's last reading again, as agents send it on a roll call."""
        meter = self._meters.get((sample.draw.domain, sample.draw.meter))
        return (
            meter is not None
            and meter.known is not None
            and meter.known.draw.watts == sample.draw.watts
            and sample.draw.age_seconds > _DELAY_SECONDS > abs(meter.known.taken - sample.taken)
        )

    def keep(self, sample: Sample, *, pushed: bool = False) -> None:
        key = (sample.draw.domain, sample.draw.meter)
        meter = self._meters.setdefault(key, _Meter(sample))
        if sample.taken >= meter.newest.taken:
            meter.newest = sample
        if sample.draw.watts is not None and sample.taken >= (meter.known or sample).taken:
            meter.known = sample
        meter.pushed_at = time.monotonic() if pushed else None
        self._meters.move_to_end(key)
        if len(self._meters) > self._most:
            self._meters.popitem(last=False)

    def forget(self, domain: str | None, meter: str | None) -> None:
        for key in [k for k, m in self._meters.items() if m.newest.is_from(domain, meter)]:
            del self._meters[key]

    def gone_quiet(self, seconds: float) -> list[Sample]:
        """A notice, once, for each meter that has pushed nothing for so long."""
        since = time.monotonic() - seconds
        error = f"nothing pushed for over {format_seconds(seconds)}; check its sender"
        notices = []
        for meter in self._meters.values():
            if meter.pushed_at is not None and meter.pushed_at < since:
                # Dated early in the silence: if another instance has taken a reading since,
                # this is old news to the allocator.
                draw = replace(meter.newest.draw, watts=None, error=error)
                meter.newest, meter.pushed_at = Sample(draw, meter.pushed_at + seconds / 100), None
                notices.append(meter.newest)
        return notices
