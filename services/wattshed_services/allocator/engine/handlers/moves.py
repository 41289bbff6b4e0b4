"""Moves replicas off draining and lost nodes, make before break.

A drain only marks nodes. What to do next is read from the state each time, so a new leader, or a
second look, carries on where the last left off.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from wattshed_services.allocator.engine.handlers import booking, lineages, liveness
from wattshed_services.allocator.engine.handlers.desk import Blocked, Desk
from wattshed_services.allocator.engine.records import (
    Changed,
    Miss,
    Placed,
    StoredReplica,
    Vacancy,
)
from wattshed_services.allocator.engine.search.passes import Found

_STEPS_IN_A_SWEEP = 500
_SHARDS_TOLD_IN_A_STEP = 4
"""Each move words and announces its whole workload, which in a large one outweighs the search."""
_RETRY_SECONDS = 0.5


def sweep(desk: Desk) -> None:
    """Advance the workloads that may have something to move, as many as a budget allows."""
    if desk.state.epoch.paused:
        return
    if not desk.agenda:
        draining = desk.hall.holds.draining if desk.state.facility.holds else ()
        lost = (node for node in desk.state.nodes.values() if node.state == "lost")
        affected = (name for node in (*draining, *lost) for name, _ in node.bookings)
        desk.agenda.extend(dict.fromkeys((*desk.moving, *desk.blocked, *affected)))
    steps = 0
    while desk.agenda and steps < _STEPS_IN_A_SWEEP:
        if (name := desk.agenda.popleft()) in desk.state.placements:
            steps += 1 + advance(desk, name)


def advance(desk: Desk, name: str) -> int:
    """Take every step that a workload's moves allow now. Gives the search steps spent."""
    _stop_superseded(desk, desk.state.placements[name])
    steps, blocked = 0, desk.blocked.get(name)
    if liveness.roll_called(desk) and (blocked is None or blocked.retry_at <= desk.now):
        desk.blocked.pop(name, None)
        steps = _move_what_is_due(desk, name)
    if not in_motion(desk.state.placements[name]):
        desk.moving.pop(name, None)
    return steps


def in_motion(placed: Placed) -> bool:
    """Whether a lineage waits for a replica, or has an old one that is yet to be told to stop."""
    live = sum(replica.state != "stopping" for replica in placed.replicas)
    return bool(placed.standing.vacancies) or live > len(lineages.heads(placed))


def move(desk: Desk, placed: Placed, vacancy: Vacancy, old: StoredReplica | None) -> Found:
    """Place a replacement. With no room, `break_first` asks the old replica to stop instead."""
    found = _fill(desk, placed, vacancy, old)
    if not (found.refusal and old and placed.spec.break_first) or vacancy.cause == "lost":
        return found
    standing = replace(placed.standing, vacancies=(*placed.standing.vacancies, vacancy))
    lineage = (replica for replica in placed.replicas if replica.lineage == old.lineage)
    change = Changed(placed.spec.name, standing, lineages.stopping(lineage))
    booking.alter(desk, change, f"{old.id} is asked to stop first, as there is no room")
    return found._replace(refusal=())


def _move_what_is_due(desk: Desk, name: str) -> int:
    steps = 0
    refusals: dict[int, tuple[Miss, ...]] = {}
    while steps < _STEPS_IN_A_SWEEP:
        placed = desk.state.placements[name]
        due = next((due for due in _due(desk, placed) if due[0].lineage not in refusals), None)
        if due is None:
            break
        vacancy, old = due
        found = move(desk, placed, vacancy, old)
        steps += found.steps + len(placed.replicas) * placed.spec.shards // _SHARDS_TOLD_IN_A_STEP
        if found.refusal:
            refusals[vacancy.lineage] = found.refusal
            # Only strict spread gives one replica room where its sibling has none.
            if placed.spec.spread != "strict":
                break
    if refusals:
        # A search that took long is not repeated soon.
        desk.blocked[name] = Blocked(
            refusals, desk.now + _RETRY_SECONDS + steps / _STEPS_IN_A_SWEEP
        )
    return steps


def _due(desk: Desk, placed: Placed) -> Iterator[tuple[Vacancy, StoredReplica | None]]:
    """The replacements that may be placed now, most urgent first, each with its old replica."""
    yield from ((vacancy, None) for vacancy in placed.standing.vacancies)
    heads = lineages.heads(placed).values()
    # What is lost serves nobody, so it waits for no other move.
    for head in heads:
        if any(liveness.past_grace(desk, grant.node) for grant in head.shards):
            yield Vacancy(head.lineage, head.id, "lost"), head
    draining = desk.hall.holds.draining
    leaving = [h for h in heads if any(desk.state.nodes[g.node] in draining for g in h.shards)]
    moving = _moving_lineages(desk, placed) if leaving else set()
    for head in leaving:
        if head.lineage in moving or len(moving) < placed.spec.max_moving:
            yield Vacancy(head.lineage, head.id, "drain"), head


def _moving_lineages(desk: Desk, placed: Placed) -> set[int]:
    """Those with a vacancy, an old replica still there, or a replacement not yet ready."""
    members = Counter(r.lineage for r in placed.replicas if not _on_lost_node(desk, r))
    return {vacancy.lineage for vacancy in placed.standing.vacancies} | {
        lineage
        for lineage, head in lineages.heads(placed).items()
        if members[lineage] > 1 or (head.replaces and head.state == "placed")
    }


def _fill(desk: Desk, placed: Placed, vacancy: Vacancy, old: StoredReplica | None) -> Found:
    siblings = lineages.siblings(placed, but=vacancy.lineage)
    found = booking.search(desk, placed.spec, 1, siblings, old.shards if old else ())
    if found.refusal:
        return found
    standing = placed.standing
    (new,) = booking.new_replicas(placed.uid, standing.issued, found)
    new = replace(new, lineage=vacancy.lineage, replaces=vacancy.replaces, cause=vacancy.cause)
    vacancies = tuple(other for other in standing.vacancies if other != vacancy)
    standing = replace(standing, issued=standing.issued + 1, vacancies=vacancies)
    change = Changed(placed.spec.name, standing, (new,))
    why = f"{new.id} replaces {vacancy.replaces} ({vacancy.cause})"
    return found._replace(refusal=booking.grow(desk, placed, change, why, moving=True))


def _stop_superseded(desk: Desk, placed: Placed) -> None:
    """An old replica stops once its head is ready, or on coming back from being given up."""
    heads = lineages.heads(placed)
    given_up = {r.replaces for r in placed.replicas if r.cause == "lost" and r.state != "stopping"}

    def may_stop(old: StoredReplica, head: StoredReplica) -> bool:
        nodes = [desk.state.nodes[grant.node] for grant in old.shards]
        heard = [node for node in nodes if node.state == "ready"]
        if len(heard) == len(nodes):
            return head.state == "ready" or old.id in given_up
        # A drain of its other nodes cannot wait for a lost one to come back.
        return head.state == "ready" and any(node in desk.hall.holds.draining for node in heard)

    put = lineages.stopping(
        replica
        for replica in placed.replicas
        if (head := heads.get(replica.lineage, replica)) is not replica and may_stop(replica, head)
    )
    if put:
        why = f"{', '.join(replica.id for replica in put[:5])} asked to stop"
        booking.alter(desk, Changed(placed.spec.name, placed.standing, put), why)


def _on_lost_node(desk: Desk, replica: StoredReplica) -> bool:
    return any(desk.state.nodes[grant.node].state == "lost" for grant in replica.shards)
