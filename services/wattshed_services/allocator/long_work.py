"""Requests that may take seconds, and the retries that arrive meanwhile."""

import msgspec

from wattshed import subjects
from wattshed.messages import Scale, Workload
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.work import Work

MANY_SHARDS = 32


def is_long(work: Work, state: State) -> bool:
    request = work.message
    if isinstance(request, Workload):
        return request.replicas * request.shards >= MANY_SHARDS
    if isinstance(request, Scale) and (placed := state.placements.get(request.name)):
        return request.replicas * placed.spec.shards >= MANY_SHARDS
    return work.route is subjects.PREVIEW


class UnderWay:
    """Long requests that have no answer yet. Each is safe to repeat, so a copy shares its answer.

    That is no stale answer: replies leave in order, so whatever was acknowledged before the copy
    came was decided before the first.
    """

    def __init__(self) -> None:
        self._first: dict[tuple[object, bytes], Work] = {}
        self.copies = 0
        """How many wait for a reply."""

    def first_of(self, work: Work) -> Work:
        """The earlier copy of this request, or else the request itself."""
        self._first = {key: first for key, first in self._first.items() if not first.stored}
        return self._first.setdefault((work.route, msgspec.json.encode(work.message)), work)
