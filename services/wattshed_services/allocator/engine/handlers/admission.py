"""Whether the cell takes new work at all: not while it is paused, or short of storage."""

from typing import Any

from msgspec.structs import replace

from wattshed import subjects
from wattshed.errors import Unavailable
from wattshed.messages import Resume, Resumed, WorkloadListing
from wattshed.subjects import Route
from wattshed_services.allocator.engine.handlers import liveness, pitfalls
from wattshed_services.allocator.engine.handlers.desk import Desk

_FOR_CONTROLLERS = {
    subjects.PLACE,
    subjects.SCALE,
    subjects.READY,
    subjects.STOPPED,
    subjects.REPLACE,
    subjects.RENEW,
    subjects.WORKLOADS,
}
"""A controller acts on these answers, so it gets none from a ledger that may be behind."""


def refuse_while_paused(route: Route[Any, Any], request: object) -> None:
    if route in _FOR_CONTROLLERS and not (
        isinstance(request, WorkloadListing) and request.while_paused
    ):
        raise Unavailable(
            "the cell is paused after a restore; see `wattshed workloads --while-paused`, adopt "
            "what runs, and then `wattshed resume`",
            "paused",
        )


def resume(desk: Desk, _: Resume) -> Resumed:
    liveness.require_roll_call(desk)
    if was_paused := desk.state.epoch.paused:
        desk.commit(replace(desk.state.epoch, paused=False))
        desk.restart_clocks()
        desk.notify("cell.resumed", "the cell is resumed")
    return Resumed(was_paused, pitfalls.of_strays(desk))


def require_open(desk: Desk) -> None:
    """Short of storage, what is left is kept for releases, holds, drains and listings."""
    if desk.store_shortage:
        raise Unavailable(
            f"{desk.store_shortage}. Until then nothing new is placed; "
            "listings, holds and releases still work",
            "store_full",
        )
    liveness.require_roll_call(desk)
