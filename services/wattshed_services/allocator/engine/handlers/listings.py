"""Pages of workloads, the line, teams, nodes, domains and meters."""

from bisect import bisect_right
from functools import partial
from itertools import groupby, islice

from wattshed import limits
from wattshed import messages as m
from wattshed.names import in_natural_order
from wattshed_services.allocator.engine.handlers import (
    dispatch,
    domain_search,
    hall_views,
    node_search,
    paging,
    teams,
    views,
    waiting,
    warnings,
    workload_search,
)
from wattshed_services.allocator.engine.handlers.closures import Closures
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.terms import Term
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.power import Power
from wattshed_services.allocator.engine.model.meters import Meter
from wattshed_services.allocator.engine.model.policy import to_watts
from wattshed_services.allocator.engine.model.records import Rules
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.queueing.line import FRONT


def workloads(leader: LeaderState, query: m.WorkloadListing) -> Sliced[m.Page[m.Decision]]:
    if query.offset is not None:
        return (yield from workload_search.workloads(leader, query))
    if in_line := leader.queue.line.entries:
        entries = filter(None, map(in_line.get, _next_names(leader, query)))
        yield from waiting.explain(leader, list(entries))
    placed, due = leader.state.workloads, _next_names(leader, query)
    return paging.fill(leader, query, due, lambda name: views.decision(leader, placed[name]))


def line(leader: LeaderState, query: m.QueueListing) -> Sliced[m.Page[m.Decision]]:
    """Its pages follow one order, unless another listing begins meanwhile."""
    queue = leader.queue
    leader.state.index.sync(leader.wall)
    if query.team and query.team not in queue.line.sizes():
        teams.check(leader, Rules(team=query.team, priority=-limits.PRIORITY - 1))
    if query.offset is not None:
        return (yield from workload_search.line(leader, query))
    listing, _, last = (query.after or "").partition(":")
    if listing != str(queue.listed[0]):
        yield from dispatch.catch_up(leader)
        entries = yield from queue.line.sort(queue.order(leader.wall))
        queue.listed = queue.listed[0] + 1, entries
    number, ordered = queue.listed
    first = int(last) + 1 if last.isascii() and last.isdigit() and len(last) < 10 else 0
    later = ((f"{number}:{i}", ordered[i]) for i in range(first, len(ordered)))
    wanted = (pair for pair in later if query.team in (None, pair[1].rules.team))
    due = dict(islice((pair for pair in wanted if pair[1] in queue.line), query.limit + 1))
    yield from waiting.explain(leader, list(due.values()), forecast=FRONT)
    keys = [key for key, entry in due.items() if entry in queue.line]
    page = paging.fill(leader, query, keys, lambda key: views.decision(leader, due[key].workload))
    return m.Page(page.items, page.next or ([*due][-1] if len(due) > query.limit else None))


def quotas(leader: LeaderState, query: m.Listing) -> m.Page[m.TeamStatus]:
    by_name, notes = teams.statuses(leader), tuple(teams.warnings(leader))
    if query.offset is None:
        return paging.next_page(leader, query, by_name, by_name.__getitem__, notes)
    terms = list(map(Term, query.terms))
    found = [name for name in by_name if all(term.is_among("name", [name]) for term in terms)]
    found.sort(key=in_natural_order)
    return paging.of_search(leader, query, found, len(by_name), by_name.__getitem__, notes)


def _next_names(leader: LeaderState, query: m.WorkloadListing) -> list[str]:
    placed, names = leader.state.workloads, leader.sorted_names()
    later = (names[i] for i in range(bisect_right(names, query.after or ""), len(names)))
    present = (name for name, _ in groupby(later) if name in placed)
    if query.owner is not None:
        present = (name for name in present if placed[name].rules.owner == query.owner)
    return list(islice(present, query.limit + 1))


def nodes(leader: LeaderState, query: m.NodeListing) -> Sliced[m.Page[m.NodeStatus]]:
    index, known = leader.index, leader.state.nodes
    domain = index.domains.by_name.get(query.domain or "")
    among = index.nodes if query.domain is None else domain.all_nodes if domain else ()
    found = None
    if query.offset is not None:
        found = yield from node_search.find(leader, query.terms, among)
    closures, alone = Closures(leader.index), domain is not None and domain.level == "node"

    def view(name: str) -> m.NodeStatus:
        return hall_views.node_status(leader, closures, known[name], alone)

    if found is None:
        return paging.next_page(leader, query, (node.name for node in among), view)
    counts = node_search.counts(leader.index, closures)
    return paging.of_search(leader, query, found, len(known), view, counts=counts)


def domains(leader: LeaderState, query: m.Listing) -> m.Page[m.DomainStatus]:
    """A node is listed as a domain only where it has a budget or a hold of its own."""
    view = partial(hall_views.domain_status, leader, Closures(leader.index))
    standing = warnings.of_facility(leader) if query.after is None else ()
    if query.offset is None:
        return paging.next_page(leader, query, domain_search.listed(leader.index), view, standing)
    tree = domain_search.tree_of(leader.index)
    found = domain_search.find(leader, tree, query.terms)
    widen = tree.with_surroundings if domain_search.FLOOR in query.terms else list
    return paging.of_search(leader, query, found, len(tree.parents), view, standing, widen=widen)


def meters(leader: LeaderState, query: m.Listing) -> m.Page[m.MeterStatus]:
    every = leader.state.meters

    def view(key: str) -> m.MeterStatus:
        domain, _, name = key.partition("\t")
        return _meter(leader, every.of(domain)[name])

    found = domain_search.find_meters(leader, query.terms) if query.offset is not None else every
    keys = [f"{meter.domain}\t{meter.name}" for meter in found]
    if query.offset is None:
        return paging.next_page(leader, query, keys, view)
    return paging.of_search(leader, query, keys, every.count, view)


def recent(leader: LeaderState, query: m.Listing) -> m.Page[m.Event]:
    """A page's key is a position, so later pages shift as decisions are made."""
    by_key = {f"{position:04}": event for position, event in enumerate(leader.recent)}
    if query.offset is None:
        return paging.next_page(leader, query, by_key, by_key.__getitem__)
    terms = list(map(Term, query.terms))
    found = [key for key, event in by_key.items() if all(_is_about(t, event) for t in terms)]
    return paging.of_search(leader, query, found, len(by_key), by_key.__getitem__)


def _is_about(term: Term, event: m.Event) -> bool:
    workload = event.decision.workload if event.decision else None
    return term.is_among("kind", [event.kind]) or term.is_among("name", [workload])


def _meter(leader: LeaderState, meter: Meter) -> m.MeterStatus:
    power, domain = leader.index.power, leader.index.domains.by_name.get(meter.domain)
    own = power.excess.of_meter(meter, domain) if domain else meter.peak.units if meter.peak else 0
    own, counted = max(own, 0), power.above_plan(domain) if domain else 0
    return m.MeterStatus(
        meter.domain,
        meter.name,
        meter.watts,
        hall_views.age_seconds(leader, meter),
        meter.stale,
        to_watts(own),
        meter.cards_only,
        meter.error,
        to_watts(counted),
        None if own == counted else _why_it_differs(power, meter, domain),
    )


def _why_it_differs(power: Power, meter: Meter, domain: Domain | None) -> str:
    if domain is None:
        return "no node is in this domain"
    if meter.stale and not power.keeps_stale(domain):
        return "a stale meter does not count"
    if power.excess.is_by_parts(domain, power.keeps_stale(domain)):
        return "the meters within it show more"
    if domain.partners:
        return "a PDU counts its partner's side too"
    return "another meter of this load shows more"
