"""Running work as the line sees it: what will end when, and what may be preempted."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER, Node
from wattshed_services.allocator.engine.model.records import Allocation, Replica
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.state import State

STUCK_SECONDS = 600
"""Nobody counts on the room of a replica that was asked to stop so long ago."""


class Tenant(NamedTuple):
    """Replicas of one workload that would leave together, at the wall-clock time `ends`."""

    workload: WorkloadState
    replicas: tuple[str, ...]
    ends: float = NEVER

    def allocations(self, state: State) -> list[Allocation]:
        """Of those that are still there."""
        there = state.workloads.get(self.workload.name) is self.workload
        replicas = filter(None, map(self.workload.replicas.get, self.replicas)) if there else ()
        return [allocation for replica in replicas for allocation in replica.allocations]

    def shards(self, state: State) -> list[tuple[Node, Allocation]]:
        return [(state.nodes[one.node], one) for one in self.allocations(state)]


class _Stopping(NamedTuple):
    workload: WorkloadState
    since: float
    preempted_by: str | None


class Tenants:
    """Call `note` after every change to a workload."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.deadlines: list[tuple[float, str]] = []
        """The soonest first."""
        self.stopping: dict[str, _Stopping] = {}
        """By replica."""
        self.preemptible: dict[str, dict[int, dict[str, WorkloadState]]] = {}
        """By team, priority and name: those that have a replica."""
        self.being_preempted: Counter[str] = Counter()
        """By workload: how many of its replicas are stopping for another."""
        self.stopping_for: dict[str, dict[str, None]] = {}
        """By preemptor: the replicas that are stopping for it."""
        self._filed: dict[str, tuple[float, tuple[str, int] | None]] = {}

    def note(
        self,
        workload: WorkloadState,
        now: float,
        put: Iterable[Replica] = (),
        gone: Iterable[str] = (),
    ) -> None:
        name, rules = workload.name, workload.rules
        for replica in put:
            if replica.state == "stopping" and replica.id not in self.stopping:
                self.stopping[replica.id] = _Stopping(workload, now, replica.preempted_by)
                if replica.preempted_by:
                    self.being_preempted[name] += 1
                    self.stopping_for.setdefault(replica.preempted_by, {})[replica.id] = None
        for replica_id in gone if self.stopping else ():
            if (was := self.stopping.pop(replica_id, None)) and was.preempted_by:
                self.being_preempted[name] -= 1
                if not self.being_preempted[name]:
                    del self.being_preempted[name]
                del self.stopping_for[was.preempted_by][replica_id]
                if not self.stopping_for[was.preempted_by]:
                    del self.stopping_for[was.preempted_by]
        if rules.preemptible or rules.limit_seconds is not None or name in self._filed:
            self._file(workload)

    def asked_to_stop(self, now: float, claimed: Set[str]) -> Iterator[Tenant]:
        """Those that are not stuck, and that nobody has `claimed`."""
        for replica, (workload, since, _) in self.stopping.items():
            if now - since < STUCK_SECONDS and self.is_free_to_count(workload, replica, claimed):
                yield Tenant(workload, (replica,), LONG_AGO)

    def by_end(self, now: float, claimed: Set[str]) -> Iterator[Tenant]:
        """All whose end is known, the soonest first."""
        yield from list(self.asked_to_stop(now, claimed))
        for ends, name in list(self.deadlines):
            if workload := self._state.workloads.get(name):
                running = [r.id for r in workload.replicas.values() if r.state != "stopping"]
                if ids := tuple(r for r in running if self.is_free_to_count(workload, r, claimed)):
                    yield Tenant(workload, ids, ends)

    def at_index(self, workload: WorkloadState, index: int, claimed: Set[str]) -> Tenant | None:
        """What would be preempted together: a replica, with any that it replaces."""
        members = workload.by_index.members[index].values()
        live = tuple(replica.id for replica in members if replica.state != "stopping")
        may = all(self.is_free_to_count(workload, one, claimed) for one in live)
        return Tenant(workload, live) if may and workload.by_index.head(index) else None

    def victims_of(self, name: str) -> list[str]:
        """The workloads that are stopping for this one."""
        victims = (self.stopping[one].workload.name for one in self.stopping_for.get(name, ()))
        return list(dict.fromkeys(victims))

    def is_free_to_count(self, workload: WorkloadState, replica: str, claimed: Set[str]) -> bool:
        """What is on a lost node may never be reported stopped."""
        state = self._state
        allocations = workload.replicas[replica].allocations if state.lost else ()
        is_lost = any(state.nodes[one.node].state == "lost" for one in allocations)
        return replica not in claimed and not is_lost

    def _file(self, workload: WorkloadState) -> None:
        name, rules = workload.name, workload.rules
        is_there = self._state.workloads.get(name) is workload
        runs = is_there and workload.status.phase == "running"
        deadline = workload.deadline if runs else NEVER
        place = (
            (rules.team, rules.priority)
            if runs and rules.preemptible and workload.replicas
            else None
        )
        old_deadline, old_place = self._filed.pop(name, (NEVER, None))
        if deadline != old_deadline:
            if old_deadline < NEVER:
                del self.deadlines[bisect_left(self.deadlines, (old_deadline, name))]
            if deadline < NEVER:
                insort(self.deadlines, (deadline, name))
        if old_place and place != old_place:
            team, priority = old_place
            del self.preemptible[team][priority][name]
            if not self.preemptible[team][priority]:
                del self.preemptible[team][priority]
            if not self.preemptible[team]:
                del self.preemptible[team]
        if place:
            self.preemptible.setdefault(place[0], {}).setdefault(place[1], {})[name] = workload
        if place or deadline < NEVER:
            self._filed[name] = deadline, place
