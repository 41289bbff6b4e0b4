"""Which holds are in force, which nodes they close, and which drains are to come."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from wattshed.messages import HoldStatus
from wattshed_services.allocator.engine.index.domains import Domain, Domains
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER


def window(hold: HoldStatus) -> tuple[float, float]:
    """The wall-clock times at which it takes effect, and ends."""
    start = hold.start.timestamp() if hold.start else LONG_AGO
    return start, hold.end.timestamp() if hold.end else NEVER


class Holds:
    """The holds as of the wall-clock time `wall`. They stay so from `since` until `until`."""

    def __init__(self, domains: Domains, holds: Iterable[HoldStatus], wall: float) -> None:
        self._domains = domains
        self.in_force: dict[Domain, list[HoldStatus]] = {}
        self.standing: dict[str, list[HoldStatus]] = {}
        """By domain: those in force, and those yet to start."""
        self.drains_ahead: list[tuple[float, Domain, HoldStatus]] = []
        """Those yet to start, each with when, the soonest first."""
        self.since, self.until = LONG_AGO, NEVER
        for hold in holds:
            start, end = window(hold)
            self.since = max(self.since, *(t if t <= wall else LONG_AGO for t in (start, end)))
            self.until = min(self.until, *(t if t > wall else NEVER for t in (start, end)))
            if wall >= end:
                continue
            self.standing.setdefault(hold.domain, []).append(hold)
            if (domain := domains.by_name.get(hold.domain)) and start <= wall:
                self.in_force.setdefault(domain, []).append(hold)
            elif domain and hold.drain:
                self.drains_ahead.append((start, domain, hold))
        self.drains_ahead.sort(key=lambda ahead: ahead[0])
        self.drains = [d for d, on_it in self.in_force.items() if any(h.drain for h in on_it)]
        self.draining = {node for domain in self.drains for node in domain.nodes}

    @cached_property
    def closed_by(self) -> Ints:
        """By node: the index of the largest held domain that it is in, or 0."""
        return self._domains.largest_of(self.in_force)

    @cached_property
    def next_drain(self) -> Floats:
        """By node: when its next drain begins."""
        times = np.full(len(self._domains.racks), NEVER)
        for start, domain, _ in reversed(self.drains_ahead):
            times[[node.index for node in domain.nodes]] = start
        return times
