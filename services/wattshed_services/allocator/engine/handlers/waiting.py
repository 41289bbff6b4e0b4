"""Why a request does not start now, and when those in line can expect to."""

from collections.abc import Hashable, Sequence

from wattshed_services.allocator.engine.constraints import quota
from wattshed_services.allocator.engine.handlers import dispatch, making_room, reserving
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.model.slices import Sliced, patiently
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.forecast import Forecast
from wattshed_services.allocator.engine.queueing.order import Entry
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.victims import may_have_victims
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.scheduler.search import Found

FORECAST_FOR_ONE = 32
"""The answer about one workload has an expected start if it is among the first so many."""

_CLAIMS_NAMED = 3
_DEADLINES_A_SECOND = 2_000
_LONGEST_KEPT_SECONDS = 30


def find(
    leader: LeaderState, asker: Asker, most_steps: int | None = None, is_dry_run: bool = False
) -> Sliced[Found]:
    """Room for a start now, within its quota and out of the way of what the line was promised."""
    queue, state = leader.queue, leader.state
    state.index.sync(leader.wall)
    allowance = state.teams.allowance(asker.rules)
    demand = queue.demand(asker)._replace(most_steps=most_steps)
    if allowance and not queue.uses.may_take(allowance, asker.size):
        return Found([], (quota.refusal(allowance, queue.uses.least(asker.size)),), 0)

    def terms() -> Terms:
        return queue.terms(asker, leader.wall, queue.binding(asker, leader.wall))

    known = queue.claims.found_before(asker.name, asker.size)
    found = yield from state.scheduler.find(demand, leader.now, terms, known, is_dry_run)
    if found.refusal and (holdbacks := terms().holdbacks):
        free_of_them = Terms((), allowance, asker.ends(leader.wall))
        unclaimed = yield from state.scheduler.find(demand, leader.now, lambda: free_of_them)
        in_its_way = tuple(holdback.why for holdback in reversed(holdbacks))[:_CLAIMS_NAMED]
        return found._replace(refusal=unclaimed.refusal or in_its_way)
    return found


def take_turn(leader: LeaderState, workload: WorkloadState) -> Sliced[None]:
    """For what has just joined the line. Only what may start or preempt waits for a round."""
    queue = leader.queue
    leader.state.index.sync(leader.wall)
    if entry := queue.line.entries.get(workload.name):
        queue.probes.begin_round()
        may_preempt = may_have_victims(leader.state, queue.tenants, entry, guaranteed=True)
        if may_preempt or queue.probes.may_fit(entry.size, leader.now):
            yield from dispatch.catch_up(leader)
    yield from explain_one(leader, workload.name)


def explain_one(leader: LeaderState, name: str, forecast: int = FORECAST_FOR_ONE) -> Sliced[None]:
    if entry := leader.queue.line.entries.get(name):
        yield from explain(leader, [entry], forecast)


def explain(
    leader: LeaderState, entries: Sequence[Entry], forecast: int = FORECAST_FOR_ONE
) -> Sliced[None]:
    """Bring up to date what their decisions say. The first so many in line get a `forecast`."""
    queue = leader.queue
    leader.state.index.sync(leader.wall)
    if any(
        queue.line.position(e, queue.order(leader.wall)) <= forecast for e in entries[:forecast]
    ):
        yield from dispatch.catch_up(leader)
        yield from _forecast(leader, entries, forecast)
    known: dict[Hashable, Records] = {}
    for entry in entries:
        if entry in queue.line and not entry.too_large:
            asker = Asker.of(entry)
            key = queue.likeness(asker, leader.wall, queue.binding(asker, leader.wall))
            known[key] = known.get(key) or (yield from _why(leader, entry))
            victims = queue.tenants.victims_of(asker.name)
            first = RejectionRecord("waiting.victims", 0, text=victims[0]) if victims else None
            entry.why = (first, *known[key]) if first else known[key]
            yield


def _why(leader: LeaderState, entry: Entry) -> Sliced[Records]:
    if entry.judged_in != leader.index.layout:
        yield from reserving.judge(leader, entry)
    if entry.never_fits:
        refusal = yield from leader.queue.empty_hall.refusal(entry.size)
        return RejectionRecord("never_fits", 0), *refusal
    if entry.workload.name in leader.queue.claims.awaiting_watts:
        return (making_room.WHY,)
    # The round does the full search, and a listing may have a thousand of these.
    found = yield from find(leader, Asker.of(entry), most_steps=0)
    return found.refusal or (RejectionRecord("waiting", 0),)


def _forecast(leader: LeaderState, asked: Sequence[Entry], most: int) -> Sliced[None]:
    """In a large hall it is dear, so a display that asks again gets the last one for a while."""
    queue, wanted = leader.queue, frozenset(asked)
    if leader.now < queue.forecast[0] and wanted <= queue.forecast[1]:
        return
    kept = min(len(queue.tenants.deadlines) // _DEADLINES_A_SECOND, _LONGEST_KEPT_SECONDS)
    queue.forecast = leader.now + kept, wanted if kept else frozenset()

    def begin() -> Sliced[dict[Entry, float | None]]:
        front = queue.line.front(queue.order(leader.wall))[:most]
        while front and front[-1] not in wanted:
            front.pop()
        return Forecast(leader.state, queue, leader.now, leader.wall).starts(front)

    starts = yield from patiently(begin, lambda: leader.index.layout)
    for entry in (*asked, *starts):
        entry.expected_start = starts.get(entry)
