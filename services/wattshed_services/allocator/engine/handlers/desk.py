"""What every handler works with: the state, this input's time, and where its output goes."""

import hashlib
import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Event, WorkloadRef
from wattshed.units import parse_seconds
from wattshed_services.allocator.engine import records
from wattshed_services.allocator.engine.fleet import LONG_AGO
from wattshed_services.allocator.engine.hall.current import Hall
from wattshed_services.allocator.engine.records import Miss, Placed, Record
from wattshed_services.allocator.engine.state import State

_RECENT_DECISIONS = 200


@dataclass(slots=True)
class Output:
    """Nobody may hear of `events`, or of the reply, before `records` are stored.

    `misses` and `watts` describe the decision for its trace.
    """

    records: list[bytes] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    misses: tuple[Miss, ...] = ()
    watts: float = 0


class Blocked(NamedTuple):
    """By lineage, why its replacement has no place. Those not tried would fare as the first."""

    refusals: dict[int, tuple[Miss, ...]]
    retry_at: float

    def misses(self, lineage: int | None = None) -> tuple[Miss, ...]:
        first = next(iter(self.refusals.values()))
        return first if lineage is None else self.refusals.get(lineage, first)


class Desk:
    """Besides the state, it holds what only a leader knows. The next leader starts that afresh."""

    def __init__(self, state: State, seed: str) -> None:
        self.state = state
        self.output = Output()
        self.now = 0.0
        self.wall_offset = 0.0
        """Wall-clock time less `now`. Only holds go by the wall clock."""
        self.trace_id: str | None = None
        self.max_bytes = math.inf
        """The most that a record, a reply or an event may take."""

        self.store_warning: str | None = None
        self.store_shortage: str | None = None

        self.clocks_from = LONG_AGO
        """Nothing settles or is lost sooner than if it had begun at this time."""
        self.grace_from = LONG_AGO
        self.bus_suspected = False
        self.listening_until = LONG_AGO
        self.last_joined = LONG_AGO
        self.minute_began = LONG_AGO
        self.leases: dict[str, float] = {}
        """By workload: when its lease runs out."""
        self.untold: dict[str, str] = {}
        """Workloads whose nodes have changed, with why, until an event says so."""
        self.moving: dict[str, None] = {}
        self.agenda: deque[str] = deque()
        self.blocked: dict[str, Blocked] = {}
        self.refusals: OrderedDict[str, Decision] = OrderedDict()
        self.recent: deque[Event] = deque(maxlen=_RECENT_DECISIONS)
        self._events = 0
        self.next_uid = seed
        self.take_uid()

    @property
    def wall(self) -> float:
        return self.now + self.wall_offset

    @property
    def hall(self) -> Hall:
        return self.state.hall(self.wall)

    def commit(self, record: Record, encoded: bytes | None = None) -> None:
        self.output.records.append(encoded or records.encode(record))
        self.state.apply(record, self.now)

    def notify(
        self,
        kind: str,
        message: str,
        decision: Decision | None = None,
        domain: str | None = None,
        meter: str | None = None,
    ) -> None:
        self._events += kind != "beat"
        time, epoch = datetime.fromtimestamp(self.wall, UTC), self.state.epoch
        # A watcher follows only numbered events, so it shows nothing of a paused cell.
        term, number = (None, None) if epoch.paused else (epoch.number, self._events)
        event = Event(
            kind, time, message, term, number, decision, domain, meter, self.trace_id, epoch.ledger
        )
        self.output.events.append(event)
        if decision:
            self.recent.appendleft(event)

    def renew(self, placed: Placed) -> None:
        if placed.spec.lease is not None and not placed.standing.orphaned:
            self.leases[placed.spec.name] = self.now + parse_seconds(placed.spec.lease)

    def restart_clocks(self) -> None:
        """Nobody's silence until now counts against them."""
        self.clocks_from = self.now
        for name in self.leases:
            self.renew(self.state.placements[name])

    def take_uid(self) -> None:
        """Only a booking takes `next_uid`, so that dry runs and refusals change nothing."""
        self.next_uid = hashlib.blake2b(self.next_uid.encode(), digest_size=10).hexdigest()

    def find(self, ref: WorkloadRef) -> Placed:
        placed = self.state.placements.get(ref.name)
        if placed is None:
            raise InvalidRequest(
                f"no workload is named {ref.name!r}; `wattshed workloads` lists them", "not_found"
            )
        if ref.uid not in (None, placed.uid):
            raise InvalidRequest(
                f"{ref.name!r} with the uid {ref.uid} was released, and the name now belongs to "
                "another workload; look it up again",
                "not_found",
            )
        return placed
