"""Tells most of a long line that it does not fit, at the cost of one filter for each shape."""

from collections.abc import Hashable

from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.records import Template
from wattshed_services.allocator.engine.queueing.sizes import Size, probes_of
from wattshed_services.allocator.engine.scheduler.scheduler import NO_TERMS, Terms
from wattshed_services.allocator.engine.state import State

_KEPT = 10_000


class Probes:
    """Room only shrinks while work starts, so within a round a "no" needs no second look."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._rooms: dict[tuple[Template, Hashable], tuple[int, int]] = {}
        """By probe and terms: the room, and the index's `version` when it was counted."""
        self._round_began_in = 0

    def begin_round(self) -> None:
        version = self._state.index.version
        if version != self._round_began_in or len(self._rooms) > _KEPT:
            self._rooms = {key: room for key, room in self._rooms.items() if room[1] == version}
        self._round_began_in = version

    def may_fit(
        self, size: Size, now: float, terms: Terms = NO_TERMS, terms_key: Hashable = None
    ) -> bool:
        """False where it surely does not. Terms with one `terms_key` must be alike."""
        index = self._state.index
        for probe, needed in probes_of(size):
            room, version = self._rooms.get((probe, terms_key), (needed, -1))
            if room >= needed and version != index.version:
                transaction = Transaction(index, terms.holdbacks)
                room = self._state.scheduler.room_on(transaction, probe, now, terms)
                self._rooms[probe, terms_key] = room, index.version
            if room < needed:
                return False
        return True
