"""What timed caps mean for work that would start now or later, and run for some time."""

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from wattshed_services.allocator.engine.index.calendar import Window
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.holdback import Holdback
from wattshed_services.allocator.engine.index.power import Cap, limit_units
from wattshed_services.allocator.engine.model.nodes import NEVER
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.state import State


class TimedCaps:
    """Call `note` after every change to a workload. The index must be in sync when this is read."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._basis: object = None
        self._ending: dict[Window, dict[str, int]] = {}
        """By cap and workload: the power units that time limits will have freed by its start."""
        self._totals: dict[Window, int] = {}
        self._changed: set[str] = set()

    def note(self, name: str) -> None:
        if self._ending:
            self._changed.add(name)

    def freed(self, start: float, ends: float) -> dict[str, int]:
        """By id of each cap that starts between these times: what will have ended by then."""
        index = self._state.index
        return {
            window.hold.id: self._ending_by(window, index.domains.by_name[window.hold.domain])
            for window in index.calendar.caps_ahead
            if start < window.start < ends < NEVER
        }

    def holdbacks(
        self, start: float, ends: float, *, is_now: bool, known: Mapping[str, int] | None = None
    ) -> list[Holdback]:
        """How much less than today the caps allow work that runs between these wall-clock times.

        That may be more, for a start after a cap has ended. For a start that `is_now`, work that
        will have ended when a cap starts is not counted against it. A state with no workloads is
        told that as `known`, from another's `freed`.
        """
        index = self._state.index
        least: dict[Cap, tuple[int, Window | None]] = {}
        for window in index.calendar.caps:
            cap = index.power.caps[index.domains.by_name[window.hold.domain]]
            least.setdefault(cap, (self._limit(cap.budget_watts or math.inf), None))
            is_met = window.takes_effect <= start < window.end
            if is_met or (start < window.start < ends < NEVER):
                freed = 0
                if is_now and not is_met:
                    freed = known[window.hold.id] if known else self._ending_by(window, cap.domain)
                if (limit := self._limit(window.cap_watts) + freed) < least[cap][0]:
                    least[cap] = limit, window
        return list(self._differences(least, ends))

    def _differences(
        self, least: dict[Cap, tuple[int, Window | None]], ends: float
    ) -> Iterator[Holdback]:
        for cap, (limit, window) in least.items():
            if limit != cap.limit_units:
                why = RejectionRecord("cap_ahead", 0, cap.domain.name)
                if window:
                    numbers = to_watts(self._limit(window.cap_watts)), window.start, ends
                    why = replace(why, numbers=numbers, cause=window.hold.traceparent)
                yield Holdback({}, {cap.index: cap.limit_units - limit}, {}, why)

    def _limit(self, cap_watts: float) -> int:
        return limit_units(cap_watts, self._state.facility.settings)

    def _ending_by(self, window: Window, domain: Domain) -> int:
        index, workloads = self._state.index, self._state.workloads
        if self._basis != (index.layout, index.calendar):
            self._basis, self._ending, self._totals = (index.layout, index.calendar), {}, {}
        for known, by_name in self._ending.items():
            for name in self._changed:
                self._totals[known] -= by_name.pop(name, 0)
                if workload := workloads.get(name):
                    self._count(known, workload)
        self._changed.clear()
        if window not in self._ending:
            self._ending[window], self._totals[window] = {}, 0
            for name in {name for node in domain.nodes for name, _, _ in node.bookings}:
                self._count(window, workloads[name])
        return self._totals[window]

    def _count(self, window: Window, workload: WorkloadState) -> None:
        if workload.deadline > window.start:
            return
        state, units = self._state, 0
        domain = state.index.domains.by_name[window.hold.domain]
        for one in (one for replica in workload.replicas.values() for one in replica.allocations):
            if (node := state.nodes[one.node]) in domain.nodes:
                divisor = state.index.domains.of[node].divisor(domain)
                units += state.index.power.plans[node].use(one).power_units // divisor
        self._ending[window][workload.name] = units
        self._totals[window] += units
