"""The engine's front: an input and the time go in; a reply, records and events come out."""

from collections.abc import Callable
from typing import Any, TypeVar

from wattshed import subjects
from wattshed.errors import Unavailable
from wattshed.messages import Confirm, Receipt
from wattshed.subjects import Route
from wattshed_services.allocator.engine.fleet import LONG_AGO
from wattshed_services.allocator.engine.handlers import (
    admission,
    adoption,
    drains,
    listings,
    liveness,
    moves,
    nodes,
    pitfalls,
    placing,
    readings,
    replicas,
)
from wattshed_services.allocator.engine.handlers.desk import Desk, Output
from wattshed_services.allocator.engine.records import FacilitySeen, MinutePassed
from wattshed_services.allocator.engine.state import State
from wattshed_services.store.facility import FacilityState

Message = TypeVar("Message")
Reply = TypeVar("Reply")


def _confirm(desk: Desk, confirm: Confirm) -> Receipt:
    if desk.state.facility_seen < confirm.revision:
        raise Unavailable("the allocator has not yet read that revision; try again")
    # Before the nodes have spoken, every budget would seem to match none.
    warnings = pitfalls.of_facility(desk) if liveness.roll_called(desk) else ()
    return Receipt(confirm.revision, confirmed=True, warnings=warnings)


HANDLERS: dict[Route[Any, Any], Callable[[Desk, Any], Any]] = {
    subjects.PLACE: placing.place,
    subjects.DRY_RUN: placing.try_out,
    subjects.RELEASE: placing.release,
    subjects.EXPLAIN: placing.explain,
    subjects.ADOPT: adoption.adopt,
    subjects.SCALE: replicas.scale,
    subjects.READY: replicas.ready,
    subjects.STOPPED: replicas.stopped,
    subjects.REPLACE: replicas.replace_one,
    subjects.RENEW: replicas.renew,
    subjects.INVENTORY: nodes.hear,
    subjects.REMOVE_NODE: nodes.remove,
    subjects.DRAW: readings.take,
    subjects.REMOVE_METER: readings.remove_meter,
    subjects.CONFIRM: _confirm,
    subjects.RESUME: admission.resume,
    subjects.PREVIEW: drains.preview,
    subjects.WORKLOADS: listings.workloads,
    subjects.RECENT: listings.recent,
    subjects.NODES: listings.nodes,
    subjects.DOMAINS: listings.domains,
    subjects.METERS: listings.meters,
}


class Engine:
    """One term of leadership over a state. The same inputs give the same decisions.

    `seed` makes its uids, and must differ between terms. Until `listening_until` it waits to hear
    from its nodes before it places anything. `now` must never go back.
    """

    def __init__(
        self, state: State, seed: str, now: float, listening_until: float = LONG_AGO
    ) -> None:
        self.state = state
        self.desk = desk = Desk(state, seed)
        desk.now = desk.clocks_from = desk.minute_began = now
        desk.listening_until = listening_until
        for name, placed in state.placements.items():
            desk.renew(placed)
            if (len(placed.replicas) > 1 or placed.standing.vacancies) and moves.in_motion(placed):
                desk.moving[name] = None
        state.meters.inherit(now)
        readings.rejudge(desk)

    def handle(
        self,
        route: Route[Message, Reply],
        message: Message,
        now: float,
        trace_id: str | None = None,
    ) -> Reply:
        """The reply. A `WattshedError` says that the request itself changed nothing."""
        self._advance(now, trace_id)
        if self.state.epoch.paused:
            admission.refuse_while_paused(route, message)
        reply: Reply = HANDLERS[route](self.desk, message)
        return reply

    def set_facility(self, facility: FacilityState, now: float) -> None:
        """Put a revision in force. The engine keeps `facility`, which must not change after."""
        desk, before = self.desk, self.state.policy
        desk.now, desk.trace_id = now, None
        self.state.set_facility(facility, desk.wall)
        if facility.revision != self.state.facility_seen:
            desk.commit(FacilitySeen(facility.revision))
        if self.state.policy != before:
            readings.rejudge(desk)
        readings.expire(desk)
        desk.blocked = {name: b._replace(retry_at=now) for name, b in desk.blocked.items()}
        moves.sweep(desk)

    def tick(self, now: float) -> None:
        """Let time pass: for lost nodes, leases and moves."""
        desk = self.desk
        self._advance(now, None)
        liveness.mark_lost(desk)
        liveness.tell_tenants(desk)
        replicas.expire_leases(desk)
        moves.sweep(desk)
        if now - desk.minute_began >= 60:
            desk.minute_began = now
            if self.state.spent:
                desk.commit(MinutePassed())

    def restart_clocks(self, now: float) -> None:
        """After we were deaf for a while: nobody else's silence in that time counts."""
        self.desk.now = now
        self.desk.restart_clocks()

    def take(self) -> Output:
        """All that has come out since the last call."""
        output, self.desk.output = self.desk.output, Output()
        return output

    def _advance(self, now: float, trace_id: str | None) -> None:
        self.desk.now, self.desk.trace_id = now, trace_id
        readings.expire(self.desk)
