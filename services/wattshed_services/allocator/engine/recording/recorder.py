"""Records events, each with who asked and what they asked."""

import msgspec
from msgspec.structs import replace

from wattshed import subjects
from wattshed.messages import Decision, Event
from wattshed_services.allocator.engine.io import Request
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.nodes import NEVER, Node
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.recording.holdings import Holdings
from wattshed_services.allocator.engine.recording.samples import Samples
from wattshed_services.allocator.engine.recording.writer import Leader, Writer
from wattshed_services.store.history import GAP, NOTHING, REFUSED, Forget, Happened, Lane, within

_CENSUS_SECONDS = 86_400
_MOST_ASKED_BYTES = 4_096
_MOST_DECISION_BYTES = 96 << 10
_BOOKINGS = (r.Placed, r.Changed, r.Freed)
_OF_THE_CELL = {subjects.REMOVE_NODE, subjects.REMOVE_METER, subjects.RESUME}
"""Requests that cause all that happens while they are decided, whatever it is about."""
_OF_A_WORKLOAD = {
    *(subjects.PLACE, subjects.ADOPT, subjects.UPDATE, subjects.SCALE),
    *(subjects.READY, subjects.STOPPED, subjects.REPLACE, subjects.RELEASE),
}


class Recorder:
    """One leader's. An event must be recorded right after the record that it tells of."""

    def __init__(self, leader: Leader, seed: str) -> None:
        self._leader = leader
        self._writer = Writer(leader, seed)
        self._holdings = Holdings(leader, self._writer)
        self.samples = Samples(leader, self._writer)
        self._nodes: list[Node] = []
        """Those whose tenants the last record changed."""
        self._census_at = NEVER
        self._has_gap = False

    def begin(self) -> None:
        """Once the facility is in force, without which no node's plan is known."""
        if self._census_at == NEVER:
            self._begin_census()

    def tick(self) -> None:
        if self._census_at < NEVER:
            self._holdings.tick()
            if self.samples.tick() and self._leader.now >= self._census_at:
                self._begin_census()

    def before(self, record: r.Record) -> None:
        self._nodes = self._holdings.before(record) if isinstance(record, _BOOKINGS) else []

    def after(self, record: r.Record, freed: WorkloadState | None) -> None:
        if isinstance(record, _BOOKINGS):
            self._holdings.after(freed or self._leader.state.workloads[record.name], self._nodes)
        elif isinstance(record, r.NodeRemoved):
            self._holdings.remove(record.name)
        elif isinstance(record, r.MeterRemoved):
            self.samples.forget(record.domain, record.name)

    def of_workload(
        self, kind: str, message: str, workload: WorkloadState, view: Decision | None = None
    ) -> None:
        """The `view` is kept only where cards changed hands, as nothing else is explained by it."""
        event = self._event(kind, message, workload.name)
        event.uid, event.team, event.user = workload.uid, workload.rules.team, workload.rules.user
        event.domains = [f"node:{node.name}" for node in self._nodes[: self._writer.most_rows]]
        if view and view.replicas and self._nodes:
            event.detail = self._detail(view)
        self._writer.write(event, rides=True)

    def of_refusal(self, message: str, view: Decision) -> None:
        event, asked = self._event(REFUSED, message, view.workload), self._cause(view.workload)
        if workload := self._leader.state.workloads.get(view.workload):
            event.uid, event.team, event.user = view.uid, workload.rules.team, workload.rules.user
            view = replace(view, replicas=(), partial=True)
        elif asked:
            event.team = getattr(asked.message, "team", None) or r.Rules().team
            event.user = getattr(asked.message, "user", None)
        event.request_id = getattr(asked and asked.message, "request_id", None)
        named = (rejection.domain for rejection in view.rejections if rejection.domain)
        event.domains = list(dict.fromkeys(named))[: self._writer.most_rows]
        event.detail = self._detail(view)
        self._writer.write(event, Lane.REFUSALS)

    def of_cell(self, told: Event) -> None:
        event = self._event(told.kind, told.message, None)
        event.domains = (told.domain,) if told.domain else ()
        self._writer.write(event, rides=True)

    def of_facility(self, event: Happened) -> None:
        """It keeps the time at which the facility service stored it."""
        term, number, _ = self._writer.stamp()
        self._writer.write(replace(event, term=term, number=number), rides=True)

    def forget(self, given_up: dict[int, int]) -> None:
        self._has_gap = True
        self._writer.write(Forget(*self._writer.stamp(), given_up), rides=True)

    def of_gap(self, lane: Lane, message: str) -> None:
        self._writer.write(Happened(*self._writer.stamp(), GAP, message), lane, rides=True)

    def note_shipped(self, lane: Lane, is_to_a_new_stream: bool) -> None:
        """After a gap, or in a new stream, the reader must be told afresh who holds what."""
        if lane is Lane.MAIN and (self._has_gap or is_to_a_new_stream):
            self._has_gap = False
            self._begin_census()

    def _begin_census(self) -> None:
        self._census_at = self._leader.now + _CENSUS_SECONDS
        self._holdings.begin_census()
        self.samples.begin()

    def _cause(self, workload: str | None) -> Request | None:
        """The request that is being decided, unless this only happens alongside it."""
        request = self._leader.request
        if request is None or request.route in _OF_THE_CELL:
            return request
        is_own = request.route in _OF_A_WORKLOAD and request.message.name == workload
        return request if is_own else None

    def _event(self, kind: str, message: str, workload: str | None) -> Happened:
        event = Happened(*self._writer.stamp(), kind, message, self._leader.trace_id)
        event.workload = workload
        if request := self._cause(workload):
            asked, most = request.message, self._leader.surroundings.max_bytes / 32
            event.who = request.who or getattr(asked, "user", None) or getattr(asked, "owner", None)
            event.request = request.route.path
            event.asked = within(asked, min(most, _MOST_ASKED_BYTES))
        return event

    def _detail(self, view: Decision) -> msgspec.Raw:
        """A decision that is too large to keep loses its replicas, and then its spec."""
        most = min(self._leader.surroundings.max_bytes / 8, _MOST_DECISION_BYTES)
        if (detail := within(view, most)) is NOTHING:
            detail = within(view := replace(view, partial=True, replicas=()), most)
        return within(replace(view, spec=None), most) if detail is NOTHING else detail
