"""Which holds are in force, and which nodes they close."""

from collections.abc import Iterable

from wattshed.messages import HoldStatus
from wattshed_services.allocator.engine.index.domains import Domain, Domains
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER


class Holds:
    """The holds as of the wall-clock time `wall`. They stay so from `since` until `until`."""

    def __init__(self, domains: Domains, holds: Iterable[HoldStatus], wall: float) -> None:
        self.in_force: dict[Domain, list[HoldStatus]] = {}
        self.standing: dict[str, list[HoldStatus]] = {}
        """By domain: those in force, and those yet to start."""
        self.since, self.until = LONG_AGO, NEVER
        for hold in holds:
            start = hold.start.timestamp() if hold.start else LONG_AGO
            end = hold.end.timestamp() if hold.end else NEVER
            self.since = max(self.since, *(t if t <= wall else LONG_AGO for t in (start, end)))
            self.until = min(self.until, *(t if t > wall else NEVER for t in (start, end)))
            if wall < end:
                self.standing.setdefault(hold.domain, []).append(hold)
            if start <= wall < end and (domain := domains.by_name.get(hold.domain)):
                self.in_force.setdefault(domain, []).append(hold)
        self.drains = [d for d, on_it in self.in_force.items() if any(h.drain for h in on_it)]
        self.draining = {node for domain in self.drains for node in domain.nodes}
