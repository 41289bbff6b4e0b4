"""The facility's holds, timed caps and feed outages, as of one time."""

import math
from collections.abc import Iterator

from wattshed.messages import Facility, HoldStatus
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER
from wattshed_services.store.facility import FacilityState


class Window:
    """In wall-clock times. A drain or a timed cap `takes_effect` its lead before its `start`."""

    def __init__(self, hold: HoldStatus, settings: Facility) -> None:
        self.hold = hold
        self.start = hold.start.timestamp() if hold.start else LONG_AGO
        self.end = hold.end.timestamp() if hold.end else NEVER
        lead = parse_seconds(settings.shed_lead) if hold.is_cap else hold.lead_seconds
        self.takes_effect = self.start - lead
        self.cap_watts = math.inf if hold.watts is None else hold.watts
        if hold.percent is not None and (budget := settings.budgets.get(hold.domain)):
            self.cap_watts = parse_watts(budget.cap_watts) * hold.percent / 100

    @property
    def turns(self) -> tuple[float, float, float]:
        return self.takes_effect, self.start, self.end


class Calendar:
    """As of the wall-clock time `wall`. It stays so from `since` until `until`."""

    def __init__(self, facility: FacilityState, wall: float) -> None:
        self.wall = wall
        every = [Window(hold, facility.settings) for hold in facility.holds.values()]
        turns = [time for window in every for time in window.turns]
        self.since = max((time for time in turns if time <= wall), default=LONG_AGO)
        self.until = min((time for time in turns if time > wall), default=NEVER)
        self.windows = [window for window in every if wall < window.end]
        """Of all that have not ended."""
        self.caps = [window for window in self.windows if window.hold.is_cap]
        self.caps_ahead = [window for window in self.caps if wall < window.takes_effect]
        self.dark = self.dark_at(wall)
        self.cap_watts = {window.hold.domain: math.inf for window in self.caps}
        """By domain that has any timed cap: the lowest that is being met."""
        for window in self.caps_being_met():
            name = window.hold.domain
            self.cap_watts[name] = min(self.cap_watts[name], window.cap_watts)

    def caps_being_met(self) -> Iterator[Window]:
        return (window for window in self.caps if window.takes_effect <= self.wall)

    def dark_at(self, wall: float) -> frozenset[str]:
        out = (window for window in self.windows if window.hold.feed_out)
        return frozenset(one.hold.domain for one in out if one.start <= wall < one.end)
