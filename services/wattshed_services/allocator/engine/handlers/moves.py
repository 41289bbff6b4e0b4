"""One move: where a replica's replacement would go, and the record of it going there."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from wattshed_services.allocator.engine.handlers import booking
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.teams import Holding
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.nodes import NEVER, Node
from wattshed_services.allocator.engine.model.quotas import Allowance, Use
from wattshed_services.allocator.engine.model.records import (
    Allocation,
    Changed,
    MoveCause,
    PendingReplacement,
    Replica,
    Rules,
    Template,
    WorkloadStatus,
)
from wattshed_services.allocator.engine.model.slices import finish
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.scheduler.scheduler import Demand, Terms
from wattshed_services.allocator.engine.scheduler.search import Found
from wattshed_services.allocator.engine.scheduler.siblings import Siblings


class Move(NamedTuple):
    """A replica that is wanted by a `template`, in place of `old` if that is still there.

    Of a gang that may swap one member, `staying` are the shards that need not move.
    """

    pending: PendingReplacement
    template: Template
    old: Replica | None = None
    staying: Sequence[Allocation] = ()

    @classmethod
    def of(
        cls,
        leader: LeaderState,
        workload: WorkloadState,
        old: Replica,
        cause: MoveCause,
        must_leave: Callable[[Node], bool] | None = None,
    ) -> "Move":
        template, staying = workload.template_to_replace(old), []
        if must_leave and workload.rules.move == "shard" and not workload.is_outdated(old):
            staying = [a for a in old.allocations if not must_leave(leader.state.nodes[a.node])]
        return cls(
            PendingReplacement(old.index, old.id, cause, old.revision), template, old, staying
        )

    @property
    def leaving(self) -> Sequence[Allocation]:
        staying = set(self.staying)
        return [one for one in self.old.allocations if one not in staying] if self.old else ()


def begin(leader: LeaderState, name: str = "") -> Transaction:
    """A move passes the line, but leaves the room that is being made for another workload."""
    claims = leader.queue.claims
    kept, _ = claims.kept(claims.binding(name, NEVER, is_behind=False), Rules())
    return Transaction(leader.index, kept)


def allowance(
    leader: LeaderState, workload: WorkloadState, rules: Rules, move: Move, change: Holding
) -> Allowance | None:
    """What its team's quota leaves for a move, after a `change` to what the team holds.

    What must leave its node is not counted twice, so no quota holds up a drain or a repair.
    """
    claims = leader.queue.claims
    _, kept = claims.kept(claims.binding(workload.name, NEVER, is_behind=False), rules)
    kept.add(change)
    left = leader.state.teams.allowance(rules, kept)
    if left is None or move.pending.cause not in ("drain", "lost"):
        return left
    members = workload.by_index.members.get(move.pending.index, {}).values()
    shards = move.leaving or [one for replica in members for one in replica.allocations]
    return left.with_room_for(use_of(leader, [*shards, *move.staying]))


def use_of(leader: LeaderState, allocations: Iterable[Allocation]) -> Use:
    nodes, plans = leader.state.nodes, leader.index.power.plans
    has_quotas = leader.state.facility.settings.teams
    return Use.sum(plans[nodes[one.node]].use(one) for one in allocations if has_quotas)


def search(
    leader: LeaderState,
    transaction: Transaction,
    move: Move,
    siblings: Siblings,
    terms: Terms,
) -> tuple[Move, Found]:
    """Where one member has no room beside its fellows, the whole gang moves."""
    # An update has no quarrel with the node that a replica is on.
    avoided = () if move.pending.cause == "update" else move.leaving
    demand = Demand(move.template, 1, siblings, move.pending.index, avoided, move.staying)
    found = finish(leader.state.scheduler.find_on(transaction, demand, leader.now, terms))
    if found.refusal and move.staying:
        whole, elsewhere = search(leader, transaction, move._replace(staying=()), siblings, terms)
        if not elsewhere.refusal:
            return whole, elsewhere._replace(steps=found.steps + elsewhere.steps)
    return move, found


def evict(leader: LeaderState, transaction: Transaction, allocations: Iterable[Allocation]) -> None:
    for allocation in allocations:
        transaction.evict(leader.state.nodes[allocation.node], allocation)


def allocations_of(move: Move, found: Found) -> tuple[Allocation, ...]:
    new = (one.allocation for one in found.layouts[0].assignments)
    kept = (replace(allocation, kept=True) for allocation in move.staying)
    return tuple(sorted((*new, *kept), key=lambda allocation: allocation.rank))


def as_change(workload: WorkloadState, move: Move, found: Found, status: WorkloadStatus) -> Changed:
    pending = move.pending
    (new,) = booking.new_replicas(workload.uid, status.issued, move.template.revision, found)
    new = replace(
        new,
        index=pending.index,
        allocations=allocations_of(move, found),
        replaces=pending.replaces,
        cause=pending.cause,
    )
    put: tuple[Replica, ...] = (new,)
    if move.old and move.staying:
        put = (replace(move.old, allocations=tuple(move.leaving), remnant=True), new)
    settled = (pending.index,) if pending.index in workload.pending else ()
    return Changed(workload.name, put, (), replace(status, issued=status.issued + 1), (), settled)


def vacated(
    workload: WorkloadState, ending: Collection[Replica], cause: MoveCause | None
) -> tuple[tuple[Replica, ...], tuple[PendingReplacement, ...]]:
    """What follows when some replicas can serve no more, for each index that is left with none.

    Its remnants are asked to stop. It waits for a replacement if there is a `cause`, or if a swap
    of one member has failed.
    """
    ended, by_index = {replica.id for replica in ending}, workload.by_index
    remnants: list[Replica] = []
    pending = []
    for index in dict.fromkeys(replica.index for replica in ending):
        head = by_index.head(index)
        live = [r for r in by_index.members[index].values() if r.state != "stopping"]
        others = [replica for replica in live if replica.id not in ended]
        if head and all(replica.remnant for replica in others):
            remnants += others
            if cause or others:
                pending.append(
                    PendingReplacement(index, head.id, cause or "stopped", head.revision)
                )
    return booking.stopping(remnants), tuple(pending)
