"""Counts how many replicas of a template fit, on an index that does not change meanwhile.

The greedy pass of placing gives a count, and a bound nearly always shows that no more fit. Where it
does not, placing's own search is asked for more.
"""

from typing import NamedTuple

import numpy as np

from wattshed import limits
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.records import Template
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.scheduler.scheduler import Demand, Scheduler, Terms
from wattshed_services.allocator.engine.scheduler.search import Found, Layout

FILL_STEPS = 50_000
"""For one fill of the hall. A step is about the work of checking one shard on one pool."""
SEARCH_STEPS = 15_000
"""For all the bounds and searches that follow a fill."""

_STEPS_BETWEEN_PAUSES = 10


class Effort:
    """The steps that are `left` for some work. Counting steps, not time, keeps it repeatable."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> Sliced[None]:
        pauses = self.left // _STEPS_BETWEEN_PAUSES - (self.left - steps) // _STEPS_BETWEEN_PAUSES
        self.left -= steps
        for _ in range(pauses):
            yield


class Count(NamedTuple):
    """So many fit, and no more if that is `exact`. A search found the `layouts`, if any."""

    fits: int
    exact: bool
    layouts: list[Layout]


class Counting:
    """`filling` has the replicas that were counted. `effort` is for bounds and searches."""

    def __init__(
        self,
        index: ClusterIndex,
        scheduler: Scheduler,
        template: Template,
        now: float,
        terms: Terms,
    ) -> None:
        self._index, self._scheduler = index, scheduler
        self._template, self._now, self._terms = template, now, terms
        self._empty = scheduler.filling(template, now, terms)
        self.filling = scheduler.filling(template, now, terms)
        self.effort = Effort(SEARCH_STEPS)
        self.at_most = self._empty.most_replicas()
        self.is_full = self.was_swept = False
        self.shards = template.shards
        self.in_one_request = min(limits.REPLICAS, limits.SHARDS_IN_ALL // template.shards)
        pools = len(index.arrays.pools)
        ranking = pools // 3_000 if template.shards == 1 else 6 + pools // 300
        self.replica_steps = 2 + template.shards + len(template.groups) * ranking
        """For one replica that is chosen from the whole hall."""
        self._group_steps = 4 + pools // 2_000
        self._bound_steps = len(template.groups) * (10 + pools // 60)
        if template.keep_within:  # there is a bound for each such domain
            domains = len(np.unique(index.domains.at(template.keep_within)))
            self._bound_steps += 2 * len(template.groups) * domains * self._group_steps

    def count(self) -> Sliced[Count]:
        filling = self.filling
        by_placing = min(self.in_one_request, FILL_STEPS // self.replica_steps)
        self.was_swept = filling.can_sweep and self.at_most > by_placing
        self.is_full = yield from self.fill(sweeps=self.was_swept)
        if not (self.is_full or self.was_swept) and filling.can_sweep:
            self.was_swept = True
            self.is_full = yield from self.fill(sweeps=True)
        if not self.is_full:
            return Count(len(filling.replicas), False, [])
        if len(filling.replicas) == self.at_most:
            return Count(self.at_most, True, [])
        count = yield from self.most(len(filling.replicas))
        if count.layouts:
            filling.keep_first(0)
            for layout in count.layouts:
                filling.lay(layout.assignments)
                yield
        return count

    def fill(self, *, sweeps: bool) -> Sliced[bool]:
        """Lay replicas until none fits. False if that would take too long."""
        filling, effort = self.filling, Effort(FILL_STEPS)
        if sweeps:
            filling.drop_preferred_spread()
            for was_laid in filling.sweep():
                yield from effort.spend(self._template.shards if was_laid else 1)
                if effort.left <= 0:
                    filling.keep_first(len(filling.replicas))  # less a gang that is half laid
                    return False
        while effort.left > 0:
            was_added = filling.add()
            yield from self.charge(effort)
            if not was_added:
                return True
        return False

    def charge(self, effort: Effort) -> Sliced[None]:
        """For an attempt to add one replica to the filling."""
        checks, groups, pools = self.filling.take_work()
        return effort.spend(self.replica_steps + checks + groups * self._group_steps + pools // 30)

    def most(self, known: int) -> Sliced[Count]:
        """The most that placing would find room for, where there is room for so many."""
        best, stride, refused, is_sure = Count(known, False, []), 1, None, False
        while refused is None or refused > best.fits + 1:
            count = best.fits + stride if refused is None else (best.fits + refused) // 2
            found = yield from self.search(count)
            if found and found.layouts:
                best, stride = Count(count, False, found.layouts), 2 * stride
            else:
                refused, is_sure = count, found is not None
        return best._replace(exact=is_sure)

    def rules_out(self, replicas: int) -> Sliced[bool]:
        """Whether a bound proves, with the effort that is left, that so many do not fit."""
        if self.effort.left < self._bound_steps:
            return False
        may_fit = self._empty.may_fit(replicas)
        yield from self.effort.spend(self._bound_steps)
        return not may_fit

    def search(self, replicas: int) -> Sliced[Found | None]:
        """As placing would: all the layouts, or none. None where it could not tell."""
        effort = self.effort
        if (yield from self.rules_out(replicas)):
            return Found([], (), 0)
        expected = 2 * (replicas * self.replica_steps + self._bound_steps)
        if replicas > self.in_one_request or effort.left < expected:
            return None
        effort.left -= 2 * self._bound_steps  # a search that fails takes bounds of its own
        transaction = Transaction(self._index, self._terms.holdbacks)
        demand = Demand(self._template, replicas)
        pauses = self._scheduler.find_on(transaction, demand, self._now, self._terms)
        try:
            while effort.left > 0:
                next(pauses)
                yield from effort.spend(self.replica_steps)
        except StopIteration as end:
            found: Found = end.value
            gave_up = any(record.kind == "search_limit" for record in found.refusal)
            return None if gave_up else found
        return None
