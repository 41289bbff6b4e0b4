"""Asks victims to stop, and keeps their room for the preemptor until they have."""

from collections.abc import Iterable, Set

from msgspec.structs import replace

from wattshed_services.allocator.engine.handlers import booking, starting, views
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import Eviction
from wattshed_services.allocator.engine.model.nodes import NEVER
from wattshed_services.allocator.engine.model.records import Changed
from wattshed_services.allocator.engine.model.slices import Sliced, finish, patiently
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.tenants import Tenant
from wattshed_services.allocator.engine.queueing.victims import Preemption

MOST_PREEMPTORS = 64
"""At a time. Every search has to step around the room that is kept for each."""

_RECHECK_SECONDS = 10
_PREEMPTORS_REMEMBERED = 8


def under_way(leader: LeaderState) -> list[Entry]:
    """Those that room is being cleared for. A new leader knows them by their victims."""
    queue = leader.queue
    names = dict.fromkeys((*queue.claims.of_preemptors, *queue.tenants.stopping_for))
    waiting = (name for name in names if name not in queue.claims.awaiting_watts)
    return list(filter(None, map(queue.line.entries.get, waiting)))


def follow_up(leader: LeaderState, entry: Entry) -> Sliced[None]:
    """Start it if it can. Otherwise see that its claim still leads to a start, or drop that."""
    queue, state, name = leader.queue, leader.state, entry.workload.name
    if queue.probes.may_fit(entry.size, leader.now) and (
        yield from starting.start(leader, entry, is_behind=False)
    ):
        return
    if name in queue.claims.awaiting_watts:
        return
    before = queue.claims.of_preemptors.get(name)
    is_sound = before and before.is_intact(state) and any(t.shards(state) for t in before.leaving)
    if before and is_sound and leader.now < before.checked[1] + _RECHECK_SECONDS:
        queue.wake_at = min(queue.wake_at, before.checked[1] + _RECHECK_SECONDS)
    elif entry in queue.line:
        preemption, claims = _preemption(leader, entry, is_behind=False)
        request = queue.request(Asker.of(entry), leader.wall, claims)
        claim = finish(preemption.with_no_more_victims(request, before))
        _keep(leader, name, claim if claim and claim.leaving else None)
        yield


def preempt(leader: LeaderState, entry: Entry, *, is_behind: bool) -> Sliced[int]:
    """If it would then fit. Gives the work spent."""
    queue, asker, version = leader.queue, Asker.of(entry), leader.queue.version
    claims = queue.claims.binding(asker.name, asker.ends(leader.wall), is_behind=is_behind)
    rest = entry.rules.priority, entry.workload.status.preempted_by
    key = "preempt", queue.likeness(asker, leader.wall, claims), rest
    is_full = len(queue.claims.of_preemptors) >= MOST_PREEMPTORS
    if is_full or not queue.is_worth_trying(key, leader.now):
        return 0
    claim, work = yield from patiently(
        lambda: _plan(leader, entry, is_behind), lambda: leader.index.layout
    )
    if claim and queue.version != version:
        claim, _ = finish(_plan(leader, entry, is_behind, among=set(claim.leaving)))
        queue.is_due |= claim is None
    if claim and claim.leaving and entry in queue.line:
        victims = (tenant for tenant in claim.leaving if tenant.ends == NEVER)
        leader.trace_id = entry.workload.trace_id
        evict(leader, victims, (asker.name, entry.workload.uid))
        leader.trace_id = None
        _keep(leader, asker.name, claim)
    else:
        queue.attempts.note_failure(key, version, leader.now, work)
    return work


def would_preempt(leader: LeaderState, entry: Entry) -> Sliced[tuple[str, ...]]:
    """For a dry run: the first of the workloads that would be asked to stop."""
    if not leader.queue.tenants.preemptible:
        return ()
    is_behind = leader.queue.is_behind(Asker.of(entry), leader.wall)
    claim, _ = yield from patiently(
        lambda: _plan(leader, entry, is_behind), lambda: leader.index.layout
    )
    victims = (one.workload.name for one in (claim.leaving if claim else ()) if one.ends == NEVER)
    return tuple(dict.fromkeys(victims))[: views.VICTIMS_NAMED]


def _plan(
    leader: LeaderState, entry: Entry, is_behind: bool, among: Set[Tenant] | None = None
) -> Sliced[tuple[Claim | None, int]]:
    """Within its team's guarantee it may take from any borrower, and else only by priority."""
    queue, claim = leader.queue, None
    preemption, claims = _preemption(leader, entry, is_behind)
    request = queue.request(Asker.of(entry), leader.wall, claims)
    if queue.order(leader.wall).is_guaranteed(entry.rules, entry.size):
        claim = yield from preemption.plan(request._replace(guaranteed=True), among)
    return claim or (yield from preemption.plan(request, among)), preemption.work


def _preemption(
    leader: LeaderState, entry: Entry, is_behind: bool
) -> tuple[Preemption, list[Claim]]:
    queue, name = leader.queue, entry.workload.name
    claims = queue.claims.binding(name, entry.workload.ends(leader.wall), is_behind=is_behind)
    claimed = set(queue.claims.counted_on(claims))
    for other, victims in queue.tenants.stopping_for.items():
        if other != name and other in queue.line.entries:
            claimed.update(victims)
    return Preemption(leader.state, queue.tenants, entry, leader.now, claimed), claims


def _keep(leader: LeaderState, name: str, claim: Claim | None) -> None:
    queue = leader.queue
    had = queue.claims.of_preemptors.pop(name, None)
    if claim:
        queue.claims.drop(name)
        claim.checked, queue.claims.of_preemptors[name] = (queue.version, leader.now), claim
        queue.wake_at = min(queue.wake_at, leader.now + _RECHECK_SECONDS)
    if (had and had.plan.assignments) != (claim and claim.plan.assignments):
        leader.index.version += 1  # so that a search which has paused looks again


def evict(leader: LeaderState, victims: Iterable[Tenant], by: tuple[str, str]) -> None:
    """`by` is the name and uid of what takes their place."""
    by_workload: dict[WorkloadState, list[Tenant]] = {}
    for tenant in victims:
        by_workload.setdefault(tenant.workload, []).append(tenant)
    for workload, tenants in by_workload.items():
        _evict(leader, workload, tenants, by)


def _evict(
    leader: LeaderState, workload: WorkloadState, tenants: list[Tenant], by: tuple[str, str]
) -> None:
    """Each tenant is one of its replicas, which waits again."""
    status, name = workload.status, by[0]
    replicas = [workload.replicas[one] for tenant in tenants for one in tenant.replicas]
    put = tuple(replace(one, state="stopping", preempted_by=name) for one in replicas)
    status = replace(
        status,
        queued=status.queued + len(tenants),
        since=leader.wall if status.since is None else status.since,
        preempted_by=(*(one for one in status.preempted_by if one != by), by)[
            -_PREEMPTORS_REMEMBERED:
        ],
    )
    change = Changed(workload.name, put, status=status)
    booking.alter(leader, workload, change, f"is preempted by {name}", "workload.preempted")
    eviction = Eviction(
        workload.name, workload.rules.team, workload.trace_id, name, leader.trace_id
    )
    leader.output.evictions.append(eviction)
