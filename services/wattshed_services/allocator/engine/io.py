"""What goes into the engine, and what comes out."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wattshed.messages import Event, Limits, Workload
from wattshed.subjects import Route
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.store.facility import FacilityState
from wattshed_services.store.history import Lane


@dataclass(slots=True, eq=False)
class Request:
    route: Route[Any, Any]
    message: Any
    trace_id: str | None = None
    who: str | None = None


@dataclass(frozen=True)
class Continue:
    """Do another slice of a long request, or of the line's round."""


@dataclass(frozen=True)
class Submit:
    """Put a workload in the line, with no answer, so that several can arrive together."""

    workload: Workload


@dataclass(frozen=True)
class FacilityChanged:
    """Put a revision in force. The engine keeps `facility`, which must not change after."""

    facility: FacilityState


@dataclass(frozen=True)
class Tick:
    """Let time pass, for lost nodes, leases and moves. `after_deafness`, no silence counts."""

    beat: bool = False
    after_deafness: bool = False


@dataclass(frozen=True)
class HistoryShipped:
    """The oldest items of a lane's outbox are in their stream."""

    lane: Lane
    count: int
    is_to_a_new_stream: bool = False


@dataclass(frozen=True)
class HistoryLost:
    """Give up all of a lane's outbox, and leave a note of the gap in its place."""

    lane: Lane
    cause: str


class Surroundings(NamedTuple):
    """What the engine cannot see for itself.

    `wall_offset` is wall-clock time less `now`, and `max_bytes` the most that a record, a reply or
    an event may take.
    """

    wall_offset: float = 0
    max_bytes: float = math.inf
    store_warning: str | None = None
    store_shortage: str | None = None


Input = (
    Request
    | Continue
    | Submit
    | FacilityChanged
    | Tick
    | Surroundings
    | HistoryShipped
    | HistoryLost
)


class Wait(NamedTuple):
    """A start from the line."""

    workload: str
    team: str
    trace_id: str | None
    seconds: float


class Eviction(NamedTuple):
    """A workload that was preempted `by` another, which has a trace of its own."""

    workload: str
    team: str
    trace_id: str | None
    by: str
    by_trace_id: str | None


@dataclass(slots=True)
class Output:
    """Nobody may hear the `reply`, `events` or `commands` before the `records` are stored.

    `answered` is the request that this step finished, if any. Its `reply` may be a
    `WattshedError`, and the request has then changed nothing. What follows `commands` is for
    traces and metrics.
    """

    answered: Request | None = None
    reply: Any = None
    records: list[bytes] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    commands: list[Limits] = field(default_factory=list)
    rejections: tuple[RejectionRecord, ...] = ()
    watts: float = 0
    waits: list[Wait] = field(default_factory=list)
    evictions: list[Eviction] = field(default_factory=list)
