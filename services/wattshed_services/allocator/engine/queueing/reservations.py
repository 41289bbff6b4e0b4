"""Finds when and where the first in line that does not fit will have its cards and its watts."""

from collections.abc import Callable, Iterator, Set
from itertools import islice, pairwise, takewhile

import numpy as np

from wattshed_services.allocator.engine.index.pools import SHARES
from wattshed_services.allocator.engine.model.nodes import NEVER, Node
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.tenants import STUCK_SECONDS, Tenant, Tenants
from wattshed_services.allocator.engine.queueing.trial import Request, Trial
from wattshed_services.allocator.engine.state import State

_CALENDAR_TURNS = 64
_JUST_AFTER_SECONDS = 1e-3
_MOST_WORK_TO_SPARE = 2_000
_MOST_ENDINGS, _ENDINGS_FOR_A_SHARD = 4_000, 32
"""Requests wait for the search, and each ending that it looks past costs an eviction."""


class Reserver:
    """For one entry, at one moment. `work` counts what its trials have cost.

    `request_at` gives the request for a start at some wall-clock time. No tenant that is
    `claimed` is counted on.
    """

    def __init__(
        self,
        state: State,
        tenants: Tenants,
        entry: Entry,
        times: tuple[float, float],
        request_at: Callable[[float], Request],
        claimed: Set[str],
    ) -> None:
        self._state, self._tenants, self._entry = state, tenants, entry
        self._now, self._wall = times
        self._request_at, self._claimed = request_at, claimed
        self.work = 0

    def by_time_limits(self, before: Claim | None) -> Sliced[Claim | None]:
        """The earliest start that time limits and the calendar promise, if they promise any.

        Between two turns of the calendar room only grows, so each stretch is searched by halving.
        """
        for start, until in pairwise([self._wall, *self._turns(), NEVER]):
            trial = Trial(self._state, self._now, self._request_at(start), self._ending(until))
            plan = yield from trial.fewest_first(
                _ended_by(trial, start), before.plan if before else None
            )
            self.work += trial.work
            if plan:
                start = max([start, *(tenant.ends for tenant in trial.gone[-1:])])
                leaving = filter(None, map(trial.candidate, range(_ended_by(trial, start))))
                why = RejectionRecord(
                    "reserved", 0, None, None, (start,), self._entry.workload.name
                )
                return Claim(self._entry, plan, list(leaving), why, start)
        return None

    def nearest_to_free(self, before: Claim | None) -> Sliced[Claim | None]:
        """The nodes and watts that have the least work left on them, whenever that may end.

        It keeps to those that it had unless others are nearer, so that its wait comes to an end.
        """
        claims = [(yield from self._waiting_for(self._by_emptiest_node(), None))]
        if before:
            there = (t for t in before.leaving if self._claimed.isdisjoint(t.replicas))
            claims.insert(0, (yield from self._waiting_for(there, before)))
        return min(filter(None, claims), key=self._work_left, default=None)

    def _ending(self, before: float) -> Iterator[Tenant]:
        size = self._entry.size
        most = _MOST_ENDINGS + _ENDINGS_FOR_A_SHARD * size.replicas * size.template.shards
        every = islice(self._tenants.by_end(self._now, self._claimed), most)
        return takewhile(lambda tenant: tenant.ends < before, every)

    def _turns(self) -> list[float]:
        """When a hold or a timed cap starts or ends, or comes too near for the time limit."""
        seconds = self._entry.workload.ends(self._wall) - self._wall
        times: set[float] = set()
        for window in self._state.index.calendar.windows:
            times.update((window.takes_effect, window.end))
            if (window.hold.drain or window.hold.is_cap) and seconds < NEVER:
                cuts_short = window.start if window.hold.is_cap else window.takes_effect
                times.add(cuts_short - seconds + _JUST_AFTER_SECONDS)
        return sorted(time for time in times if self._wall < time < NEVER)[:_CALENDAR_TURNS]

    def _waiting_for(self, tenants: Iterator[Tenant], before: Claim | None) -> Sliced[Claim | None]:
        trial = Trial(self._state, self._now, self._request_at(self._wall), tenants)
        if plan := (yield from trial.fewest_first(0, before.plan if before else None)):
            plan = yield from trial.spare(plan, 0, trial.work + _MOST_WORK_TO_SPARE)
        self.work += trial.work
        why = RejectionRecord("reserved", 0, text=self._entry.workload.name)
        return plan and Claim(self._entry, plan, trial.gone, why)

    def _by_emptiest_node(self) -> Iterator[Tenant]:
        state, seen = self._state, set(self._claimed)
        for node in self._emptiest_first():
            for name, replica, _ in list(node.bookings):
                workload, stopping = state.workloads.get(name), self._tenants.stopping.get(replica)
                if workload is None or replica not in workload.replicas:
                    continue
                is_stuck = stopping is not None and self._now - stopping.since >= STUCK_SECONDS
                if not is_stuck and self._tenants.is_free_to_count(workload, replica, seen):
                    seen.add(replica)
                    yield Tenant(workload, (replica,))

    def _emptiest_first(self) -> list[Node]:
        """The others come after those that it could use, as they may hold the watts it needs."""
        index, request = self._state.index, self._request_at(self._wall)
        arrays, hardware = index.arrays, index.arrays.hardware
        usable = self._state.scheduler.usable(request.demand.template, self._now, request.terms)
        capacity = hardware.by_slot((kind.capacity for kind in hardware.kinds), 0).sum(axis=1)
        booked = capacity.take(arrays.build) - arrays.amounts[SHARES]
        nodes = arrays.node.take(np.lexsort((booked, ~usable))).tolist()
        return [index.nodes[number] for number in dict.fromkeys(nodes)]

    def _work_left(self, claim: Claim) -> tuple[int, int]:
        shards = [one for tenant in claim.leaving for one in tenant.allocations(self._state)]
        return sum(shares for one in shards for _, shares in one.cards), len(shards)


def _ended_by(trial: Trial, time: float) -> int:
    count = 0
    while (tenant := trial.candidate(count)) and tenant.ends <= time:
        count += 1
    return count
