"""Which holds are in force, which nodes they close, and which drains are to come."""

from functools import cached_property

import numpy as np

from wattshed.messages import HoldStatus
from wattshed_services.allocator.engine.index.calendar import Calendar
from wattshed_services.allocator.engine.index.domains import Domain, Domains
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.nodes import NEVER


class Holds:
    """A calendar's holds, on the nodes. A domain may stand here with only the nodes that close."""

    def __init__(self, domains: Domains, calendar: Calendar) -> None:
        self._domains = domains
        self.in_force: dict[Domain, list[HoldStatus]] = {}
        self.closed: list[Domain] = []
        self.standing: dict[str, list[HoldStatus]] = {}
        """By domain: those in force, and those yet to start."""
        self.drains: dict[Domain, Domain] = {}
        """By domain under a drain: the part of it that is to be emptied."""
        self.drains_ahead: list[tuple[float, Domain, HoldStatus]] = []
        """Those yet to take effect, each with when, the soonest first."""
        for window in (window for window in calendar.windows if not window.hold.is_cap):
            hold = window.hold
            self.standing.setdefault(hold.domain, []).append(hold)
            if (domain := domains.by_name.get(hold.domain)) is None:
                continue
            part = domain.only(domain.all_nodes) if domain.cut_off else domain
            if hold.feed_out:
                part = domains.left_dark(domain, calendar.dark_at(max(window.start, calendar.wall)))
            if window.takes_effect <= calendar.wall:
                self.in_force.setdefault(domain, []).append(hold)
                self.closed.append(part)
                if hold.drain and len(part.nodes) >= len(self.drains.get(domain, part).nodes):
                    self.drains[domain] = part
            elif hold.drain:
                self.drains_ahead.append((window.takes_effect, part, hold))
        self.drains_ahead.sort(key=lambda ahead: ahead[0])
        self.draining = {node for part in self.drains.values() for node in part.nodes}

    @cached_property
    def closed_by(self) -> Ints:
        """By node: the index of the largest held domain that it is in, or 0."""
        return self._domains.largest_of(self.closed)

    @cached_property
    def next_drain(self) -> Floats:
        """By node: when its next drain begins."""
        times = np.full(len(self._domains.racks), NEVER)
        for start, domain, _ in reversed(self.drains_ahead):
            times[[node.index for node in domain.nodes]] = start
        return times
