"""Keeps the facility's journal short and whole. Whoever has read it to its end can do that."""

import contextlib

from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.entries import LostSlot
from wattshed_services.store.facility import Change, FacilityState
from wattshed_services.store.journal import Journal
from wattshed_services.store.scrub import Scrub

log = get_logger(__name__)

SNAPSHOT_BACKLOG = 500


class Upkeep:
    def __init__(self, journal: Journal[Change], state: FacilityState) -> None:
        self._journal, self._state = journal, state
        self._scrub = Scrub(journal)

    async def run_once(self) -> None:
        """Nothing else may use the journal meanwhile."""
        await self._journal.catch_up(self._state.apply, self._state.reset)
        if fault := await self._scrub.find_fault():
            log.error("the stored facility would not replay; rewriting it", cause=fault)
        if fault or self._scrub.outdated or self._journal.backlog >= SNAPSHOT_BACKLOG:
            # Whoever took the slot sees the same need, and will try next.
            with contextlib.suppress(LostSlot):
                await self._journal.compact(self._state.snapshot())
