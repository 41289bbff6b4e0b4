"""A workload as its controller sees it: with all that a launch needs, and its explanation."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from wattshed import messages as m
from wattshed.units import MILLI, format_milli, format_watts
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import environment
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.plans import Draw
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.nodes import LONG_AGO
from wattshed_services.allocator.engine.model.policy import UNITS_PER_MILLIWATT, to_watts
from wattshed_services.allocator.engine.model.records import Allocation, RejectionRecord, Replica
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.state import State

REPLICAS_EXPLAINED = 32
"""Past these, a replica's own rejections are had by asking `explain` for it."""

VICTIMS_NAMED = 100
_BRIEF_ITEMS = 5
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_ALONE = Draw(0, {})


def decision(
    leader: LeaderState, workload: WorkloadState, about: Replica | None = None
) -> m.Decision:
    """Its `rejections` are those of the replica `about`, or of the first."""
    state, stored = leader.state, workload.replicas.values()
    explained = REPLICAS_EXPLAINED if len(stored) > 1 else 0
    replicas = [replica(state, workload, r, i < explained) for i, r in enumerate(stored)]
    view = _outline(leader, workload, replicas, about or next(iter(stored), None))
    for one in replicas:
        view.ready += one.state == "ready"
        view.degraded += one.degraded
    return view


def partial(
    leader: LeaderState, workload: WorkloadState, changed: Iterable[Replica], gone: Sequence[str]
) -> m.Decision:
    """Only some replicas, and the counts of all. Its cost does not depend on the others."""
    state, by_index = leader.state, workload.by_index
    if by_index.degraded_as_of != state.health_version:
        by_index.degraded_as_of = state.health_version
        by_index.degraded = {r.id for r in workload.replicas.values() if is_degraded(state, r)}
    replicas = [replica(state, workload, one, explained=False) for one in changed]
    view = _outline(leader, workload, replicas, None)
    view.ready, view.degraded = by_index.ready, len(by_index.degraded)
    view.partial, view.gone = True, tuple(gone)
    return view


def brief(leader: LeaderState, workload: WorkloadState) -> m.Decision:
    """A row's worth: the counts of all its replicas, and the first shards of the first few."""
    first = islice(workload.replicas.values(), _BRIEF_ITEMS)
    cut = [replace(one, allocations=one.allocations[:_BRIEF_ITEMS]) for one in first]
    view = partial(leader, workload, cut, ())
    if blocked := leader.blocked.get(workload.name):
        view.blocked = rejections(blocked.of())
    return view


def note_health(state: State, workload: WorkloadState, changed: Iterable[Replica]) -> None:
    """Keep the count that `partial` gives true for replicas that were just stored."""
    degraded = workload.by_index.degraded
    for one in changed:
        (degraded.add if is_degraded(state, one) else degraded.discard)(one.id)


def refusal(
    name: str, owner: str | None, records: tuple[RejectionRecord, ...], trace_id: str | None
) -> m.Decision:
    return m.Decision(name, None, False, trace_id, rejections=rejections(records), owner=owner)


def replica(state: State, workload: WorkloadState, stored: Replica, explained: bool) -> m.Replica:
    groups = specs.groups_by_rank(workload.template(stored.revision))
    return m.Replica(
        stored.id,
        stored.state,
        stored.replaces,
        tuple([_shard(state, one, groups[one.rank].name) for one in stored.allocations]),
        is_degraded(state, stored),
        rejections(stored.rejections) if explained else (),
        workload.is_outdated(stored),
        stored.preempted_by,
    )


def _outline(
    leader: LeaderState, workload: WorkloadState, replicas: list[m.Replica], about: Replica | None
) -> m.Decision:
    status, rules = workload.status, workload.rules
    spec = specs.as_written(workload.current, rules)
    view = m.Decision(
        workload.name,
        workload.uid,
        True,
        workload.trace_id,
        tuple(replicas),
        rejections(about.rejections) if about else (),
        rules.owner,
        status.phase == "orphaned",
        spec={"name": workload.name, "replicas": status.wanted, **spec},
        wanted=status.wanted,
        warnings=_of_declaration(leader, about.allocations) if about else (),
    )
    if rules.limit_seconds is not None:
        view.deadline, view.timed_out = _time(workload.deadline), status.phase == "timed_out"
    if status.queued:
        view.accepted = bool(workload.replicas)
        view.preempted_by = status.preempted_by[-1][0] if status.preempted_by else None
        if entry := leader.queue.line.entries.get(workload.name):
            view.waiting = waiting(leader, entry)
            view.waiting.replicas = status.queued
            if view.accepted:
                view.blocked = rejections(entry.why)
            else:
                view.rejections = rejections(entry.why)
    return view


def waiting(leader: LeaderState, entry: Entry) -> m.Waiting:
    queue = leader.queue
    leader.state.index.sync(leader.wall)
    claim, start = queue.claims.of(entry), entry.expected_start
    if claim and claim is queue.claims.reservation:
        start = claim.start if claim.start > LONG_AGO else None
    elif claim:
        start = leader.wall
    return m.Waiting(
        queue.line.position(entry, queue.order(leader.wall)),
        datetime.fromtimestamp(entry.since, UTC),
        None if start is None else _time(max(start, leader.wall)),
        entry.size.replicas,
        reserved=claim is not None,
        victims=tuple(queue.tenants.victims_of(entry.workload.name)[:VICTIMS_NAMED]),
    )


def _time(wall: float) -> datetime | None:
    return datetime.fromtimestamp(wall, UTC) if wall < _LAST_TIME else None


def _of_declaration(leader: LeaderState, allocations: Sequence[Allocation]) -> tuple[str, ...]:
    for allocation in allocations:
        if (declared := allocation.declared_milliwatts) is None:
            continue
        plan = leader.index.power.plans[leader.state.nodes[allocation.node]]
        if plan.controlled:
            continue
        if (counted := plan.after(_ALONE, allocation).units) > declared * UNITS_PER_MILLIWATT:
            floor = leader.state.policy.power.declared_floor
            return (
                f"a shard declares {format_watts(declared / MILLI)} and counts as "
                f"{format_watts(to_watts(counted))}, since declared_floor is {floor:g} of what its "
                "cards and cores could draw; check the unit of watts",
            )
    return ()


def is_degraded(state: State, stored: Replica) -> bool:
    for allocation in stored.allocations:
        node = state.nodes[allocation.node]
        if node.state == "lost":
            return True
        if node.has_faults and not all(node.card(card).healthy for card, _ in allocation.cards):
            return True
    return False


def _shard(state: State, allocation: Allocation, group: str | None) -> m.Shard:
    node = state.nodes[allocation.node]
    cards, granted = [], []
    for card_id, shares in allocation.cards:
        pool, slot = node.slots[card_id]
        cards.append(card := pool.cards[slot])
        memory = card.memory_bytes and card.memory_bytes * shares // pool.kinds[slot].capacity
        granted.append(
            m.GrantedCard(card_id, format_milli(shares), card.model, card.vendor, memory)
        )
        if node.limits and (board := node.limits.boards.get(pool.boards[slot])) and board.told:
            granted[-1].limit_watts, granted[-1].limited_by = board.ceiling, board.limited_by
    return m.Shard(
        allocation.rank,
        node.name,
        allocation.agent,
        node.inventory.address,
        tuple(granted),
        allocation.millicores / MILLI,
        node.pool_of(allocation).agents[0].cores,
        allocation.memory_bytes,
        environment.by_id(node, cards),
        environment.by_index(node, cards),
        group,
        allocation.kept,
    )
