"""Finds workloads, and places in the line, by exact terms."""

import heapq
from collections.abc import Callable
from itertools import islice

from wattshed import messages as m
from wattshed_services.allocator.engine.handlers import dispatch, paging, views, waiting
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.terms import BETWEEN_PAUSES, Term, sift
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.line import FRONT
from wattshed_services.allocator.engine.queueing.order import Entry

_Test = Callable[[WorkloadState], object]


def workloads(leader: LeaderState, query: m.WorkloadListing) -> Sliced[m.Page[m.Decision]]:
    """The newest first."""
    every = leader.state.workloads
    tests = [_test(leader, Term(term)) for term in query.terms]
    if query.owner is not None:
        tests.append(lambda workload: workload.rules.owner == query.owner)
    found = yield from sift(list(reversed(every.values())), tests)
    start = paging.start_of(query, len(found))
    names = [one.name for one in found[start : start + query.limit] if one.name in every]
    counts: dict[str, float] = {"waiting": len(leader.queue.line), "blocked": len(leader.blocked)}
    empty: m.Page[m.Decision] = m.Page((), None, (), start, len(found), len(every), counts)
    return paging.of_keys(leader, query, empty, names, lambda n: views.brief(leader, every[n]))


def line(leader: LeaderState, query: m.QueueListing) -> Sliced[m.Page[m.Decision]]:
    """It merges the teams' lists as they stand, as a position does, and sorts only their fronts."""
    queue = leader.queue
    yield from dispatch.catch_up(leader)
    order = queue.order(leader.wall)
    queue.line.front(order)
    tests = [_of_entry(_test(leader, Term(term))) for term in query.terms]
    by_team = [list(one) for team, one in queue.line.by_team.items() if query.team in (None, team)]
    for number, entries in enumerate(by_team):
        by_team[number] = yield from sift(entries, tests)
    total = sum(map(len, by_team))
    start = paging.start_of(query, total)
    merged = heapq.merge(*by_team, key=order.rank)
    for skipped in range(0, start, BETWEEN_PAUSES):
        list(islice(merged, min(BETWEEN_PAUSES, start - skipped)))
        yield
    due = [entry for entry in islice(merged, query.limit) if entry in queue.line]
    yield from waiting.explain(leader, due, forecast=FRONT)
    there = {entry.workload.name: entry.workload for entry in due if entry in queue.line}
    empty: m.Page[m.Decision] = m.Page((), None, (), start, total, len(queue.line))
    return paging.of_keys(leader, query, empty, [*there], lambda n: views.brief(leader, there[n]))


def _of_entry(test: _Test) -> Callable[[Entry], object]:
    return lambda entry: test(entry.workload)


def _test(leader: LeaderState, term: Term) -> _Test:
    is_in_state = _state_test(leader, term.state())
    every = leader.state.nodes.values() if term.is_for("node") else ()
    nodes = [node for node in every if term.matches(node.name.casefold())]
    on_nodes = {name for node in nodes for name, _, _ in node.bookings}
    verdicts: dict[tuple[str | None, ...], bool] = {}

    def test(workload: WorkloadState) -> object:
        rules, name = workload.rules, workload.name.casefold()
        whose = rules.owner, rules.team, rules.user
        if whose not in verdicts:
            keys = zip(("owner", "team", "user"), whose, strict=True)
            verdicts[whose] = any(term.is_among(key, [text]) for key, text in keys)
        return (
            verdicts[whose]
            or (term.is_for("name") and term.matches(name))
            or name == term.whole
            or workload.name in on_nodes
            or (is_in_state and is_in_state(workload))
        )

    return test


def _state_test(leader: LeaderState, state: str | None) -> _Test | None:
    match state:
        case "placed" | "ready" | "stopping":
            return lambda workload: any(r.state == state for r in workload.replicas.values())
        case "orphaned" | "timed_out":
            return lambda workload: workload.status.phase == state
        case "waiting":
            return lambda workload: workload.status.queued
        case "preempted":
            return lambda workload: workload.status.queued and workload.status.preempted_by
        case "blocked":
            return lambda workload: workload.name in leader.blocked
        case "degraded":
            # A workload that was released in a pause may name a node that is gone.
            return lambda workload: (
                leader.state.workloads.get(workload.name) is workload
                and any(views.is_degraded(leader.state, r) for r in workload.replicas.values())
            )
    return None
