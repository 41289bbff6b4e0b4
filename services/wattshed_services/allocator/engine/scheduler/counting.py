"""Counts how many replicas of a template fit, on an index that does not change meanwhile.

The greedy pass of placing gives a count, and a bound nearly always shows that no more fit. Where it
does not, placing's own search is asked for more.
"""

from typing import NamedTuple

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
        self.is_gang = template.shards > 1
        self.in_one_request = min(limits.REPLICAS, limits.SHARDS_IN_ALL // template.shards)
        pools = len(index.arrays.pools)
        ranking = pools // 3_000 if template.shards == 1 else 6 + pools // 300
        self.replica_steps = 2 + template.shards + len(template.groups) * ranking
        """For one replica that is chosen from the whole hall."""
        self._bound_steps = len(template.groups) * (10 + pools // 60)
        if template.keep_within:  # there is a bound for each such domain
            self._bound_steps *= 2 + pools // 30

    def count(self) -> Sliced[Count]:
        filling = self.filling
        by_placing = min(self.in_one_request, FILL_STEPS // self.replica_steps)
        self.was_swept = filling.can_sweep and self.at_most > by_placing
        self.is_full = yield from self.fill(sweeps=self.was_swept)
        if not self.is_full:
            return Count(len(filling.replicas), False, [])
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
            laid = len(filling.replicas)
            for was_laid in filling.sweep():
                laid += was_laid
                yield from effort.spend(self._template.shards if was_laid else 1)
                if effort.left <= 0:
                    filling.keep_first(laid)
                    return False
        while effort.left > 0:
            if not filling.add():
                return True
            yield from effort.spend(self.replica_steps)
        return False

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
        if replicas > self.in_one_request or effort.left < 2 * replicas * self.replica_steps:
            return None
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
