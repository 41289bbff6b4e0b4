"""What every handler works with: the state, this input's time, and where its output goes."""

import hashlib
from collections import OrderedDict, deque
from datetime import UTC, datetime
from typing import NamedTuple

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Event, WorkloadRef
from wattshed_services.allocator.engine.index.calendar import Calendar, Window
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.io import Output, Request, Surroundings
from wattshed_services.allocator.engine.model import records
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, Node
from wattshed_services.allocator.engine.model.records import Freed, Record, RejectionRecord
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.queue import Queue
from wattshed_services.allocator.engine.recording.recorder import Recorder
from wattshed_services.allocator.engine.scheduler.siblings import Siblings
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.engine.steering.control import Control

_RECENT_DECISIONS = 200
_REVISIONS_WITH_NOTICES = 64


class Blocked(NamedTuple):
    """By index, why its replacement has no place. Those not tried would fare as the first."""

    refusals: dict[int, tuple[RejectionRecord, ...]]
    retry_at: float

    def of(self, index: int | None = None) -> tuple[RejectionRecord, ...]:
        first = next(iter(self.refusals.values()))
        return first if index is None else self.refusals.get(index, first)


class LeaderState:
    """Besides the state, it holds what only a leader knows. The next leader starts that afresh."""

    def __init__(
        self, state: State, seed: str, now: float, listening_until: float, records_history: bool
    ) -> None:
        self.state = state
        self.output = Output()
        self.now = now
        self.trace_id: str | None = None
        self.request: Request | None = None
        """The one that is being decided."""
        self.surroundings = Surroundings()
        self.history = Recorder(self, seed) if records_history else None
        self.queue = Queue(state, now)
        self._control = Control(state)
        self.watts_freed_for: list[str] = []
        """The workloads whose requests may now be tried again."""
        self.calendar: Calendar | None = None
        """As of the last events about it."""
        self.shed_as_of: dict[Window, int] = {}
        """By timed cap: the queue's `version` when its victims were last chosen."""
        self.leaving: dict[Window, int] = {}
        """By timed cap: the power units of what is expected to be gone by its start."""

        self.clocks_from = now
        """Nothing settles or is lost sooner than if it had begun at this time."""
        self.listening_until = listening_until
        self.last_joined = LONG_AGO
        self.minute_began = now
        self.suspected: set[Node] = set()
        """Lost nodes that fell silent with most others, which is likelier the bus than they."""
        self.suspected_until: dict[Node, float] = {}
        self.leases: dict[str, float] = {}
        """By workload: when its lease runs out."""

        self.to_reconcile: dict[str, None] = {}
        self.agenda: deque[str] = deque()
        """The workloads that the present sweep has yet to reach."""
        self.due: dict[str, dict[int, None]] = {}
        """By workload: the indexes that the last sweep found to need a move, most urgent first."""
        self.siblings: dict[str, Siblings] = {}
        self.blocked: dict[str, Blocked] = {}

        self.pending_notifications: dict[str, str] = {}
        """Workloads whose nodes have changed, with why, until an event says so."""
        self.pending_summaries: dict[str, float] = {}
        """Large workloads that have changed, with when the whole of each is to be announced."""
        self.notices: deque[tuple[range, tuple[str, ...]]] = deque(maxlen=_REVISIONS_WITH_NOTICES)
        """Warnings for the receipts of some facility revisions."""
        self.refusals: OrderedDict[str, Decision] = OrderedDict()
        self.recent: deque[Event] = deque(maxlen=_RECENT_DECISIONS)
        self._names: list[str] = []
        self._unsorted_names = list(state.workloads)
        self._events = 0
        self.next_uid = seed
        self.take_uid()

    @property
    def wall(self) -> float:
        return self.now + self.surroundings.wall_offset

    @property
    def index(self) -> ClusterIndex:
        self.state.index.sync(self.now + self.surroundings.wall_offset)
        return self.state.index

    @property
    def control(self) -> Control:
        self.state.index.sync(self.now + self.surroundings.wall_offset)
        self._control.sync(self.now)
        return self._control

    def commit(self, record: Record, encoded: bytes | None = None) -> None:
        if self.history:
            self.history.before(record)
        self.output.records.append(encoded or records.encode(record))
        freed = self.state.workloads[record.name] if type(record) is Freed else None
        self.state.apply(record, self.now)
        self.queue.follow(record, freed, self.now)
        if self.history:
            self.history.after(record, freed)

    def notify(
        self,
        kind: str,
        message: str,
        decision: Decision | None = None,
        domain: str | None = None,
        meter: str | None = None,
    ) -> Event:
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
        elif self.history and kind not in ("beat", "replica.changed"):
            self.history.of_cell(event)
        return event

    def record(self, event: Event, workload: WorkloadState) -> None:
        """Keep a workload's event in the history, right after the record that it tells of."""
        if self.history:
            kind = "workload.changed" if event.change else event.kind
            self.history.of_workload(kind, event.message, workload, event.decision)

    def renew(self, workload: WorkloadState) -> None:
        if workload.rules.lease_seconds is not None and workload.status.phase != "orphaned":
            self.leases[workload.name] = self.now + workload.rules.lease_seconds
        else:
            self.leases.pop(workload.name, None)

    def restart_clocks(self) -> None:
        """Nobody's silence until now counts against them."""
        self.clocks_from = self.now
        for name in list(self.leases):
            self.renew(self.state.workloads[name])

    def take_uid(self) -> None:
        """Only a booking takes `next_uid`, so that dry runs and refusals change nothing."""
        self.next_uid = hashlib.blake2b(self.next_uid.encode(), digest_size=10).hexdigest()

    def remember_name(self, name: str) -> None:
        self._unsorted_names.append(name)
        if len(self._unsorted_names) > 2 * len(self.state.workloads) + 1_000:
            self._names, self._unsorted_names = [], list(self.state.workloads)

    def sorted_names(self) -> list[str]:
        """Those of all workloads, perhaps twice, and of some that have gone since."""
        if len(self._names) > 2 * len(self.state.workloads):
            self._names, self._unsorted_names = [], list(self.state.workloads)
        if self._unsorted_names:
            self._names += self._unsorted_names
            self._names.sort()
            self._unsorted_names = []
        return self._names

    def forget_moves(self, name: str) -> None:
        for remembered in (self.to_reconcile, self.due, self.siblings, self.blocked):
            remembered.pop(name, None)

    def forget(self, name: str) -> None:
        """Of a workload that is gone."""
        self.forget_moves(name)
        self.queue.claims.drop(name)
        self.leases.pop(name, None)
        self.pending_summaries.pop(name, None)

    def find(self, ref: WorkloadRef) -> WorkloadState:
        workload = self.state.workloads.get(ref.name)
        if workload is None:
            raise InvalidRequest(
                f"no workload is named {ref.name!r}; `wattshed workloads` lists them", "not_found"
            )
        if ref.uid not in (None, workload.uid):
            raise InvalidRequest(
                f"{ref.name!r} with the uid {ref.uid} was released, and the name now belongs to "
                "another workload; look it up again",
                "not_found",
            )
        return workload

    def find_running(self, ref: WorkloadRef) -> WorkloadState:
        workload = self.find(ref)
        if workload.status.phase == "orphaned":
            raise InvalidRequest(
                f"{ref.name!r} is orphaned, since its lease ran out; release it and place it again",
                "conflict",
            )
        if workload.status.phase == "timed_out":
            raise InvalidRequest(
                f"{ref.name!r} has reached its time limit; release it and place it again",
                "conflict",
            )
        return workload
