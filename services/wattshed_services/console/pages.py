"""The pages. Each is whole HTML, which the script fetches again and patches in."""

from asyncio import gather
from datetime import UTC, datetime
from typing import Any

from wattshed import InvalidRequest, subjects
from wattshed.messages import DomainStatus, NodeListing, ReplicaRef
from wattshed_services.console import capacity, fields, hall, history, past_power, timeline, usage
from wattshed_services.console.paging import Pager, offset_of, terms_in
from wattshed_services.console.visit import ROWS, Show, View, Visit, route

_TILES = 200
_TROUBLES = 100
_DECISIONS = 100

_NODE_STATES = {
    "open": "open",
    "closed for any reason": "closed",
    "held": "held",
    "draining": "draining",
    "with a blocked drain": "blocked",
    "lost or unheard": "silent",
    "with a warning": "warning",
    "in no rack": "unracked",
    "with a free card": "free",
}


async def _hall(visit: Visit) -> View:
    floor, troubled, nodes = await gather(
        visit.search(subjects.DOMAINS, ["floor"], _TILES),
        visit.search(subjects.DOMAINS, ["troubled"], _TROUBLES, None),
        visit.search(subjects.NODES, (), 1, None),
    )
    places = hall.places_of(floor.items)
    return View(
        "hall.html", {"page": floor, "places": places, "troubled": troubled, "nodes": nodes}
    )


async def _domain(visit: Visit) -> View:
    """A node is a domain too."""
    try:
        name = NodeListing(domain=visit.asked("name")).domain or ""
    except InvalidRequest:
        return _missing("domain or node", visit.asked("name"))
    own, floor, nodes, meters, schedule = await gather(
        visit.search(subjects.DOMAINS, [f"domain={name}"], 1, None),
        visit.search(subjects.DOMAINS, ["floor", f"inside={name}"], _TILES),
        visit.search(subjects.NODES, (), ROWS, None, domain=name),
        visit.search(subjects.METERS, [f"within={name}"], ROWS, "meters"),
        _schedule(visit, f"touching={name}"),
    )
    if not own.items:
        return _missing("domain or node", name)
    node = nodes.items[0] if nodes.items and name.startswith("node:") else None
    values = {"name": name, "node": node, "nodes": nodes, "meters": meters, "page": floor}
    places = hall.places_of(floor.items or own.items, name)
    values |= {"domain": own.items[0], "places": places[0].parts if places else (), **schedule}
    return View("node.html" if node else "domain.html", values)


async def _schedule(visit: Visit, *terms: str, paged_by: str = "holds") -> dict[str, Any]:
    """What parts/calendar.html draws."""
    scheduled: Pager[DomainStatus] = await visit.search(
        subjects.DOMAINS, ["scheduled", *terms], ROWS, paged_by
    )
    return {"scheduled": scheduled, "axis": timeline.ahead(visit.asked("span"), datetime.now(UTC))}


async def _calendar(visit: Visit) -> View:
    return View("calendar.html", await _schedule(visit, paged_by="page"))


async def _nodes(visit: Visit) -> View:
    state = _NODE_STATES.get(visit.asked("state"))
    terms = [f"state={state}"] * bool(state) + terms_in(visit.asked("q"))
    page = await visit.search(subjects.NODES, terms, domain=visit.asked("domain") or None)
    return View("nodes.html", {"page": page, "states": _NODE_STATES})


async def _workloads(visit: Visit) -> View:
    node = visit.asked("node")
    terms = [f"node={node}"] * bool(node) + terms_in(visit.asked("q"))
    page = await visit.search(subjects.WORKLOADS, terms, while_paused=True)
    return View("workloads.html", {"page": page})


async def _workload(visit: Visit) -> View:
    name = visit.asked("name")
    try:
        ref = ReplicaRef(name)
        decision, schedule = await gather(
            visit.read(subjects.EXPLAIN, ref), _schedule(visit, f"workload={name}")
        )
    except InvalidRequest:
        return await history.recalled(visit, name) or _missing("workload", name)
    page = Pager.of(decision.replicas, offset_of(visit.asked("page"), ROWS), ROWS)
    return View("workload.html", {"decision": decision, "page": page, **schedule})


async def _line(visit: Visit) -> View:
    page = await visit.search(subjects.QUEUE, terms_in(visit.asked("q")))
    return View("line.html", {"page": page})


async def _teams(visit: Visit) -> View:
    return View("teams.html", {"page": await visit.search(subjects.TEAMS)})


async def _decisions(visit: Visit) -> View:
    terms = ["kind=workload.refused"] * (visit.asked("only") == "refused")
    page = await visit.search(subjects.RECENT, terms, _DECISIONS)
    return View("decisions.html", {"page": page})


async def _dry_run(visit: Visit) -> View:
    await visit.follow(visit.cell.pulses["allocator"])
    return View("dry_run.html", {"sections": fields.DRY_RUN})


def _missing(what: str, name: str) -> View:
    return View("missing.html", {"what": what, "name": name}, 404)


_PAGES: list[tuple[str, str | None, Show]] = [
    ("/", "Hall", _hall),
    ("/domain", None, _domain),
    ("/nodes", "Nodes", _nodes),
    ("/calendar", "Calendar", _calendar),
    ("/workloads", "Workloads", _workloads),
    ("/workload", None, _workload),
    ("/line", "Line", _line),
    ("/teams", "Teams", _teams),
    ("/decisions", "Decisions", _decisions),
    ("/history", "History", history.page),
    ("/usage", "Usage", usage.page),
    ("/power", None, past_power.page),
    ("/capacity", "Capacity", capacity.page),
    ("/dry-run", "Dry run", _dry_run),
]
"""Each page's path, its name in the menu if it is there, and what makes it."""

_MENU = [(path, label) for path, label, _ in _PAGES if label]

ROUTES = [route(path, show, menu=_MENU) for path, _, show in _PAGES] + usage.ROUTES
