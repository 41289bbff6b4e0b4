"""All that a leader keeps about the line. It follows from the ledger, so none of it is stored."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from wattshed.messages.teams import DEFAULT_TEAM
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.attempts import Attempts
from wattshed_services.allocator.engine.queueing.claims import Claim, Claims
from wattshed_services.allocator.engine.queueing.empty_hall import EmptyHall
from wattshed_services.allocator.engine.queueing.hall_copy import HallCopy
from wattshed_services.allocator.engine.queueing.line import Line
from wattshed_services.allocator.engine.queueing.order import Entry, Order
from wattshed_services.allocator.engine.queueing.probes import Probes
from wattshed_services.allocator.engine.queueing.sizes import Size, Uses
from wattshed_services.allocator.engine.queueing.tenants import Tenant, Tenants
from wattshed_services.allocator.engine.queueing.timed_caps import TimedCaps
from wattshed_services.allocator.engine.queueing.trial import Request
from wattshed_services.allocator.engine.queueing.usage import Usage
from wattshed_services.allocator.engine.scheduler.scheduler import Demand, Terms
from wattshed_services.allocator.engine.scheduler.siblings import Siblings
from wattshed_services.allocator.engine.state import State

_STEPS_IN_A_TRIAL = 150
"""A reservation or a preemption takes many searches, and placements wait for the round."""


class Asker(NamedTuple):
    """Whoever wants room, in the line or not. A new request has no `workload` yet."""

    name: str
    rules: r.Rules
    size: Size
    workload: WorkloadState | None = None

    @classmethod
    def of(cls, entry: Entry) -> "Asker":
        return cls(entry.workload.name, entry.rules, entry.size, entry.workload)

    def ends(self, start: float) -> float:
        if self.workload:
            return self.workload.ends(start)
        return NEVER if self.rules.limit_seconds is None else start + self.rules.limit_seconds


class Queue:
    """A round goes through the line and starts what it can. One `is_due` when room may have come.

    The reservation is worked out only when something behind it could start. Until then, those
    that it might go to are `unreserved`.
    """

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self.line, self.tenants, self.claims = Line(), Tenants(state), Claims(state)
        self.usage, self.uses = Usage(state), Uses(state.index)
        self.probes, self.attempts = Probes(state), Attempts()
        self.timed_caps = TimedCaps(state)
        self.empty_hall = EmptyHall(state.index)
        self.hall_copy = HallCopy(state)
        self.round: Sliced[None] | None = None
        self.is_due = False
        self.wake_at = NEVER
        """When time alone makes a round worth running."""
        self.round_saw = -1
        """The `version` when the last round began."""
        self.unswept = 0
        """How many behind the front are yet to be tried since room last came."""
        self.unreserved: list[Entry] = []
        self.listed: tuple[int, Sequence[Entry]] = 0, ()
        """The line as the last listing began, with a number for its later pages to name."""
        self.forecast: tuple[float, frozenset[Entry]] = 0, frozenset()
        """Until when the last forecast stands, and for whom."""
        self._changes = 0
        self._has_seen_a_team = False
        self._order: tuple[object, Order] | None = None
        for workload in state.workloads.values():
            self._note(workload, now, workload.replicas.values(), ())
        self.is_due = bool(self.line)

    @property
    def version(self) -> int:
        """Counts the changes to the hall and to what runs in it."""
        return self._state.index.version + self._changes

    @property
    def has_teams(self) -> bool:
        return self._has_seen_a_team or bool(self._state.facility.settings.teams)

    def follow(self, record: r.Record, freed: WorkloadState | None, now: float) -> None:
        """After a record was applied. `freed` is the workload that it took away, if any."""
        match record:
            case r.Placed():
                self._note(self._state.workloads[record.name], now, record.replicas, ())
                may_have_freed = False
            case r.Changed():
                self._note(self._state.workloads[record.name], now, record.put, record.gone)
                stops = any(replica.state == "stopping" for replica in record.put)
                may_have_freed = stops or bool(record.gone or record.rules)
            case r.Freed() if freed:
                self._note(freed, now, (), freed.replicas)
                may_have_freed = True
            case _:
                may_have_freed = isinstance(record, r.NodeSeen | r.NodeLost | r.FacilitySeen)
        if now > self.hall_copy.kept_until:
            self.hall_copy.drop_if_idle()
        if may_have_freed:
            self._changes += 1
            self.is_due = bool(self.line)

    def order(self, wall: float) -> Order:
        state, basis = self._state, (wall, self.version)
        if self._order is None or self._order[0] != basis:
            if self.has_teams:
                self.usage.advance(wall)
            used = self.usage.dominant() if self.has_teams else {}
            self._order = basis, Order(state, self.uses, used, wall)
        return self._order[1]

    def is_worth_trying(self, key: Hashable, now: float) -> bool:
        """Of a search that `attempts` may know to have failed."""
        if self.attempts.is_futile(key, self.version, now):
            return False
        if (retry_at := self.attempts.retry_at(key, now)) > now:
            self.wake_at = min(self.wake_at, retry_at)
        return retry_at <= now

    def likeness(self, asker: Asker, wall: float, claims: Sequence[Claim]) -> Hashable:
        """The same for two askers that a search would treat alike."""
        rules, workload = asker.rules, asker.workload
        index = self._state.index
        ends = asker.ends(wall) if index.holds.drains_ahead or index.calendar.caps_ahead else None
        siblings = asker.name if workload and workload.replicas else None
        return asker.size, rules.team, rules.preemptible, ends, siblings, *claims

    def demand(self, asker: Asker) -> Demand:
        workload = asker.workload
        if workload is None or not workload.replicas:
            return Demand(*asker.size)
        return Demand(*asker.size, Siblings(self._state.index, workload.heads()))

    def terms(self, asker: Asker, wall: float, claims: Iterable[Claim] = ()) -> Terms:
        """For a start now, out of the way of these claims and of the timed caps to come."""
        holdbacks, kept = self.claims.kept(claims, asker.rules) if claims else ((), None)
        allowance, ends = self._state.teams.allowance(asker.rules, kept), asker.ends(wall)
        if self._state.index.calendar.caps_ahead:
            holdbacks = [*holdbacks, *self.timed_caps.holdbacks(wall, ends, is_now=True)]
        return Terms(holdbacks, allowance, ends)

    def request(self, asker: Asker, start: float, claims: Iterable[Claim]) -> Request:
        """For a trial of a start at that wall-clock time."""
        holdbacks, kept = self.claims.kept(claims, asker.rules)
        holdbacks += self.timed_caps.holdbacks(start, asker.ends(start), is_now=False)
        terms = Terms(holdbacks, None, asker.ends(start), self._state.index.holds_at(start))
        demand = self.demand(asker)._replace(most_steps=_STEPS_IN_A_TRIAL)
        return Request(demand, asker.rules, terms, kept)

    def is_behind(self, asker: Asker, wall: float) -> bool:
        """Whether the reservation binds it. What is not in line must stand higher to pass."""
        if (reservation := self.claims.reservation) is None:
            return False
        order, first = self.order(wall), reservation.entry
        if entry := self.line.entries.get(asker.name):
            return order.rank(entry) > order.rank(first)
        return order.standing(asker.rules, asker.size) >= order.standing(first.rules, first.size)

    def binding(self, asker: Asker, wall: float) -> list[Claim]:
        if not self.claims:
            return []
        is_behind = self.is_behind(asker, wall)
        return self.claims.binding(asker.name, asker.ends(wall), is_behind=is_behind)

    def _note(
        self, workload: WorkloadState, now: float, put: Iterable[r.Replica], gone: Iterable[str]
    ) -> None:
        name = workload.name
        self._has_seen_a_team |= workload.rules.team != DEFAULT_TEAM
        self.timed_caps.note(name)
        self.tenants.note(workload, now, put, gone)
        if workload.status.queued or name in self.line.entries:
            is_there = self._state.workloads.get(name) is workload
            # A victim waits again only once it has stopped.
            waits = is_there and workload.status.queued > self.tenants.being_preempted[name]
            if self.line.note(workload, waits, now):
                self.claims.drop(name)
                self.is_due = bool(self.line)
        if (reservation := self.claims.reservation) and reservation.start > LONG_AGO:
            new = tuple(replica.id for replica in put if replica.state == "placed")
            if new and workload.deadline <= reservation.start:
                reservation.leaving.append(Tenant(workload, new, workload.deadline))
