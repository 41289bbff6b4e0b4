"""Puts the facility's revisions in force, and confirms them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from wattshed.errors import Unavailable
from wattshed.messages import Confirm, Receipt
from wattshed.units import counted, format_watts
from wattshed_services.allocator.engine.handlers import (
    calendar,
    liveness,
    readings,
    reconciler,
    warnings,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import Policy, to_watts
from wattshed_services.allocator.engine.model.records import FacilitySeen
from wattshed_services.allocator.engine.recording.recorder import Recorder
from wattshed_services.store.facility import EVENTS_KEPT, FacilityState
from wattshed_services.store.history import Lane

_Caps = Mapping[Node, Mapping[str, int]]
"""By node: the headroom of each capped domain that it is in."""


def put_in_force(leader: LeaderState, facility: FacilityState) -> None:
    state, before = leader.state, leader.state.policy
    revisions = range(state.facility_seen + 1, facility.revision + 1)
    # A state that was replayed with no facility has nothing to compare this one with.
    is_edit = bool(revisions) and state.facility.revision == state.facility_seen
    relabelled = list(state.index.relabelled(state.facility, facility)) if is_edit else []
    # Steering is taken off a reading with the floors, so a change between the two is none to it.
    power = replace(Policy.of(facility.settings).power, min_limit=before.power.min_limit)
    replanned = is_edit and power != before.power
    caps = _caps_over(leader.index, relabelled) if relabelled else {}
    with readings.keeping_peaks(leader, state.nodes.values() if replanned else relabelled):
        state.set_facility(facility)
    if leader.history:
        _record(leader, leader.history, facility)
    if facility.revision != state.facility_seen:
        leader.commit(FacilitySeen(facility.revision))
    if relabelled:
        notices = warnings.first_few(_of_labels(leader.index, caps))
        leader.notices.append((revisions, tuple(notices)))
    if state.policy != before:
        readings.rejudge(leader)
    leader.blocked = {name: b._replace(retry_at=leader.now) for name, b in leader.blocked.items()}
    leader.calendar = leader.calendar or leader.index.calendar
    calendar.follow(leader)
    reconciler.sweep(leader)


def confirm(leader: LeaderState, request: Confirm) -> Receipt:
    revision = request.revision
    if leader.state.facility_seen < revision:
        raise Unavailable("the allocator has not yet read that revision; try again")
    caused = next((notices for revisions, notices in leader.notices if revision in revisions), ())
    # Before the nodes have spoken, every budget would seem to match none.
    standing = warnings.of_facility(leader) if liveness.startup_complete(leader) else ()
    return Receipt(revision, confirmed=True, warnings=(*caused, *standing), caused=caused)


def _record(leader: LeaderState, history: Recorder, facility: FacilityState) -> None:
    """Each event is stored with its revision, so that the next leader knows where to go on."""
    new = [event for event in facility.events if event.number > leader.state.facility_seen]
    if len(new) == EVENTS_KEPT and (lost := new[0].number - 1 - leader.state.facility_seen):
        leader.commit(FacilitySeen(new[0].number - 1))
        why = f"the history lacks {counted(lost, 'change')} of the facility, as no allocator led"
        history.of_gap(Lane.MAIN, why)
    for event in new:
        leader.commit(FacilitySeen(event.number))
        history.of_facility(event)
    history.begin()


def _caps_over(index: ClusterIndex, nodes: Sequence[Node]) -> _Caps:
    power = index.power
    return {
        node: {
            power.by_index[i].domain.name: power.headroom.item(i) for i, _ in power.caps_over[node]
        }
        for node in nodes
    }


def _of_labels(index: ClusterIndex, before: _Caps) -> Iterator[str]:
    """What new labels have done to caps."""
    after, overloaded = _caps_over(index, list(before)), {}
    for node, caps in after.items():
        for name, headroom in caps.items():
            if headroom < min(before[node].get(name, 0), 0):
                overloaded[name] = headroom
    for name, headroom in overloaded.items():
        over = format_watts(to_watts(-headroom))
        yield f"these labels put {name} {over} over its limit, so it takes nothing new; check them"
    for node, caps in after.items():
        for name in sorted(before[node].keys() - caps.keys()):
            level = name.partition(":")[0]
            had, has = (sum(n.startswith(f"{level}:") for n in c) for c in (before[node], caps))
            if has < had and index.domains.by_name.get(name) in index.power.caps:
                yield (
                    f"{node.name} is no longer under the cap of {name}, and no other {level} cap "
                    "has taken its place; check its labels"
                )
