"""Everything that the allocator knows. Only `apply` changes what is booked, live or on replay."""

from collections.abc import Iterable
from typing import assert_never

from wattshed.messages import Inventory
from wattshed_services.allocator.engine.index import validation
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.teams import Teams
from wattshed_services.allocator.engine.model import format1, specs
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.meters import Meters
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER, Booking, Node
from wattshed_services.allocator.engine.model.outbox import Outbox
from wattshed_services.allocator.engine.model.policy import Policy
from wattshed_services.allocator.engine.model.run_times import RunTimes
from wattshed_services.allocator.engine.model.shapes import shape_of
from wattshed_services.allocator.engine.model.spent_ids import Spent
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.scheduler import Scheduler
from wattshed_services.store.facility import FacilityState
from wattshed_services.store.history import Lane


class State:
    def __init__(self, packing: Packing | None = None) -> None:
        self.epoch = r.Epoch(0, resigned=True)
        self.workloads: dict[str, WorkloadState] = {}
        self.nodes: dict[str, Node] = {}
        self.lost: dict[Node, None] = {}
        self.has_limit_ranges = False
        """Whether any host has ever offered to set power limits."""
        self.meters = Meters()
        self.spent = Spent()
        self.run_times = RunTimes()
        self.usage = r.UsageNoted(0, ())
        self.revisions = r.RevisionsTaken(0)
        self.outboxes = [Outbox() for _ in Lane]
        self.packing = packing or Packing()
        self.facility_seen = 0
        self.facility = FacilityState()
        self.policy = Policy.of(self.facility.settings)
        self.health_version = 0
        """Counts the changes that may have degraded a replica, or mended one."""
        self.index = ClusterIndex(self.nodes, self.meters)
        """Call its `sync` before reading it."""
        self.scheduler = Scheduler(self.index, self.packing)
        self.teams = Teams(self.index, self.workloads)

    def set_facility(self, facility: FacilityState) -> None:
        """The state keeps `facility`, which must not change after."""
        self.facility, self.policy = facility, Policy.of(facility.settings)
        self.index.note_facility(facility)

    def apply(self, record: format1.AnyRecord, now: float = LONG_AGO) -> None:
        """A replay gives no time: what it applies happened long ago."""
        match record:
            case r.Placed():
                self.workloads[record.name] = workload = WorkloadState(record)
                for replica in record.replicas:
                    self._book(workload, replica, now, {})
            case r.Recorded():
                self.outboxes[record.lane].add(record.item)
            case r.Shipped():
                self.outboxes[record.lane].remove(record.count)
            case r.Freed():
                self._free(self.workloads.pop(record.name), record.ran_seconds, now)
            case r.Changed():
                self._change(self.workloads[record.name], record, now)
            case r.NodeSeen():
                self._see(record.inventory)
            case r.NodeLost():
                self._lose(self.nodes[record.name], record.last_heard)
            case r.NodeRemoved():
                self.lost.pop(node := self.nodes.pop(record.name), None)
                self.index.note_node(node)
            case r.MeterNoted():
                self.meters.restore(record)
                self.index.remeasure(record.domain, staleness_changed=True)
            case r.MeterRemoved():
                self.meters.remove(record.domain, record.name)
                self.index.remeasure(record.domain, staleness_changed=True)
            case r.FacilitySeen():
                self.facility_seen = record.revision
            case r.MinutePassed():
                self.spent.age()
            case r.SpentIds():
                self.spent.restore(record)
            case r.Learned():
                self.packing.load(record.memory)
            case r.RunsNoted():
                self.run_times.note(record.team, record.user, *record.seconds)
            case r.UsageNoted():
                self.usage = record
            case r.RevisionsTaken():
                self.revisions = record
            case r.Epoch():
                self.epoch = record
            case format1.Placed() | format1.Changed() | format1.MeterNoted():
                for upgraded in format1.upgrade(record, self.workloads):
                    self.apply(upgraded, now)
            case _:
                assert_never(record)

    def snapshot(self) -> list[r.Record]:
        """Records that rebuild this state from nothing."""
        nodes = self.nodes.values()
        return [
            self.epoch,
            r.FacilitySeen(self.facility_seen),
            *(r.NodeSeen(node.inventory) for node in nodes),
            *(r.NodeLost(node.name, node.silent_since) for node in self.lost),
            *(record for workload in self.workloads.values() for record in workload.records()),
            *(meter.noted() for meter in self.meters),
            *self.spent.snapshot(),
            *self.run_times.snapshot(),
            *(r.Recorded(n, item) for n, box in enumerate(self.outboxes) for item in box.items),
            self.usage,
            self.revisions,
            r.Learned(self.packing.dump()),
        ]

    @property
    def weight(self) -> int:
        """About how many records a replay could apply in the time that a snapshot loads."""
        things = len(self.workloads) + len(self.nodes) + self.meters.count + len(self.run_times)
        return things + len(self.spent) // 64

    def validate(self, wall: float) -> None:
        """Raise `IndexDrift` unless all that is kept current equals a fresh build of it."""
        validation.validate(self.index, self.nodes, self.meters, wall)
        self.scheduler.validate()
        if (kept := self.teams.holdings()) != Teams(self.index, self.workloads).holdings():
            raise validation.IndexDrift(f"what the teams hold, {kept}, differs from a fresh count")

    def _see(self, inventory: Inventory) -> None:
        if node := self.nodes.get(inventory.node):
            node.stock(inventory)
            self.health_version += 1
        else:
            node = self.nodes[inventory.node] = Node(inventory)
        self.has_limit_ranges |= bool(node.limit_ranges)
        self.index.note_node(node)

    def _lose(self, node: Node, last_heard: float | None) -> None:
        node.silent_since, node.state = last_heard, "unheard" if last_heard is None else "lost"
        self.lost.pop(node, None)
        if last_heard is not None:
            self.lost[node] = None
        self.health_version += 1
        self.index.note_liveness(node)

    def _free(self, workload: WorkloadState, ran_seconds: float | None, now: float) -> None:
        if ran_seconds is not None:
            self.run_times.note(workload.rules.team, workload.rules.user, ran_seconds)
        for replica in workload.replicas.values():
            for booking in self._unbook(workload.name, replica.id, replica.allocations):
                self._depart(booking, now)
        for request_id in workload.status.request_ids:
            self.spent.add(workload.name, request_id)

    def _change(self, workload: WorkloadState, change: r.Changed, now: float) -> None:
        name, before = workload.name, workload.replicas
        left = [b for i in change.gone for b in self._unbook(name, i, before[i].allocations)]
        new = [replica for replica in change.put if replica.id not in before]
        for replica in change.put:
            if old := before.get(replica.id):
                left += self._unbook(name, old.id, set(old.allocations) - set(replica.allocations))
                if replica.state == "ready" and old.state != "ready":
                    self._mark_ready(name, replica, now)
        self.index.version += change.rules is not None  # a quota may have less room
        for replica in before.values() if change.rules else ():
            self.teams.changed.update((self.nodes[a.node], None) for a in replica.allocations)
        workload.apply(change)
        handed_on = {
            (booking.allocation.node, booking.allocation.rank): booking for booking in left
        }
        kept = {b for replica in new for b in self._book(workload, replica, now, handed_on)}
        for booking in left:
            if booking not in kept:
                self._depart(booking, now)

    def _book(
        self,
        workload: WorkloadState,
        replica: r.Replica,
        now: float,
        handed_on: dict[tuple[str, int], Booking],
    ) -> list[Booking]:
        """Gives the bookings of `handed_on` that its kept shards have taken over."""
        ready_at, taken_over = now if replica.state == "ready" else NEVER, []
        groups = specs.groups_by_rank(workload.template(replica.revision))
        for allocation in replica.allocations:
            booking = Booking(workload.name, replica.id, allocation, now, ready_at)
            if allocation.kept and (old := handed_on.get((allocation.node, allocation.rank))):
                booking.placed_at, booking.ready_at = old.placed_at, old.ready_at
                taken_over.append(old)
            else:
                self.packing.learn(shape_of(groups[allocation.rank].resources), allocation)
            node = self.nodes[allocation.node]
            node.book(booking)
            self.index.rebook(node, allocation)
            self.teams.changed[node] = None
        return taken_over

    def _unbook(
        self, name: str, replica: str, allocations: Iterable[r.Allocation]
    ) -> list[Booking]:
        bookings = []
        for allocation in allocations:
            node = self.nodes[allocation.node]
            bookings.append(node.unbook(name, replica, allocation.rank))
            self.index.rebook(node)
            self.teams.changed[node] = None
        return bookings

    def _depart(self, booking: Booking, now: float) -> None:
        self.packing.learn_departure(booking.allocation)
        if now > LONG_AGO:
            self.nodes[booking.allocation.node].note_departure(
                booking, now, self.policy.lag_seconds
            )

    def _mark_ready(self, name: str, replica: r.Replica, now: float) -> None:
        for allocation in replica.allocations:
            node = self.nodes[allocation.node]
            booking = node.bookings[name, replica.id, allocation.rank]
            booking.ready_at = min(booking.ready_at, now)
            self.index.rebook(node)
