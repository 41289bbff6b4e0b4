"""Gives the reservation to the first in line that does not fit, and that can be promised room."""

from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.nodes import LONG_AGO
from wattshed_services.allocator.engine.model.slices import Sliced, patiently
from wattshed_services.allocator.engine.queueing.claims import Claim
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.reservations import Reserver


def settle(leader: LeaderState) -> Sliced[None]:
    """Among those that the round has passed."""
    queue, claim = leader.queue, None
    for entry in queue.unreserved:
        if entry in queue.line and (claim := (yield from _reserve(leader, entry))):
            if entry in queue.line:
                break
            claim = None
    queue.claims.reservation, queue.unreserved = claim, []


def judge(leader: LeaderState, entry: Entry) -> Sliced[None]:
    refusal = yield from leader.queue.empty_hall.refusal(entry.size)
    leader.queue.line.judge(entry, leader.index.layout, never_fits=bool(refusal))


def _reserve(leader: LeaderState, entry: Entry) -> Sliced[Claim | None]:
    queue, state = leader.queue, leader.state
    before = queue.claims.reservation
    before = before if before and before.entry is entry else None
    if before and before.checked[0] == queue.version and not LONG_AGO < before.start < leader.wall:
        return before
    if entry.judged_in != state.index.layout:
        yield from judge(leader, entry)
    if entry.never_fits:
        return None
    wait = entry.since + state.policy.reserve_seconds - leader.wall
    has_calendar = queue.tenants.deadlines or queue.tenants.stopping or state.facility.holds
    claim = (yield from _search(leader, entry, before, is_timed=True)) if has_calendar else None
    if claim is None and wait <= 0:
        claim = yield from _search(leader, entry, before, is_timed=False)
    elif claim is None:
        queue.wake_at = min(queue.wake_at, leader.now + wait)
    return claim


def _search(
    leader: LeaderState, entry: Entry, before: Claim | None, *, is_timed: bool
) -> Sliced[Claim | None]:
    queue, asker, version = leader.queue, Asker.of(entry), leader.queue.version
    key = "reserve", is_timed, queue.likeness(asker, leader.wall, ())
    if not queue.is_worth_trying(key, leader.now):
        return None

    def attempt() -> Sliced[Claim | None]:
        claims = queue.claims.binding(asker.name, LONG_AGO, is_behind=False)
        reserver = Reserver(
            *(leader.state, queue.tenants, entry, (leader.now, leader.wall)),
            request_at=lambda start: queue.request(asker, start, claims),
            claimed=set(queue.claims.counted_on(claims)),
        )
        search = reserver.by_time_limits if is_timed else reserver.nearest_to_free
        if claim := (yield from search(before)):
            claim.checked = version, leader.now
        else:
            queue.attempts.note_failure(key, version, leader.now, reserver.work)
        return claim

    return (yield from patiently(attempt, lambda: leader.index.layout))
