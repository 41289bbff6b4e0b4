"""The dialogs. Each opening fetches a new one, made from what is true at that time."""

from wattshed import InvalidRequest, subjects
from wattshed.messages import NodeListing
from wattshed_services.console.visit import ROWS, Show, View, Visit, route


async def _hold(_: Visit) -> View:
    return View("dialogs/hold.html", {})


async def _cap(_: Visit) -> View:
    return View("dialogs/cap.html", {})


async def _release(visit: Visit) -> View:
    """With a domain, it also lists what else holds the same nodes."""
    domain = visit.asked("domain")
    terms = ["scheduled", f"touching={domain}"] if domain else ["scheduled"]
    scheduled = await visit.search(subjects.DOMAINS, terms, ROWS, None)
    own = await visit.search(subjects.DOMAINS, [f"domain={domain}"], 1, None) if domain else None
    return View("dialogs/release.html", {"scheduled": scheduled, "own": own.items if own else ()})


async def _location(visit: Visit) -> View:
    name = visit.asked("node")
    for node in (await visit.read(subjects.NODES, NodeListing(domain=f"node:{name}"))).items:
        return View("dialogs/location.html", {"node": node})
    raise InvalidRequest(f"No node is named {name!r} any more.")


_DIALOGS: dict[str, Show] = {"hold": _hold, "cap": _cap, "release": _release, "location": _location}

ROUTES = [route(f"/dialog/{name}", show, "dialogs/waiting.html") for name, show in _DIALOGS.items()]
