"""When those in line can expect to start, were all to run to their time limits, in this order."""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import NEVER, Node
from wattshed_services.allocator.engine.model.quotas import Use
from wattshed_services.allocator.engine.model.records import Allocation, Rules
from wattshed_services.allocator.engine.model.slices import Sliced, least_that
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker, Queue
from wattshed_services.allocator.engine.queueing.sizes import probes_of
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.state import State

_MOST_WORK = 20_000
_MOST_TENANTS = 4_000
"""It looks no further ahead than the end of so many, since each costs an eviction."""


class _Turn(NamedTuple):
    """At this wall-clock time some shards end, or with none, a hold or a timed cap does."""

    time: float
    rules: Rules = Rules()
    shards: Callable[[], Sequence[tuple[Node, Allocation]]] = list


class Forecast:
    """Nobody passes another here, so work that backfills starts sooner than it says."""

    def __init__(self, state: State, queue: Queue, now: float, wall: float) -> None:
        self._state, self._queue, self._now, self._time = state, queue, now, wall
        self._transaction = Transaction(state.index)
        ends = (window.end for window in state.index.calendar.windows)
        self._turns = [_Turn(end) for end in ends if wall < end < NEVER]
        for tenant in islice(queue.tenants.by_end(now, frozenset()), _MOST_TENANTS):
            shards = partial(tenant.shards, state)
            self._turns.append(_Turn(tenant.ends, tenant.workload.rules, shards))
        self._turns.sort(key=lambda turn: turn.time)
        self._passed: list[tuple[int, Use]] = []
        """For each turn that is tentatively past: the checkpoint before it, and what it freed."""
        self._changes: dict[str, Holding] = {}
        self._work = 0

    def starts(self, entries: Iterable[Entry]) -> Sliced[dict[Entry, float | None]]:
        starts: dict[Entry, float | None] = {}
        for entry in entries:
            is_worth_it = self._work < _MOST_WORK and not entry.never_fits
            starts[entry] = (yield from self._start(entry)) if is_worth_it else None
        return starts

    def _start(self, entry: Entry) -> Sliced[float | None]:
        asker, scheduler, transaction = Asker.of(entry), self._state.scheduler, self._transaction
        demand = self._queue.demand(asker)._replace(most_steps=0)

        def may_fit(count: int) -> Sliced[bool]:
            yield from self._pass(count)
            probes, terms = probes_of(entry.size), self._terms(asker)
            self._work += 1 + len(transaction.touched) // 8
            return all(scheduler.room_on(transaction, p, self._now, terms) >= n for p, n in probes)

        count = yield from least_that(may_fit, 0, lambda wanted: min(wanted, len(self._turns)))
        while count is not None and count <= len(self._turns) and self._work < _MOST_WORK:
            yield from self._pass(count)
            found = yield from scheduler.find_on(transaction, demand, self._now, self._terms(asker))
            self._work += found.steps + len(transaction.touched) // 8
            if not found.refusal:
                taken = (one for layout in found.layouts for one in layout.assignments)
                return self._run(asker, [(one.pool.node, one.allocation) for one in taken])
            count += 1 + count // 8
        yield from self._pass(0)
        return None

    def _run(self, asker: Asker, shards: list[tuple[Node, Allocation]]) -> float:
        self._time = self._tentative_time()
        del self._turns[: len(self._passed)], self._passed[:]
        self._count(self._use(shards), asker.rules, 1)
        if (ends := asker.ends(self._time)) < NEVER:
            insort(self._turns, _Turn(ends, asker.rules, lambda: shards), key=lambda t: t.time)
        return self._time

    def _pass(self, count: int) -> Sliced[None]:
        transaction = self._transaction
        while len(self._passed) > count:
            checkpoint, use = self._passed.pop()
            transaction.rollback(checkpoint)
            self._count(use, self._turns[len(self._passed)].rules, 1)
        for turn in self._turns[len(self._passed) : count]:
            shards = [pair for pair in turn.shards() if pair[1] in transaction.allocations(pair[0])]
            self._passed.append((transaction.checkpoint(), use := self._use(shards)))
            self._count(use, turn.rules, -1)
            for node, allocation in shards:
                transaction.evict(node, allocation)
            self._work += len(shards)
            if not len(self._passed) % 16:
                yield

    def _tentative_time(self) -> float:
        last = self._turns[len(self._passed) - 1].time if self._passed else self._time
        return max(self._time, last)

    def _terms(self, asker: Asker) -> Terms:
        allowance = self._state.teams.allowance(asker.rules, self._changes.get(asker.rules.team))
        start = self._tentative_time()
        self._transaction.suppose(
            self._queue.timed_caps.holdbacks(start, asker.ends(start), is_now=False)
        )
        return Terms((), allowance, asker.ends(start), self._state.index.holds_at(start))

    def _use(self, shards: Iterable[tuple[Node, Allocation]]) -> Use:
        plans = self._state.index.power.plans
        has_quotas = self._state.facility.settings.teams
        return Use.sum(plans[node].use(one) for node, one in shards) if has_quotas else Use()

    def _count(self, use: Use, rules: Rules, times: int) -> None:
        self._changes.setdefault(rules.team, Holding()).count(use, rules, times)
