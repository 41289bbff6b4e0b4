"""Keeps a grant from being booked until hosts have confirmed the limits that leave it its watts.

Meanwhile it has a claim, which keeps its room from others and which steering counts as booked.
"""

from collections import Counter
from collections.abc import Container

from wattshed.errors import Unavailable
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.scheduler.scheduler import Plan
from wattshed_services.allocator.engine.scheduler.search import Found

MOST_AWAITING = 64
"""At a time. Every search has to step around the room that is kept for each."""
WHY = RejectionRecord("making_room", 0)

_GIVEN_UP_SECONDS = 4


class MakingRoom(Unavailable):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"power limits are being lowered to make room for {name!r}; try again", "making_room"
        )
        self.name = name


def may_book(leader: LeaderState, workload: WorkloadState, size: Size, found: Found) -> bool:
    """If not, room is made for what was found. Ask again to keep that claim.

    A move gives a `size` of no replicas, so that its plan is never taken for a whole replica's.
    """
    claims, name, control = leader.queue.claims, workload.name, leader.control
    had = claims.awaiting_watts.pop(name, None)
    plan = Plan(found.layouts, leader.state.index.layout)
    if not (short := control.caps_short_for(plan.assignments) if control.hosts else []):
        return True
    if len(claims.awaiting_watts) < MOST_AWAITING:
        entry = leader.queue.line.entries.get(name)
        if entry is None or entry.size != size:
            entry = Entry(workload, size, workload.rules, 0, 0)
        why = RejectionRecord("reserved.making_room", 0, text=name)
        claims.drop(name)
        claims.awaiting_watts[name] = Claim(entry, plan, [], why, checked=(0, leader.now))
        if had is None or had.plan.assignments != plan.assignments:
            leader.state.index.version += 1  # so that a search which has paused looks again
            hurry(leader, short)
    return False


def give_up(leader: LeaderState, name: str) -> None:
    if leader.queue.claims.awaiting_watts.pop(name, None):
        leader.state.index.version += 1


def caps_short_for(leader: LeaderState, claim: Claim) -> list[int]:
    is_intact = claim.is_intact(leader.state)
    return leader.control.caps_short_for(claim.plan.assignments) if is_intact else []


def hurry(leader: LeaderState, caps: list[int]) -> None:
    """Have the limits under these caps cut now."""
    control, by_index = leader.control, leader.state.index.power.by_index
    for cap in caps:
        control.urgent.update((n, None) for n in by_index[cap].domain.nodes if n in control.hosts)


def awaited(leader: LeaderState) -> tuple[Counter[int], dict[Node, dict[str, float]]]:
    """What is about to be booked: its power units by cap, and its floors by node and board."""
    units: Counter[int] = Counter()
    floors: dict[Node, dict[str, float]] = {}
    for claim in leader.queue.claims.awaiting_watts.values():
        if not claim.is_intact(leader.state):
            continue
        units.update(claim.kept(leader.state)[0].power_units)
        for allocation, pool, _ in claim.plan.assignments:
            node, power = pool.node, leader.state.policy.power
            for card, _ in allocation.cards:
                if limits := node.limit_ranges.get(board := pool.boards[node.slots[card][1]]):
                    floor = power.floor_watts(limits, allocation.min_gpu_milliwatts)
                    floors.setdefault(node, {})[board] = floor
    return units, floors


def wake_those_with_room(leader: LeaderState) -> None:
    for name, claim in leader.queue.claims.awaiting_watts.items():
        if not caps_short_for(leader, claim):
            leader.watts_freed_for.append(name)
            leader.queue.is_due |= claim.entry in leader.queue.line
            if blocked := leader.blocked.get(name):
                leader.blocked[name] = blocked._replace(retry_at=leader.now)


def tick(leader: LeaderState, under_way: Container[str]) -> None:
    """A claim lasts while its request is `under_way`, or each slow retry would begin anew."""
    queue = leader.queue
    for name, claim in list(queue.claims.awaiting_watts.items()):
        if claim.entry in queue.line:
            queue.is_due = True
        elif name in under_way:
            claim.checked = 0, leader.now
        elif leader.now - claim.checked[1] > _GIVEN_UP_SECONDS:
            give_up(leader, name)
        hurry(leader, caps_short_for(leader, claim))
