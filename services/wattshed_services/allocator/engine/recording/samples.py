"""Records each domain's watts, and each meter's mean and peak, once in every interval."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.power import Cap, Power
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.recording.writer import Leader, Writer
from wattshed_services.store.history import DomainSample, MeterSample, Sampled

_SECONDS_BY_NODES = ((32, 10), (512, 60), (math.inf, 300))
"""A larger hall is sampled less often, which keeps its history from growing as fast."""
_LEAST_COVERAGE = 0.9
_HOST_REPORTS = ""
"""Stands for the name of a meter, for the draw that hosts report with their power limits."""


@dataclass(slots=True)
class _Integral:
    """One meter's readings in the interval. Each holds until the next, or until it is stale."""

    watts: float
    since: float
    fresh_until: float
    cards_only: bool
    joules: float = 0
    seconds: float = 0
    peak_watts: float = 0

    def advance(self, now: float) -> None:
        if (seconds := min(now, self.fresh_until) - self.since) > 0:
            self.joules += self.watts * seconds
            self.seconds += seconds
            self.peak_watts = max(self.peak_watts, self.watts)
        self.since = now


class Samples:
    def __init__(self, leader: Leader, writer: Writer) -> None:
        self._leader, self._writer = leader, writer
        self._integrals: dict[tuple[str, str], _Integral] = {}
        self._least: dict[str, int] = {}
        """By domain: its least headroom in this interval, but for what is in `_lowest`."""
        self._least_limit: dict[str, int] = {}
        self._lowest: Ints = np.zeros(0, np.int64)
        self._caps: list[Cap] = []
        self._as_of: object = None
        self.begin()

    def begin(self) -> None:
        self._start, self._began = self._leader.wall, self._leader.now
        for integral in self._integrals.values():
            integral.advance(self._began)
            integral.joules = integral.seconds = integral.peak_watts = 0

    def read(self, domain: str, meter: str, watts: float, taken: float, cards_only: bool) -> None:
        now, until = self._leader.now, taken + self._leader.state.policy.fresh_seconds
        integral = self._integrals.get((domain, meter))
        if integral is None or integral.cards_only != cards_only:
            self._integrals[domain, meter] = _Integral(watts, now, until, cards_only)
        else:
            integral.advance(now)
            integral.watts, integral.fresh_until = watts, until
            integral.peak_watts = max(integral.peak_watts, watts if now <= until else 0)

    def hear_cards(self, node: Node) -> None:
        """Controlled cards are planned at their floors, so only their hosts know their draw."""
        boards = node.limits.boards if node.limits else {}
        draws = [board.draw for board in boards.values() if board.draw is not None]
        if draws and len(draws) == len(self._leader.index.power.plans[node].board_units):
            self.read(f"node:{node.name}", _HOST_REPORTS, sum(draws), self._leader.now, True)

    def forget(self, domain: str, meter: str) -> None:
        self._integrals.pop((domain, meter), None)

    def tick(self) -> bool:
        """Whether an interval has ended. They end on the clock's multiples, as hours do."""
        leader, index = self._leader, self._leader.index
        if self._as_of != (index.layout, index.calendar):
            self._settle_headroom()
        np.minimum(self._lowest, index.power.headroom, out=self._lowest)
        seconds = next(s for most, s in _SECONDS_BY_NODES if len(index.nodes) <= most)
        if leader.wall // seconds == self._start // seconds:
            return False
        self._settle_headroom()
        domains, meters = list(self._domains()), list(self._meters())
        most, count = self._writer.most_rows, max(len(domains), len(meters), 1)
        for first in range(0, count, most):
            rows = domains[first : first + most], meters[first : first + most]
            self._writer.write(
                Sampled(*self._writer.stamp(), self._start, *rows, first + most < count)
            )
        self._least, self._least_limit = (
            {},
            {cap.domain.name: cap.limit_units for cap in self._caps},
        )
        self.begin()
        return True

    def _settle_headroom(self) -> None:
        """Caps are numbered anew when the layout changes, so what is known is kept by name."""
        for cap in self._caps:
            lowest, name = self._lowest.item(cap.index), cap.domain.name
            self._least[name] = min(lowest, self._least.get(name, lowest))
        index = self._leader.index
        self._caps = [cap for cap in index.power.caps.values() if cap.cap_watts < math.inf]
        self._lowest, self._as_of = index.power.headroom.copy(), (index.layout, index.calendar)
        for cap in self._caps:
            limit, name = cap.limit_units, cap.domain.name
            self._least_limit[name] = min(limit, self._least_limit.get(name, limit))

    def _domains(self) -> Iterator[DomainSample]:
        index = self._leader.index
        for name, domain in index.domains.by_name.items():
            limit, least = self._least_limit.get(name), self._least.get(name)
            if domain.level != "node" or limit is not None:
                yield DomainSample(
                    name,
                    to_watts(index.power.planned(domain)),
                    to_watts(_own_other(index.power, domain)),
                    None if limit is None else to_watts(limit),
                    None if least is None else to_watts(least),
                )

    def _meters(self) -> Iterator[MeterSample]:
        """Of several on one load: those that see all of it, and then the highest."""
        now, best = self._leader.now, dict[str, tuple[bool, float, float]]()
        for (domain, meter), integral in list(self._integrals.items()):
            integral.advance(now)
            if integral.seconds >= _LEAST_COVERAGE * (now - self._began) > 0:
                mean = integral.joules / integral.seconds
                found = not integral.cards_only, mean, integral.peak_watts
                best[domain] = max(found, best.get(domain, found))
            elif integral.fresh_until < now:
                self.forget(domain, meter)
        for domain, (is_whole, mean, peak) in best.items():
            cores = None if is_whole else self._core_watts(domain)
            yield MeterSample(domain, round(mean, 1), round(peak, 1), cores)

    def _core_watts(self, domain: str) -> float:
        state = self._leader.state
        node = state.nodes.get(domain.partition(":")[2])
        millicores = sum(b.allocation.millicores for b in node.bookings.values()) if node else 0
        return to_watts(state.policy.power.shard_units(None, millicores, 0))


def _own_other(power: Power, domain: Domain) -> int:
    """A node's other load is in its base, and that of a rack's own PDUs is the rack's."""
    if domain.level == "node" or domain.rack or not (other := power.other(domain)):
        return 0
    return max(other - sum(power.other(p) for p in domain.parts if p.level != "pdu"), 0)
