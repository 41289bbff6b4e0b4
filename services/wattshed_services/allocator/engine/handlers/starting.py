"""Takes a workload out of the line, and books its replicas."""

from msgspec.structs import replace

from wattshed_services.allocator.engine.handlers import booking, making_room, sizing, views
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import Wait
from wattshed_services.allocator.engine.model.records import Changed
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.scheduler.search import Found

_RECHECK_SECONDS = 1


def start(leader: LeaderState, entry: Entry, *, is_behind: bool) -> Sliced[bool]:
    """If there is room for it. `is_behind` the reservation, it must not delay that."""
    queue, asker = leader.queue, Asker.of(entry)

    def claims() -> list[Claim]:
        return queue.claims.binding(asker.name, asker.ends(leader.wall), is_behind=is_behind)

    if entry not in queue.line:
        return False
    binding = claims()
    key = "start", queue.likeness(asker, leader.wall, binding)
    if not queue.is_worth_trying(key, leader.now):
        return False
    if binding:
        terms = Terms(queue.claims.kept(binding, asker.rules)[0])
        if not queue.probes.may_fit(entry.size, leader.now, terms, tuple(binding)):
            return False
    version, find = queue.version, leader.state.scheduler.find
    known = queue.claims.found_before(asker.name, entry.size)
    found = yield from find(
        queue.demand(asker), leader.now, lambda: queue.terms(asker, leader.wall, claims()), known
    )
    if found.refusal:
        queue.attempts.note_failure(key, version, leader.now, found.steps)
        return False
    return entry in queue.line and _book(leader, entry, found, is_behind)


def resume(leader: LeaderState, entry: Entry) -> Sliced[None]:
    """For one that has found room, and waits for power limits to be lowered."""
    awaiting, name = leader.queue.claims.awaiting_watts, entry.workload.name
    if (claim := awaiting.get(name)) is None:
        return
    if leader.now - claim.checked[1] < _RECHECK_SECONDS and making_room.caps_short_for(
        leader, claim
    ):
        return
    yield from start(leader, entry, is_behind=False)
    if awaiting.get(name) is claim:
        making_room.give_up(leader, name)


def _book(leader: LeaderState, entry: Entry, found: Found, is_behind: bool) -> bool:
    queue, workload, count = leader.queue, entry.workload, len(found.layouts)
    before, name, is_first = workload.status, workload.name, not workload.replicas
    added = booking.new_replicas(workload.uid, before.issued, entry.size.template.revision, found)
    status = replace(before, issued=before.issued + count, queued=before.queued - count)
    change = Changed(name, added, status=sizing.running(status, leader.wall))
    if too_large := booking.too_large_with(leader, workload, change, is_move=False):
        entry.too_large = entry.why = too_large
        return False
    reservation, was_due = queue.claims.reservation, queue.is_due
    stays_right = is_behind and reservation and reservation.checked[0] == queue.version
    if not making_room.may_book(leader, workload, entry.size, found):
        if reservation and stays_right:
            reservation.checked = queue.version, reservation.checked[1]
        return False
    leader.trace_id = workload.trace_id
    if is_first:
        leader.commit(change)
        view = views.decision(leader, workload)
        leader.record(leader.notify("workload.placed", f"{name} is placed", view), workload)
    else:
        booking.alter(leader, workload, change, f"{added[0].id} starts from the line")
    waited = leader.now - entry.joined if before.issued else leader.wall - entry.since
    leader.output.waits.append(Wait(name, entry.rules.team, workload.trace_id, max(waited, 0)))
    leader.trace_id, queue.is_due = None, was_due
    if reservation and stays_right:
        reservation.checked = queue.version, reservation.checked[1]
    return True
