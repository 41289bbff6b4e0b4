"""Records who holds what on each node, from which the history service works out usage.

A change is told as it is booked. So that a reader can begin anywhere, each leader also takes a
census of all nodes, and another every day.
"""

from collections.abc import Iterable

from wattshed.names import idle_booking
from wattshed_services.allocator.engine.index.plans import NodePlan
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import UNITS_PER_WATT
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.recording.writer import Leader, Writer
from wattshed_services.store.history import Census, Held, Holding, NodeState, Tenant

_SHARDS_IN_A_TICK = 1_000


class Holdings:
    def __init__(self, leader: Leader, writer: Writer) -> None:
        self._leader, self._writer = leader, writer
        self._due: dict[Node, None] = {}
        """The nodes whose state is yet to be told."""
        self._layout = 0
        self._is_counting = False

    def begin_census(self) -> None:
        self._writer.write(Census(*self._writer.stamp(), is_done=False))
        self._due, self._layout = dict.fromkeys(self._leader.index.nodes), self._leader.index.layout
        self._is_counting = True

    def tick(self) -> None:
        self._find_due()
        shards = 0
        while self._due and shards < _SHARDS_IN_A_TICK:
            self._tell_state(node := self._due.popitem()[0])
            shards += 1 + len(node.bookings)
        if self._is_counting and not self._due:
            self._is_counting = False
            self._writer.write(Census(*self._writer.stamp(), is_done=True))

    def before(self, record: r.Placed | r.Changed | r.Freed) -> list[Node]:
        """The nodes whose tenants a record will change. Those that are due are told of first."""
        state = self._leader.state
        replicas = _concerned(record, state.workloads.get(record.name))
        names = {one.node: None for replica in replicas for one in replica.allocations}
        nodes = [state.nodes[name] for name in names]
        if nodes:
            self._find_due()
        for node in nodes if self._due else ():
            if node in self._due:
                del self._due[node]
                self._tell_state(node)
        return nodes

    def after(self, workload: WorkloadState, nodes: list[Node]) -> None:
        plans, name, rows = self._leader.index.power.plans, workload.name, []
        for node in nodes:
            own = [b.allocation for b in node.bookings.values() if b.workload == name]
            plan = plans[node]
            rows.append((node.name, _holding(plan, own), plan.draw.units / UNITS_PER_WATT))
        for piece in self._writer.pieces(rows):
            self._writer.write(Held(*self._writer.stamp(), _tenant(workload), piece), rides=True)

    def remove(self, name: str) -> None:
        self._writer.write(NodeState(*self._writer.stamp(), name), rides=True)

    def _find_due(self) -> None:
        index = self._leader.index
        if self._layout != index.layout:
            self._due.update(dict.fromkeys(index.changed_since(self._layout)))
            self._layout = index.layout

    def _tell_state(self, node: Node) -> None:
        index, workloads = self._leader.index, self._leader.state.workloads
        if (plan := index.power.plans.get(node)) is None:
            return
        by_name: dict[str, list[r.Allocation]] = {}
        for booking in node.bookings.values():
            by_name.setdefault(booking.workload, []).append(booking.allocation)
        tenants = [(_tenant(workloads[n]), _holding(plan, own)) for n, own in by_name.items()]
        if plan.used_boards:
            tenants.append((Tenant(), Holding(0, plan.count(()).units / UNITS_PER_WATT)))
        domains = tuple(domain.name for domain in index.domains.of[node].domains)
        watts = plan.base / UNITS_PER_WATT, plan.draw.units / UNITS_PER_WATT
        for number, piece in enumerate(self._writer.pieces(tenants) or [()]):
            stamp = self._writer.stamp()
            self._writer.write(NodeState(*stamp, node.name, domains, *watts, piece, number > 0))


def _concerned(
    record: r.Placed | r.Changed | r.Freed, workload: WorkloadState | None
) -> Iterable[r.Replica]:
    if isinstance(record, r.Placed):
        return record.replicas
    assert workload is not None
    had = workload.replicas
    if isinstance(record, r.Freed):
        return had.values()
    moved = [r for r in record.put if r.id not in had or had[r.id].allocations != r.allocations]
    rules = record.rules or workload.rules
    if (rules.team, rules.user) != (workload.rules.team, workload.rules.user):
        return [*had.values(), *moved]
    return [*moved, *(had[i] for i in (*record.gone, *(one.id for one in moved)) if i in had)]


def _tenant(workload: WorkloadState) -> Tenant:
    if (owner := workload.rules.owner) and workload.name.startswith(idle_booking(owner)):
        return Tenant(workload.uid)
    return Tenant(workload.uid, workload.name, workload.rules.team, workload.rules.user)


def _holding(plan: NodePlan, allocations: Iterable[r.Allocation]) -> Holding:
    gpus = units = 0
    parts: dict[int, tuple[float, float]] = {}
    for allocation in allocations:
        use = plan.use(allocation)
        gpus, units = gpus + use.gpu_units, units + use.power_units
        for board, part, whole in plan.parts_of_boards(allocation):
            had, most = parts.get(board, (0, 0))
            parts[board] = had + part / UNITS_PER_WATT, max(most, whole / UNITS_PER_WATT)
    return Holding(gpus / UNITS_PER_GPU, units / UNITS_PER_WATT, parts)
