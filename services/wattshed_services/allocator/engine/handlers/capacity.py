"""The capacity report. It is worked out on a copy of the hall, so it can harm nothing."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple, replace

from wattshed.errors import Unavailable
from wattshed.messages import capacity as m
from wattshed.names import by_level_and_name
from wattshed.units import counted
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import dispatch, liveness, teams
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.warnings import first_few
from wattshed_services.allocator.engine.handlers.what_if import WhatIf
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU
from wattshed_services.allocator.engine.model.records import Template
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.hall_copy import KEPT_SECONDS
from wattshed_services.allocator.engine.queueing.queue import Asker
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.queueing.timed_caps import TimedCaps
from wattshed_services.allocator.engine.scheduler.counting import Count, Counting
from wattshed_services.allocator.engine.scheduler.gains import MOST_JOINT, Gains, Option
from wattshed_services.allocator.engine.scheduler.scheduler import Terms
from wattshed_services.allocator.engine.state import State

MOST_AT_ONCE = 8
MOST_GAINS = 500
_CLAIMS_NAMED = 3


def report(leader: LeaderState, query: m.CapacityQuery) -> Sliced[m.CapacityReport]:
    liveness.require_startup(leader)
    # With no name, it is never taken for a workload that waits.
    asker = Asker("", specs.rules_of(query.workload), Size(specs.template_of(query.workload), 1))
    teams.check(leader, asker.rules)
    turns = leader.queue.hall_copy.turns
    if len(turns) >= MOST_AT_ONCE:
        raise Unavailable(f"{MOST_AT_ONCE} capacity reports are under way; try again", "overloaded")
    turns.append(turn := object())
    try:
        while turns[0] is not turn:
            yield
        return (yield from _in_its_turn(leader, query, asker))
    finally:
        turns.remove(turn)
        leader.queue.hall_copy.kept_until = leader.now + KEPT_SECONDS


def _in_its_turn(
    leader: LeaderState, query: m.CapacityQuery, asker: Asker
) -> Sliced[m.CapacityReport]:
    queue, copy = leader.queue, leader.queue.hall_copy
    if queue.line:
        yield from dispatch.catch_up(leader)
    what_if, now, wall = WhatIf(leader, query), leader.now, leader.wall
    claimed, of_team = queue.claims.kept(queue.binding(asker, wall), asker.rules)
    allowance, ends = leader.state.teams.allowance(asker.rules, of_team), asker.ends(wall)
    freed = queue.timed_caps.freed(wall, ends)
    kept = yield from copy.take(what_if.facility, what_if.added, claimed, wall)
    kept += TimedCaps(copy.state).holdbacks(wall, ends, is_now=True, known=freed)
    warnings = tuple(first_few(what_if.warnings(copy.state.index)))
    made = yield from _survey(copy.state, asker.size.template, now, Terms(kept, allowance, ends))
    return replace(made, supposed=tuple(first_few(iter(what_if.sentences))), warnings=warnings)


def _survey(state: State, template: Template, now: float, terms: Terms) -> Sliced[m.CapacityReport]:
    counting = Counting(state.index, state.scheduler, template, now, terms)
    count = yield from counting.count()
    at_most = count.fits if count.exact else max(counting.at_most, count.fits)
    made = m.CapacityReport(count.fits, count.exact, at_most, bounds=(*_of_count(counting, count),))
    if not counting.is_full:
        return made
    why = counting.filling.refusal()
    if terms.holdbacks:
        unclaimed = state.scheduler.filling(template, now, terms._replace(holdbacks=()))
        if unclaimed.most_replicas() > counting.at_most:
            claims = [one.why for one in reversed(terms.holdbacks)][:_CLAIMS_NAMED]
            # Such a domain's own sentence would tell of the coming cap's watts as earlier shards.
            ahead = {("power_cap", one.domain) for one in claims if one.kind == "cap_ahead"}
            why = (*claims, *(one for one in why if (one.kind, one.domain) not in ahead))
    made.binds, made.stranded = rejections(why), m.Stranded()
    if state.index.power.caps:
        yield from _add_gains(made, state, Gains(state.index, counting, terms.holdbacks))
    return made


def _add_gains(made: m.CapacityReport, state: State, gains: Gains) -> Sliced[None]:
    def raises(option: Option) -> tuple[m.CapRaise, ...]:
        caps = state.index.power.by_index
        each = (
            m.CapRaise(caps[cap].domain.name, watts, *gains.written[cap])
            for cap, watts in option.watts.items()
        )
        return tuple(sorted(each, key=lambda one: by_level_and_name(one.domain)))

    replicas, use, is_all = yield from gains.stranded()
    by_model = {model: round(n / UNITS_PER_GPU, 3) for model, n in sorted(use.gpus.items())}
    made.stranded = m.Stranded(replicas, round(use.gpu_units / UNITS_PER_GPU, 3), by_model)
    alone = yield from gains.alone(made.exact)
    together = yield from gains.together(alone)
    singles = [m.Gain(*astuple(*raises(one)), more=one.more, exact=one.exact) for one in alone]
    singles.sort(key=lambda gain: (gain.watts, -gain.more, by_level_and_name(gain.domain)))
    joint = [m.JointGain(raises(one), sum(one.watts.values()), one.more) for one in together]
    joint.sort(key=lambda gain: (gain.watts, -gain.more))
    made.gains, made.joint_gains = tuple(singles[:MOST_GAINS]), tuple(joint)
    if not is_all:
        made.bounds += ("more is stranded than was counted",)
    made.bounds += (*_of_gains(gains, singles, len(joint)),)


def _of_count(counting: Counting, count: Count) -> Iterator[str]:
    if not counting.is_full:
        yield (
            f"the count stopped at {count.fits:,}, so what binds and the gains are not known; "
            "ask about a part of the hall, with a selector"
        )
    elif not count.exact:
        yield f"not every arrangement was tried, and one might fit up to {counting.at_most:,}"
    if count.fits > counting.in_one_request:
        yield f"one request takes at most {counted(counting.in_one_request, 'replica')} of these"
    elif counting.was_swept:
        yield "these were counted node by node, so one request for all of them may find less room"


def _of_gains(gains: Gains, singles: Sequence[m.Gain], joint: int) -> Iterator[str]:
    if len(singles) > MOST_GAINS:
        yield f"only the {MOST_GAINS} cheapest of {len(singles):,} gains are listed"
    if inexact := sum(not gain.exact for gain in singles[:MOST_GAINS]):
        yield f"for {counted(inexact, 'gain')}, another arrangement might need fewer watts"
    if gains.untried:
        yield f"there was no time to try {counted(gains.untried, 'less likely cap')}"
    if gains.unproven:
        yield f"with another arrangement, {counted(gains.unproven, 'more cap')} might gain alone"
    if joint == MOST_JOINT:
        yield f"only {MOST_JOINT} sets of caps that gain together are listed"
