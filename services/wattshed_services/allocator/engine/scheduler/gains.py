"""Which caps to raise, and by how little, for more replicas than fit now.

Each cap is first tried with one more replica on top of those that were counted. That is quick, and
what it finds is real. Then, for as long as the effort lasts, a bound or a whole new search shows
whether another arrangement would need fewer watts, or gain more.

It changes the headroom of the index as it goes, so the index must be a private one.
"""

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.holdback import Holdback
from wattshed_services.allocator.engine.index.power import UNCAPPED, limit_units
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import UNITS_PER_WATT
from wattshed_services.allocator.engine.model.quotas import Use
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.scheduler.counting import FILL_STEPS, Counting, Effort

MOST_JOINT = 20
_CIRCUITS_TRIED = 100
_LIFTED = UNCAPPED // 4

Watts = Mapping[int, float]
"""By cap: the watts that are added to it as it is written, which may be infinite."""


class Option(NamedTuple):
    """With these `watts` added, by cap, so many `more` fit."""

    watts: dict[int, int]
    more: int
    exact: bool = False


class Gains:
    """For a count whose filling is full. `untried` counts the caps that it had no effort for."""

    def __init__(self, index: ClusterIndex, counting: Counting, kept: Sequence[Holdback]) -> None:
        self._index, self._power, self._counting, self._kept = index, index.power, counting, kept
        self._filling = counting.filling
        self._fits = len(self._filling.replicas)
        self._effort = Effort(FILL_STEPS)
        self._settings = index.facility.settings
        self.written = {n: (cap.cap_watts, cap.is_timed) for n, cap in index.power.by_index.items()}
        """By cap: the watts of the lowest that the workload must meet, and whether it is timed."""
        for holdback in (one for one in kept if one.why.kind == "cap_ahead"):
            watts = round(holdback.why.numbers[0] / (1 - self._settings.margin), 2)
            self.written.update(dict.fromkeys(holdback.power_units, (watts, True)))
        self.untried = self.unproven = 0
        self._has_room_on_top = True
        self._filling.drop_preferred_spread()

    def stranded(self) -> Sliced[tuple[int, Use, bool]]:
        """The replicas that would follow with no cap, their use, and whether that is all."""
        filling, use = self._filling, Use()
        with self._uncapped():
            is_all = yield from self._counting.fill(sweeps=filling.can_sweep)
        count, effort = len(filling.replicas) - self._fits, Effort(0)
        self._has_room_on_top = count > 0
        while len(filling.replicas) > self._fits:
            for allocation, pool, _ in (replica := filling.replicas[-1]):
                use.add(self._power.plans[pool.node].use(allocation))
            filling.keep_first(len(filling.replicas) - 1)
            yield from effort.spend(len(replica))
        return count, use, is_all

    def alone(self, is_exact: bool) -> Sliced[list[Option]]:
        """For each cap that gains anything alone. Only an exact count is looked at anew."""
        found: dict[int, Option] = {}
        for cap in self._caps_by_promise() if self._has_room_on_top else ():
            if self._effort.left <= 0:
                self.untried += 1
                continue
            watts = yield from self._least_on_top(cap, math.inf, {})
            if watts and (first := (yield from self._with_more({cap: watts}))).more:
                found[cap] = first
        if not is_exact:
            return list(found.values())
        doubted = yield from self._not_ruled_out(self.written.keys() - found.keys())
        for cap in (*sorted(found, key=lambda cap: found[cap].watts[cap]), *doubted):
            option, is_sure = yield from self._anew(cap, found.get(cap))
            self.unproven += not (is_sure or option)
            if option:
                found[cap] = option
            yield from self._effort.spend(1)
        return list(found.values())

    def together(self, alone: Iterable[Option]) -> Sliced[list[Option]]:
        """Sets of caps that gain only together, starting from the circuits that lack least."""
        enough = {cap: watts for option in alone for cap, watts in option.watts.items()}
        found: dict[frozenset[int], Option] = {}
        self._effort = Effort(FILL_STEPS // 4)
        for nodes in self._circuits_by_promise() if self._has_room_on_top else ():
            if self._effort.left <= 0 or len(found) == MOST_JOINT:
                break
            with self._uncapped():
                was_added = self._filling.add_cheapest(nodes, prefers=True)
            watts = self._take_off_last() if was_added else {}
            yield from self._counting.charge(self._effort)
            for cap in list(watts):
                others = {other: n for other, n in watts.items() if other != cap and n}
                watts[cap] = (yield from self._least_on_top(cap, watts[cap], others)) or 0
            watts = {cap: n for cap, n in watts.items() if n}
            is_new = len(watts) > 1 and frozenset(watts) not in found
            if is_new and all(n < enough.get(cap, math.inf) for cap, n in watts.items()):
                found[frozenset(watts)] = yield from self._with_more(watts)
        return [option for option in found.values() if option.more]

    def _least_on_top(self, cap: int, enough: float, others: Watts) -> Sliced[int | None]:
        """The least to add to a cap for one more on top, beside what is added to others."""
        least, trying = None if enough == math.inf else int(enough), enough - 1
        while trying >= 0:
            with self._raised({**others, cap: trying}):
                was_added = self._filling.add_cheapest(self._under([cap]))
            if was_added:
                least = min(self._take_off_last().get(cap, 0), least or _LIFTED)
            yield from self._counting.charge(self._effort)
            if least is None or not was_added or self._effort.left <= 0:
                break
            trying = min(least, trying) - 1
        return least

    def _with_more(self, watts: dict[int, int]) -> Sliced[Option]:
        with self._raised(watts):
            while self._filling.add_cheapest(self._under(watts)):
                yield from self._counting.charge(self._effort)
                if self._effort.left <= 0:
                    break
        more = len(self._filling.replicas) - self._fits
        self._filling.keep_first(self._fits)
        return Option(watts, more)

    def _anew(self, cap: int, known: Option | None) -> Sliced[tuple[Option | None, bool]]:
        """With every replica free to go elsewhere. Also says whether the answer is sure."""
        least, more = (known.watts[cap], known.more) if known else (math.inf, 0)
        is_sure = True
        while least > 1:
            with self._raised({cap: least - 1}):
                found = yield from self._counting.search(self._fits + 1)
            if not (found and found.layouts):
                is_sure = found is not None
                break
            shards = [one for layout in found.layouts for one in layout.assignments]
            transaction = Transaction(self._index, self._kept)
            for one in shards:
                transaction.allocate(one)
            least, more = min(self._lacking(transaction, shards).get(cap, 1), least - 1), 1
        if not more:
            return None, is_sure
        with self._raised({cap: least}):
            count = yield from self._counting.most(self._fits + more)
        return Option({cap: int(least)}, count.fits - self._fits, is_sure and count.exact), is_sure

    def _not_ruled_out(self, caps: Iterable[int]) -> Sliced[list[int]]:
        """If lifting all these caps of one level gains nothing, then no one of them does."""
        by_level: dict[str, list[int]] = {}
        for cap in sorted(caps):
            by_level.setdefault(self._power.by_index[cap].domain.level, []).append(cap)
        doubted = []
        for alike in by_level.values():
            with self._raised(dict.fromkeys(alike, math.inf)):
                if not (yield from self._counting.rules_out(self._fits + 1)):
                    doubted += alike
        return doubted

    def _caps_by_promise(self) -> list[int]:
        """The caps that may be all that stops a shard on some node, those that lack least first."""
        circuits = self._power.circuits
        room = circuits.room(self._filling.transaction.headroom)
        lack = np.full(len(self._power.headroom), np.inf)
        for nodes, units in self._filling.with_room():
            on = circuits.of.take(nodes)
            short = np.maximum(units - room[:, on], 0)
            alone = short == short.sum(axis=0)
            # A cap with room for a whole replica is the least likely to matter.
            whole = self._counting.shards * units.astype(float) - room[:, on]
            whole[whole <= 0] = UNCAPPED
            np.minimum.at(lack, circuits.caps[:, on][alone], whole[alone])
        lack[0] = np.inf
        caps: list[int] = lack.argsort(kind="stable")[: np.isfinite(lack).sum()].tolist()
        return caps

    def _circuits_by_promise(self) -> Iterator[list[Node]]:
        """The nodes with room on each circuit, but for those that one cap would serve."""
        circuits, is_gang = self._power.circuits, self._counting.shards > 1
        room = circuits.room(self._filling.transaction.headroom)
        nodes, units = map(np.concatenate, zip(*self._filling.with_room(), strict=True))
        on = circuits.of.take(nodes)
        short = np.maximum(units - room[:, on], 0)
        several = np.count_nonzero(short, axis=0) > (0 if is_gang else 1)
        order = np.lexsort((short.sum(axis=0), ~several))[: None if is_gang else several.sum()]
        for circuit in list(dict.fromkeys(on[order].tolist()))[:_CIRCUITS_TRIED]:
            yield [self._index.nodes[node] for node in nodes[on == circuit].tolist()]

    def _under(self, caps: Iterable[int]) -> Collection[Node]:
        """The nodes of the smallest of these caps."""
        return min((self._power.by_index[cap].domain.nodes for cap in caps), key=len)

    def _take_off_last(self) -> dict[int, int]:
        """Gives the watts that the last replica lacks, by cap."""
        lacking = self._lacking(self._filling.transaction, self._filling.replicas[-1])
        self._filling.keep_first(self._fits)
        return lacking

    def _lacking(self, transaction: Transaction, shards: Iterable[Assignment]) -> dict[int, int]:
        power = self._power
        caps = dict.fromkeys(cap for one in shards for cap, _ in power.caps_over[one.pool.node])
        short = ((cap, transaction.drawn(cap) - power.headroom.item(cap)) for cap in caps)
        return {cap: self._watts_for(cap, units) for cap, units in short if units > 0}

    def _watts_for(self, cap: int, units: int) -> int:
        """The least whole watts that raise a cap's limit by so many units."""
        watts = max(int(units / UNITS_PER_WATT / (1 - self._settings.margin)) - 1, 1)
        while self._units_of(cap, watts) < units:
            watts += 1
        return watts

    def _units_of(self, cap: int, watts: float) -> int:
        written, settings = self.written[cap][0], self._settings
        if watts == math.inf:
            return _LIFTED
        return limit_units(written + watts, settings) - limit_units(written, settings)

    @contextlib.contextmanager
    def _raised(self, watts: Watts) -> Iterator[None]:
        caps, headroom = list(watts), self._power.headroom
        before = headroom[caps]
        headroom[caps] = before + [self._units_of(cap, watts[cap]) for cap in caps]
        try:
            yield
        finally:
            headroom[caps] = before

    @contextlib.contextmanager
    def _uncapped(self) -> Iterator[None]:
        self._power.headroom += _LIFTED
        try:
            yield
        finally:
            self._power.headroom -= _LIFTED
