"""The workloads that wait, kept nearly in order at a cost that does not grow with their number.

Ranks change with time, so no order lasts. Each round sorts only the front of each team's list,
which is exact while the line is short. The rest is sorted now and then, in slices.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from itertools import count

from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.order import Entry, Order, Rank
from wattshed_services.allocator.engine.queueing.sizes import Size

FRONT = 200
"""How many entries a round looks at. The teams share them."""
_LEAST_OF_A_TEAM = 4
_RANKED_BETWEEN_PAUSES = 200


class Line:
    """Call `note` after every change to a workload that waits, or waited."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.by_team: dict[str, list[Entry]] = {}
        self._arrivals: dict[Entry, None] = {}
        self._numbers = count()
        self._swept = 0
        self.ticks_unsorted = 0

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, entry: Entry) -> bool:
        return self.entries.get(entry.workload.name) is entry

    @property
    def needs_sorting(self) -> bool:
        """Whether too many have come to be put in place one by one, or the order is old."""
        is_old = self.ticks_unsorted * FRONT > 2 * len(self) and self.behind_the_front > 0
        return is_old or len(self._arrivals) > FRONT

    @property
    def behind_the_front(self) -> int:
        return sum(max(len(entries) - self._depth, 0) for entries in self.by_team.values())

    def note(self, workload: WorkloadState, waits: bool, now: float) -> bool:
        """Says whether the line has changed."""
        status, old = workload.status, self.entries.get(workload.name)
        # A request starts whole. Once it has run, its replicas are preempted and return singly.
        size = Size(workload.current, 1 if status.issued else status.queued)
        if old and waits and (old.size, old.rules) == (size, workload.rules):
            return False
        if old:
            self._remove(old)
        if waits:
            number, joined = (old.number, old.joined) if old else (next(self._numbers), now)
            entry = Entry(workload, size, workload.rules, status.since or 0, number, joined)
            self.entries[workload.name], self._arrivals[entry] = entry, None
        return waits or old is not None

    def sizes(self) -> Counter[str]:
        """By team."""
        placed = Counter({team: len(entries) for team, entries in self.by_team.items()})
        return placed + Counter(entry.rules.team for entry in self._arrivals)

    def judge(self, entry: Entry, layout: int, *, never_fits: bool) -> None:
        if never_fits != entry.never_fits and entry in self:
            self._remove(entry)
            self.entries[entry.workload.name], self._arrivals[entry] = entry, None
        entry.never_fits, entry.judged_in = never_fits, layout

    def front(self, order: Order) -> list[Entry]:
        """The first of each team, in order."""
        self._take_in(order)
        front: list[tuple[Rank, Entry]] = []
        for entries in self.by_team.values():
            first = sorted([(order.rank(entry), entry) for entry in entries[: self._depth]])
            entries[: len(first)] = [entry for _, entry in first]
            if len(entries) > len(first) and first[-1][0] > order.rank(entries[len(first)]):
                first = self._sink(entries, first, order)
            front += first
        return [entry for _, entry in sorted(front)]

    def next_behind(self) -> list[Entry]:
        """Some of those behind the front, so that calls in turn come to them all."""
        behind, depth, self._swept = list[Entry](), self._depth, self._swept + FRONT
        if self._swept >= self.behind_the_front + FRONT:
            self._swept = FRONT
        skip = self._swept - FRONT
        for entries in self.by_team.values():
            behind += entries[depth + skip : depth + skip + FRONT - len(behind)]
            skip = max(skip - max(len(entries) - depth, 0), 0)
        return behind

    def sort(self, order: Order) -> Sliced[list[Entry]]:
        """Put every entry in its place, and give them all."""
        ranks: dict[Entry, Rank] = {}
        for entry in list(self.entries.values()):
            ranks[entry] = order.rank(entry)
            if not len(ranks) % _RANKED_BETWEEN_PAUSES:
                yield
        # They are nearly in order already, which makes the sort quick.
        for entry in self._arrivals:
            self.by_team.setdefault(entry.rules.team, []).append(entry)
        self._arrivals.clear()
        self.ticks_unsorted = 0
        ranks.update((e, order.rank(e)) for e in self.entries.values() if e not in ranks)
        for entries in self.by_team.values():
            entries.sort(key=ranks.__getitem__)
        return list(heapq.merge(*self.by_team.values(), key=ranks.__getitem__))

    def position(self, entry: Entry, order: Order) -> int:
        self._take_in(order)
        rank = order.rank(entry)
        return 1 + sum(
            bisect_left(entries, rank, key=order.rank) for entries in self.by_team.values()
        )

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries.values())

    @property
    def _depth(self) -> int:
        return max(FRONT // max(len(self.by_team), 1), _LEAST_OF_A_TEAM)

    def _take_in(self, order: Order) -> None:
        for entry in self._arrivals:
            insort(self.by_team.setdefault(entry.rules.team, []), entry, key=order.rank)
        self._arrivals.clear()

    def _sink(
        self, entries: list[Entry], first: list[tuple[Rank, Entry]], order: Order
    ) -> list[tuple[Rank, Entry]]:
        """Move back those of the `first` that others have overtaken, and give the new first."""
        depth = len(first)
        stay = bisect_left(first, (order.rank(entries[depth]),))
        del entries[stay:depth]
        for _, entry in first[stay:]:
            insort(entries, entry, lo=stay, key=order.rank)
        return first[:stay] + [(order.rank(entry), entry) for entry in entries[stay:depth]]

    def _remove(self, entry: Entry) -> None:
        del self.entries[entry.workload.name]
        if entry in self._arrivals:
            del self._arrivals[entry]
            return
        self.by_team[entry.rules.team].remove(entry)
        if not self.by_team[entry.rules.team]:
            del self.by_team[entry.rules.team]
