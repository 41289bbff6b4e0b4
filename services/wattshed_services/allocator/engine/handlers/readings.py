"""Takes in readings, and ages them: the allocator alone decides what is stale."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from wattshed import limits
from wattshed.messages import Doubt, Draw, Draws, MeterRef, Removed, Taken
from wattshed_services.allocator.engine.handlers import plausibility, warnings
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.plans import Bracket
from wattshed_services.allocator.engine.model import records
from wattshed_services.allocator.engine.model.meters import Meter, Sample
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.model.records import MeterRemoved

_Shown = dict[Meter, Counter[float]]
"""By meter and by the time of each of its samples: the plan of some shards under it."""


def take(leader: LeaderState, batch: Draws) -> Taken:
    counted, doubts = True, []
    for position, draw in sorted(enumerate(batch.draws), key=lambda pair: -pair[1].age_seconds):
        is_new = draw.meter not in leader.state.meters.of(draw.domain)
        if (meter := _meter(leader, draw)) is None:
            counted = False
            continue
        domain = leader.index.domains.by_name.get(draw.domain)
        if impossible := _take(leader, meter, draw):
            doubts.append(Doubt(position, f"the reading is unknown, since {impossible}", False))
        elif not (domain and domain.nodes):
            # Looking for a similar name is too slow to do for every reading.
            warning = warnings.matches_no_node(
                leader, "meter", draw.domain, suggest=is_new and not doubts
            )
            doubts.append(Doubt(position, warning, True))
    return Taken(counted, doubts=tuple(doubts))


def expire(leader: LeaderState) -> None:
    for meter in leader.state.meters.expire(leader.now, leader.state.policy.fresh_seconds):
        _turned(leader, meter)


def rejudge(leader: LeaderState) -> None:
    for meter in leader.state.meters.rejudge(leader.now, leader.state.policy.fresh_seconds):
        _turned(leader, meter)


def remove_meter(leader: LeaderState, ref: MeterRef) -> Removed:
    names = [name for name in leader.state.meters.of(ref.domain) if ref.meter in (None, name)]
    for name in names:
        leader.commit(MeterRemoved(ref.domain, name))
        message = f"the meter {name} of {ref.domain} is removed"
        leader.notify("meter.removed", message, domain=ref.domain, meter=name)
    return Removed(bool(names))


@contextlib.contextmanager
def keeping_peaks(leader: LeaderState, nodes: Iterable[Node]) -> Iterator[None]:
    """Around an edit of how these nodes' shards are planned, or which meters they are under.

    A sample had those shards' plan taken off. If the edit takes it out of the domain's plan as
    well, the sample gets it back, so that what was measured still counts.
    """
    nodes = [node for node in nodes if node.bookings] if leader.state.meters.count else []
    before = _shown(leader, nodes)
    yield
    after = _shown(leader, nodes)
    for meter in before | after:
        change = Counter(before.get(meter))
        change.subtract(after.get(meter, {}))
        if any(change.values()):
            meter.correct(partial(_change_at, change))
            _note(leader, meter, staleness_changed=False)


def follow_feeds(leader: LeaderState, turned: Iterable[str]) -> None:
    """These PDUs have gone out or come back, so their partners' meters see another load.

    The peaks from before an outage are set aside and not dropped, as it may be a slip.
    """
    domains = leader.index.domains
    nodes = (n for pdu in map(domains.by_name.get, sorted(turned)) if pdu for n in pdu.all_nodes)
    for pdu in dict.fromkeys(pdu for node in nodes for pdu in domains.of[node].pdus):
        carries_more = any(domains.of[node].dead_feeds for node in pdu.nodes)
        for meter in () if pdu.name in turned else leader.state.meters.of(pdu.name).values():
            before = meter.samples if meter.set_aside is None else meter.set_aside
            meter.reset(() if carries_more else meter.set_aside or ())
            meter.set_aside = list(before) if carries_more else None
            if carries_more and meter.watts is not None:
                again = Draw(meter.domain, meter.name, meter.watts, 0, meter.cards_only)
                _sample(leader, meter, again, to_units(meter.watts), leader.now)
            _note(leader, meter, staleness_changed=False)


def _change_at(change: Counter[float], sample: Sample) -> int:
    return change[sample.taken]


def _shown(leader: LeaderState, nodes: list[Node]) -> _Shown:
    shown: _Shown = {}
    for node in nodes:
        location, plan = leader.index.domains.of[node], leader.index.power.plans[node]
        for domain in location.domains:
            for meter in leader.state.meters.of(domain.name).values():
                by_time = shown.setdefault(meter, Counter())
                for taken in {sample.taken for sample in meter.samples}:
                    present = plan.bracket(taken, leader.clocks_from, meter.cards_only).present
                    by_time[taken] += present // location.feeds(domain)
    return shown


def _meter(leader: LeaderState, draw: Draw) -> Meter | None:
    """The reading's meter, which is made if the limits allow."""
    meters = leader.state.meters
    if meter := meters.of(draw.domain).get(draw.meter):
        return meter
    if meters.count >= limits.METERS or len(meters.of(draw.domain)) >= limits.METERS_OF_A_DOMAIN:
        return None
    meter = meters.add(Meter(draw.domain, draw.meter, draw.cards_only))
    _note(leader, meter, staleness_changed=True)
    return meter


def _take(leader: LeaderState, meter: Meter, draw: Draw) -> str | None:
    """Gives the reason, if the reading cannot be true."""
    taken, impossible = (
        leader.now - draw.age_seconds,
        plausibility.why_impossible(leader.index, draw),
    )
    if taken < meter.taken:
        return impossible
    if draw.watts is None or impossible:
        meter.error = impossible or draw.error or "the reading is unknown"
        return impossible
    was_stale, before = meter.stale, (meter.peak and meter.peak.units, meter.cards_only)
    # A repeat is in the samples already. Were it judged again by a leader that never saw the
    # shards that have left since, their watts would become excess.
    if not (draw.repeat and meter.samples):
        _sample(leader, meter, draw, to_units(draw.watts), taken)
    meter.watts, meter.taken, meter.error = draw.watts, taken, None
    if leader.history:
        leader.history.samples.read(meter.domain, meter.name, draw.watts, taken, draw.cards_only)
    leader.state.meters.judge(meter, leader.now, leader.state.policy.fresh_seconds)
    if meter.stale != was_stale:
        _turned(leader, meter)
    elif before != (meter.peak and meter.peak.units, meter.cards_only):
        _note(leader, meter, staleness_changed=False)
    return None


def _sample(leader: LeaderState, meter: Meter, draw: Draw, units: int, taken: float) -> None:
    """While shards load or leave, a reading cannot say whose watts it shows.

    So the sample moves only as far as it must, and no shard is hidden or counted twice.
    """
    power, domain = leader.index.power, leader.index.domains.by_name.get(draw.domain)
    plan, idle = Bracket(0, 0), 0
    if domain:
        plan = power.bracket(domain, taken, leader.clocks_from, draw.cards_only)
        idle = power.idle(domain)
        if (control := leader.control).hosts:
            since = taken - leader.state.policy.lag_seconds
            steered = control.bracket(domain, since, taken)
            # A first sample has none before it to keep to, and a limit that rose is no excess.
            surely = steered.settled if meter.samples else steered.present
            plan = Bracket(plan.settled + surely, plan.present + steered.present)
    if meter.cards_only != draw.cards_only:
        shift, meter.cards_only = -idle if draw.cards_only else idle, draw.cards_only
        meter.reset(sample._replace(load=sample.load + shift) for sample in meter.samples)
    load = units - plan.settled
    if meter.samples:
        previous = meter.samples[-1].units
        if not (domain and domain.level == "pdu"):  # a feed may run under its share
            previous = max(previous, 0 if draw.cards_only else idle)
        load = min(max(previous, units - plan.present), load)
    meter.add(Sample(taken, load, draw.traceparent), leader.state.policy.window_seconds)


def _turned(leader: LeaderState, meter: Meter) -> None:
    _note(leader, meter, staleness_changed=True)
    word = "stale" if meter.stale else "fresh"
    message = f"the meter {meter.name} of {meter.domain} is {word}"
    leader.notify(f"meter.{word}", message, domain=meter.domain, meter=meter.name)


def _note(leader: LeaderState, meter: Meter, staleness_changed: bool) -> None:
    """Store what the next leader needs. Applying it here would forget the meter's window."""
    leader.output.records.append(records.encode(meter.noted()))
    leader.state.index.remeasure(meter.domain, staleness_changed)
