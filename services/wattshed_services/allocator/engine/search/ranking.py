"""The order in which pools are tried: real cards first, then by spread, then by packing."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine import reasons
from wattshed_services.allocator.engine.arrays import Floats, Ints
from wattshed_services.allocator.engine.search.integrated import last_resorts
from wattshed_services.allocator.engine.search.survey import Survey, Surveyor


class Camp(NamedTuple):
    """Pools, best first, that one replica's shards may share: one family, one `keep_within`."""

    rank: tuple[float, ...]
    survey: Survey
    pools: Ints
    domain: int


class Ranking:
    """With `thrifty`, the fewest watts come before packing, however loose the caps are."""

    def __init__(self, surveyor: Surveyor, *, thrifty: bool) -> None:
        self._surveyor = surveyor
        self._hall = surveyor.hall
        self._thrifty = thrifty and bool(surveyor.hall.power.caps)
        crowding = surveyor.spread.crowding()
        self._crowding = None if crowding is None else self._hall.grid.by_pool(crowding)

    def pools(self, survey: Survey) -> Iterator[int]:
        """For a replica of one shard. The best nearly always does, so the sort is put off."""
        best = -1
        fits = survey.verdict == reasons.FITS
        if not (self._thrifty or self._hall.grid.integrated) and fits.any():
            if self._crowding is not None:
                fits &= self._crowding == self._crowding[fits].min()
            best = int(np.where(fits, survey.table.cost, np.inf).argmin())
            if self._could_spare_watts(survey, best):
                pools = fits.nonzero()[0]
                best = int(pools[self._cost(survey, pools, survey).argmin()])
            yield best
        pools = survey.open
        ordered = pools[np.lexsort(self._keys(survey, pools, survey)[::-1])]
        yield from ordered[ordered != best].tolist()

    def camps(self, survey: Survey, least_pools: int) -> Iterator[Camp]:
        """For a replica of several shards, by their best pool."""
        return heapq.merge(
            *(self._camps(one, survey, least_pools) for one in self._by_family(survey)),
            key=lambda camp: camp.rank,
        )

    def largest_camp(self, survey: Survey) -> Camp | None:
        most = (np.bincount(self._within(s.open).ravel())[1:] for s in self._by_family(survey))
        return next(self.camps(survey, max(sizes.max(initial=1) for sizes in most)), None)

    def _by_family(self, survey: Survey) -> list[Survey]:
        table = survey.table
        if not table.shape.wants_cards or len(table.families) < 2:
            return [survey]
        shapes = (table.shape._replace(family=family) for family in table.families)
        return [self._surveyor.survey(self._hall.table(shape)) for shape in shapes]

    def _within(self, pools: Ints) -> Ints:
        """[k, pool]: its `keep_within` domains. With no such level, all are in the domain 1."""
        level = self._surveyor.spec.keep_within
        if level is None:
            return np.ones((1, len(pools)), int)
        return self._hall.domains.at(level)[:, self._hall.grid.node[pools]]

    def _camps(self, survey: Survey, rivals: Survey, least_pools: int) -> Iterator[Camp]:
        pools, level = survey.open, self._surveyor.spec.keep_within
        waiting = np.bincount(self._within(pools).ravel(), minlength=1) >= least_pools
        waiting[0] = False
        if not waiting.any():
            return
        keys = self._keys(survey, pools, rivals, together=self._surveyor.spread.mode != "none")
        order = np.lexsort(keys[::-1])
        pools = pools[order]
        within = self._within(pools)
        while waiting.any():
            position, feed = divmod(int(waiting[within.T].argmax()), len(within))
            domain = int(within[feed, position])
            waiting[domain] = False
            rank = tuple(float(key[order[position]]) for key in keys)
            yield Camp(rank, survey, pools[(within == domain).any(axis=0)], domain if level else 0)

    def _keys(
        self, survey: Survey, pools: Ints, rivals: Survey, together: bool = False
    ) -> list[Ints | Floats]:
        """Sort keys, the most significant first."""
        cost = self._cost(survey, pools, rivals)
        keys: list[Ints | Floats] = []
        if self._hall.grid.integrated and survey.table.shape.wants_cards:
            last = last_resorts(self._hall.grid, self._surveyor.scratch, survey.table, pools)
            keys.append(last.astype(np.int64))
        if self._crowding is not None:
            keys.append(self._crowding[pools])
        if self._thrifty:
            keys.append(survey.ticks[pools])
        if together:
            # A replica in few racks leaves the others to its siblings.
            racks = self._hall.domains.racks[self._hall.grid.node[pools]]
            room = np.minimum(np.bincount(racks), self._surveyor.spec.shards)
            best = np.full(len(room), np.inf, cost.dtype)
            np.minimum.at(best, racks, cost)
            keys += [-room[racks], best[racks], racks]
        return [*keys, cost]

    def _could_spare_watts(self, survey: Survey, pool: int) -> bool:
        """Whether a shard on this pool would wake a card under a tight cap."""
        thrift = self._hall.thrift
        return (
            thrift.applies
            and survey.ticks.item(pool) > survey.table.fixed_ticks
            and thrift.price(self._hall.grid.pools[pool].node) > 0
        )

    def _cost(self, survey: Survey, pools: Ints, rivals: Survey) -> Floats:
        """Packing's cost, and under a tight cap that of the watts that a rival would spare."""
        cost: Floats = survey.table.cost.take(pools)
        if self._hall.thrift.applies and len(pools):
            avoidable = survey.ticks.take(pools) - rivals.ticks.take(rivals.open).min()
            if avoidable.any():
                cost += avoidable * self._hall.thrift.prices(self._hall.grid.node.take(pools))
        return cost
