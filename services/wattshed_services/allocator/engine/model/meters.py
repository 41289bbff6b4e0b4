"""What each meter has measured, and whether it is still fresh."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wattshed_services.allocator.engine.model.nodes import LONG_AGO
from wattshed_services.allocator.engine.model.policy import to_units, to_watts
from wattshed_services.allocator.engine.model.records import MeterNoted


class Sample(NamedTuple):
    """A reading less the plan of the shards that it showed: bases, other load, and any excess.

    Bases and other load are taken off only when it is used, so no edit of them can erase it. An
    edit that takes running shards out of the plan gives their watts back, as a `correction`.
    """

    taken: float
    load: int
    traceparent: str | None = None
    correction: int = 0

    @property
    def units(self) -> int:
        """An edit that adds shards lowers nothing, as it may be a slip."""
        return self.load + max(self.correction, 0)


@dataclass(slots=True, eq=False)
class Meter:
    """`samples` is a monotonic queue over the peak window, and `peak` the largest of them."""

    domain: str
    name: str
    cards_only: bool = False
    stale: bool = True
    watts: float | None = None
    error: str | None = None
    taken: float = LONG_AGO
    inherited_at: float = LONG_AGO
    samples: deque[Sample] = field(default_factory=deque)
    peak: Sample | None = None
    set_aside: Sequence[Sample] | None = None
    """While its PDU carries a dead feed's load: the samples from before."""

    def add(self, sample: Sample, window_seconds: float) -> None:
        samples = self.samples
        while samples and samples[-1].units <= sample.units:
            samples.pop()
        samples.append(sample)
        while samples[0].taken < sample.taken - window_seconds:
            samples.popleft()
        if self.peak and self.peak.taken >= samples[0].taken and self.peak.units > sample.units:
            return
        self._find_peak()

    def correct(self, change: Callable[[Sample], int]) -> None:
        self.reset(s._replace(correction=s.correction + change(s)) for s in self.samples)

    def noted(self) -> MeterNoted:
        kept = (self.peak, self.samples[-1]) if self.peak else ()
        samples = tuple((to_watts(s.load), to_watts(s.correction)) for s in kept)
        return MeterNoted(self.domain, self.name, self.cards_only, self.stale, self.watts, samples)

    def reset(self, samples: Iterable[Sample]) -> None:
        self.samples = deque(samples)
        self._find_peak()

    def _find_peak(self) -> None:
        # Corrections may have put the queue out of order.
        self.peak = max(self.samples, key=lambda sample: sample.units, default=None)


class Meters:
    """All meters, by domain and name. They outlast any change of nodes or labels."""

    def __init__(self) -> None:
        self._by_domain: dict[str, dict[str, Meter]] = {}
        self._expiries: list[tuple[float, str, str]] = []
        """A heap with an entry for each fresh meter, no later than when it goes stale."""
        self.count = 0

    def __iter__(self) -> Iterator[Meter]:
        return (meter for named in self._by_domain.values() for meter in named.values())

    @property
    def domains(self) -> Iterable[str]:
        return self._by_domain

    def of(self, domain: str) -> dict[str, Meter]:
        return self._by_domain.get(domain, {})

    def add(self, meter: Meter) -> Meter:
        self.count += meter.name not in self.of(meter.domain)
        self._by_domain.setdefault(meter.domain, {})[meter.name] = meter
        return meter

    def restore(self, noted: MeterNoted) -> None:
        meter = Meter(noted.domain, noted.name, noted.cards_only, noted.stale, noted.watts)
        meter.reset(
            Sample(LONG_AGO, to_units(load), None, to_units(correction))
            for load, correction in noted.samples
        )
        self.add(meter)

    def remove(self, domain: str, name: str) -> None:
        self.count -= 1
        del self._by_domain[domain][name]
        if not self._by_domain[domain]:
            del self._by_domain[domain]

    def inherit(self, now: float) -> None:
        """A new leader cannot know how old stored readings are, and takes them as new."""
        for meter in self:
            meter.reset(sample._replace(taken=now) for sample in meter.samples)
            if not meter.stale:
                meter.inherited_at = now

    def judge(self, meter: Meter, now: float, fresh_seconds: float) -> None:
        """Set `stale` after a reading."""
        until = _fresh_until(meter, fresh_seconds)
        if meter.stale and now <= until:
            heapq.heappush(self._expiries, (until, meter.domain, meter.name))
        meter.stale = now > until

    def rejudge(self, now: float, fresh_seconds: float) -> list[Meter]:
        """Judge every meter afresh, and give those that turned."""
        was_stale = [(meter, meter.stale) for meter in self]
        self._expiries.clear()
        for meter, _ in was_stale:
            meter.stale = True
            self.judge(meter, now, fresh_seconds)
        return [meter for meter, stale in was_stale if meter.stale != stale]

    def expire(self, now: float, fresh_seconds: float) -> list[Meter]:
        """The meters that have gone stale since the last call."""
        expired = []
        while self._expiries and self._expiries[0][0] < now:
            _, domain, name = heapq.heappop(self._expiries)
            if (meter := self.of(domain).get(name)) and not meter.stale:
                meter.stale = True
                self.judge(meter, now, fresh_seconds)
                if meter.stale:
                    expired.append(meter)
        return expired


def _fresh_until(meter: Meter, fresh_seconds: float) -> float:
    return max(meter.taken, meter.inherited_at) + fresh_seconds
