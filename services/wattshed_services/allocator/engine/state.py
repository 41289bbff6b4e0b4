"""Everything that the allocator knows. Only `apply` changes placements, live or on replay."""

from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from wattshed.messages import Inventory
from wattshed_services.allocator.engine import records as r
from wattshed_services.allocator.engine.demand import Shape, shape_of
from wattshed_services.allocator.engine.fleet import LONG_AGO, NEVER, Booking, Node, layout
from wattshed_services.allocator.engine.hall.current import Hall
from wattshed_services.allocator.engine.hall.holds import Holds
from wattshed_services.allocator.engine.packing import Packing
from wattshed_services.allocator.engine.power.meters import Meters
from wattshed_services.allocator.engine.power.policy import Policy
from wattshed_services.allocator.engine.spent_ids import Spent
from wattshed_services.store.facility import FacilityState


class State:
    def __init__(self) -> None:
        self.epoch = r.Epoch(0, resigned=True)
        self.placements: dict[str, r.Placed] = {}
        self.nodes: dict[str, Node] = {}
        self.meters = Meters()
        self.spent = Spent()
        self.packing = Packing()
        self.facility_seen = 0
        self.facility = FacilityState()
        self.policy = Policy.of(self.facility.settings)
        self.built: Hall | None = None
        """The hall, unless a change has outdated it and nothing has needed it since."""

    def hall(self, wall: float) -> Hall:
        """The hall, with the holds that are in force at the wall-clock time `wall`."""
        if self.built is None:
            self.built = Hall(self.nodes.values(), self.facility, self.meters, self.packing, wall)
        elif not self.built.holds.since <= wall < self.built.holds.until:
            self._rehold(self.built, wall)
        return self.built

    def set_facility(self, facility: FacilityState, wall: float) -> None:
        before, self.facility = self.facility, facility
        self.policy = Policy.of(facility.settings)
        if (before.settings, before.labels) != (facility.settings, facility.labels):
            self.built = None
        elif self.built:
            self._rehold(self.built, wall)

    def apply(self, record: r.Record, now: float = LONG_AGO) -> None:
        """A replay gives no time: what it applies happened long ago."""
        match record:
            case r.Placed():
                self._place(record, now)
            case r.Freed():
                self._free(self.placements.pop(record.name), now)
            case r.Changed():
                self._change(self.placements[record.name], record, now)
            case r.NodeSeen():
                self._see(record.inventory)
            case r.NodeRemoved():
                del self.nodes[record.name]
                self.built = None
            case r.MeterNoted():
                self.meters.restore(record)
                self.remeasure(record.domain)
            case r.MeterRemoved():
                self.meters.remove(record.domain, record.name)
                self.remeasure(record.domain)
            case r.FacilitySeen():
                self.facility_seen = record.revision
            case r.MinutePassed():
                self.spent.age()
            case r.SpentIds():
                self.spent.restore(record)
            case r.Learned():
                self.packing.load(record.memory)
            case r.Epoch():
                self.epoch = record
            case _:
                assert_never(record)

    def snapshot(self) -> list[r.Record]:
        """Records that rebuild this state from nothing."""
        return [
            self.epoch,
            r.FacilitySeen(self.facility_seen),
            *(r.NodeSeen(node.inventory) for node in self.nodes.values()),
            *self.placements.values(),
            *(meter.noted() for meter in self.meters),
            *self.spent.snapshot(),
            r.Learned(self.packing.dump()),
        ]

    @property
    def weight(self) -> int:
        """About how many records a replay could apply in the time that a snapshot loads."""
        return len(self.placements) + len(self.nodes) + self.meters.count + len(self.spent) // 64

    def remeasure(self, domain: str, staleness_changed: bool = True) -> None:
        if self.built:
            self.built.power.remeasure(domain)
            if staleness_changed:
                self.built.regate()

    def _rehold(self, hall: Hall, wall: float) -> None:
        hall.holds = Holds(hall.domains, self.facility.holds.values(), wall)
        hall.regate()

    def _see(self, inventory: Inventory) -> None:
        node = self.nodes.get(inventory.node)
        if node is None or layout(node.inventory) != layout(inventory):
            self.built = None
        if node is None:
            self.nodes[inventory.node] = Node(inventory)
            return
        node.stock(inventory)
        if self.built:
            self.built.power.plans[node.index].restock()
            self.built.rebook(node)

    def _place(self, placed: r.Placed, now: float) -> None:
        self.placements[placed.spec.name] = placed
        shape = shape_of(placed.spec)
        for replica in placed.replicas:
            self._book(placed.spec.name, replica, shape, now)

    def _free(self, placed: r.Placed, now: float) -> None:
        for replica in placed.replicas:
            self._unbook(placed.spec.name, replica.id, replica.shards, now)
        for request_id in placed.standing.request_ids:
            self.spent.add(placed.spec.name, request_id)

    def _change(self, placed: r.Placed, change: r.Changed, now: float) -> None:
        before = {replica.id: replica for replica in placed.replicas}
        for replica_id in change.gone:
            self._unbook(change.name, replica_id, before[replica_id].shards, now)
        for replica in change.put:
            old = before.get(replica.id)
            if old is None:
                self._book(change.name, replica, shape_of(placed.spec), now)
                continue
            self._unbook(change.name, old.id, set(old.shards) - set(replica.shards), now)
            if replica.state == "ready":
                for grant in replica.shards:
                    node = self.nodes[grant.node]
                    booking = node.bookings[change.name, replica.id]
                    booking.ready_at = min(booking.ready_at, now)
                    self._rebook(node)
        self.placements[change.name] = changed(placed, change)

    def _book(self, name: str, replica: r.StoredReplica, shape: Shape, now: float) -> None:
        ready_at = now if replica.state == "ready" else NEVER
        for grant in replica.shards:
            node = self.nodes[grant.node]
            node.book(Booking(name, replica.id, grant, shape, now, ready_at))
            self._rebook(node)
        self.packing.learn(shape, replica.shards)

    def _unbook(self, name: str, replica_id: str, grants: Iterable[r.Grant], now: float) -> None:
        for grant in grants:
            node = self.nodes[grant.node]
            booking = node.unbook(name, replica_id)
            self.packing.learn_departure(grant)
            if now > LONG_AGO:
                node.note_departure(booking, now, self.policy.lag_seconds)
            self._rebook(node)

    def _rebook(self, node: Node) -> None:
        if self.built:
            self.built.rebook(node)


def changed(placed: r.Placed, change: r.Changed) -> r.Placed:
    """A workload as it would stand after a change."""
    replicas = {replica.id: replica for replica in (*placed.replicas, *change.put)}
    for replica_id in change.gone:
        del replicas[replica_id]
    return replace(placed, standing=change.standing, replicas=tuple(replicas.values()))
