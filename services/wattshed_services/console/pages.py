"""The pages. Each is whole HTML, which the script fetches again and patches in."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from wattshed_services.console import fleet, hall
from wattshed_services.console.cell import Cell, SharedListing
from wattshed_services.console.paging import page_of
from wattshed_services.console.rendering import render

T = TypeVar("T")

_TILES = 200
_ROWS = 50


class _NothingYet(Exception):
    """A listing that the page needs has never been answered."""


class Visit:
    """One request for a page. It notes how old, and why, the oldest of what it reads is."""

    def __init__(self, request: Request) -> None:
        self.cell: Cell = request.app.state.cell
        self.problem: str | None = None
        self._request = request
        self._taken: list[datetime] = []

    def asked(self, parameter: str) -> str:
        return self._request.query_params.get(parameter, "")

    async def read(self, listing: SharedListing[T]) -> T:
        snapshot = await listing.get(patient=self.problem is None)
        self.problem = self.problem or snapshot.problem
        if snapshot.value is None or snapshot.taken is None:
            self._taken.clear()
            raise _NothingYet
        self._taken.append(snapshot.taken)
        return snapshot.value

    def show(self, template: str, status: int = 200, **values: Any) -> Response:
        return render(
            template,
            status,
            path=self._request.url.path,
            query=dict(self._request.query_params),
            cell=self.cell.name,
            read_only=not self._request.app.state.access.token,
            problem=self.problem,
            taken=min(self._taken, default=None),
            **values,
        )


async def _hall(visit: Visit) -> Response:
    facility, nodes = await visit.read(visit.cell.facility), await visit.read(visit.cell.nodes)
    return visit.show(
        "hall.html",
        facility=facility,
        nodes=nodes,
        shares=fleet.shares_of(card for node in nodes for card in node.gpus),
        attention=hall.needing_attention(facility.domains),
        **_floor(visit, hall.places_of(facility.domains)),
    )


async def _domain(visit: Visit) -> Response:
    """A node is a domain too, though the facility lists it only once it has a cap or a hold."""
    name = visit.asked("name")
    facility = await visit.read(visit.cell.facility)
    nodes = fleet.in_domain(await visit.read(visit.cell.nodes), name)
    place = next(iter(hall.places_of(facility.domains, name)), None)
    if place is None and not nodes:
        return visit.show("missing.html", 404, what="domain or node", name=name)
    node = nodes[0] if nodes and name.startswith("node:") else None
    inside = {*(f"node:{n.name}" for n in nodes), *(place.names() if place else ())}
    meters = [meter for meter in await visit.read(visit.cell.meters) if meter.domain in inside]
    return visit.show(
        "node.html" if node else "domain.html",
        name=name,
        place=place,
        node=node,
        nodes=fleet.find_nodes(nodes),
        held_by=sorted({domain for node in nodes for domain in node.held_by} - {name}),
        meters=sorted(meters, key=lambda meter: (not meter.stale, meter.domain != name)),
        **_floor(visit, place.parts if place else ()),
    )


def _floor(visit: Visit, places: Sequence[hall.Place]) -> dict[str, Any]:
    page = page_of(list(hall.tiles_of(places)), visit.asked("page"), _TILES)
    return {"page": page, "places": list(hall.only(places, set(page.items)))}


async def _nodes(visit: Visit) -> Response:
    every = await visit.read(visit.cell.nodes)
    nodes = fleet.in_domain(every, visit.asked("domain")) if visit.asked("domain") else every
    found = fleet.find_nodes(nodes, visit.asked("q"), visit.asked("state"))
    page = page_of(found, visit.asked("page"), _ROWS)
    return visit.show("nodes.html", page=page, known=len(every), states=fleet.NODE_STATES)


async def _workloads(visit: Visit) -> Response:
    every = await visit.read(visit.cell.workloads)
    found = fleet.find_workloads(every, visit.asked("q"), visit.asked("node"))
    waiting = sum(bool(workload.waiting and not workload.replicas) for workload in found)
    page = page_of(found, visit.asked("page"), _ROWS)
    return visit.show("workloads.html", page=page, known=len(every), waiting=waiting)


async def _workload(visit: Visit) -> Response:
    name = visit.asked("name")
    placed = next((d for d in await visit.read(visit.cell.workloads) if d.workload == name), None)
    if placed is None:
        return visit.show("missing.html", 404, what="placed workload", name=name)
    page = page_of(placed.replicas, visit.asked("page"), _ROWS)
    return visit.show("workload.html", decision=placed, page=page)


async def _decisions(visit: Visit) -> Response:
    events = await visit.read(visit.cell.recent)
    if visit.asked("only") == "refused":
        events = [event for event in events if event.kind == "workload.refused"]
    return visit.show("decisions.html", events=events)


async def _dry_run(visit: Visit) -> Response:
    await visit.read(visit.cell.pulse)
    return visit.show("dry_run.html")


def _route(path: str, page: Callable[[Visit], Awaitable[Response]]) -> Route:
    async def endpoint(request: Request) -> Response:
        visit = Visit(request)
        try:
            return await page(visit)
        except _NothingYet:
            return visit.show("waiting.html", 503)

    return Route(path, endpoint)


ROUTES = [
    _route("/", _hall),
    _route("/domain", _domain),
    _route("/nodes", _nodes),
    _route("/workloads", _workloads),
    _route("/workload", _workload),
    _route("/decisions", _decisions),
    _route("/dry-run", _dry_run),
]
