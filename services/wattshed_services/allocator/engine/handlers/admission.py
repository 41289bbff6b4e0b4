"""Whether the cell takes new work at all: not while it is paused, or short of storage."""

from typing import Any

from msgspec.structs import replace

from wattshed import subjects
from wattshed.errors import Unavailable
from wattshed.messages import Resume, Resumed, WorkloadListing
from wattshed.subjects import Route
from wattshed_services.allocator.engine.handlers import liveness, warnings
from wattshed_services.allocator.engine.handlers.leader import LeaderState

_FOR_CONTROLLERS = {
    subjects.PLACE,
    subjects.UPDATE,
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


def resume(leader: LeaderState, _: Resume) -> Resumed:
    liveness.require_startup(leader)
    if was_paused := leader.state.epoch.paused:
        leader.commit(replace(leader.state.epoch, paused=False))
        leader.restart_clocks()
        leader.notify("cell.resumed", "the cell is resumed")
    return Resumed(was_paused, warnings.of_strays(leader))


def require_open(leader: LeaderState) -> None:
    """Short of storage, what is left is kept for releases, holds, drains and listings."""
    if shortage := leader.surroundings.store_shortage:
        raise Unavailable(
            f"{shortage}. Until then nothing new is placed; "
            "listings, holds and releases still work",
            "store_full",
        )
    liveness.require_startup(leader)
