"""What goes into the engine, and what comes out."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wattshed.messages import Event
from wattshed.subjects import Route
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.store.facility import FacilityState


@dataclass(slots=True, eq=False)
class Request:
    route: Route[Any, Any]
    message: Any
    trace_id: str | None = None


@dataclass(frozen=True)
class Continue:
    """Do another slice of a long request."""


@dataclass(frozen=True)
class FacilityChanged:
    """Put a revision in force. The engine keeps `facility`, which must not change after."""

    facility: FacilityState


@dataclass(frozen=True)
class Tick:
    """Let time pass, for lost nodes, leases and moves. `after_deafness`, no silence counts."""

    beat: bool = False
    after_deafness: bool = False


class Surroundings(NamedTuple):
    """What the engine cannot see for itself.

    `wall_offset` is wall-clock time less `now`, and `max_bytes` the most that a record, a reply or
    an event may take.
    """

    wall_offset: float = 0
    max_bytes: float = math.inf
    store_warning: str | None = None
    store_shortage: str | None = None


Input = Request | Continue | FacilityChanged | Tick | Surroundings


@dataclass(slots=True)
class Output:
    """Nobody may hear of the `reply` or the `events` before the `records` are stored.

    `answered` is the request that this step finished, if any. Its `reply` may be a
    `WattshedError`, and it has then changed nothing. `rejections` and `watts` are for its trace.
    """

    answered: Request | None = None
    reply: Any = None
    records: list[bytes] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    rejections: tuple[RejectionRecord, ...] = ()
    watts: float = 0
