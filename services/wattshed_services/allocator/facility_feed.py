"""The allocator's copy of the facility, read from the facility's own journal."""

import contextlib

from wattshed.errors import Unavailable
from wattshed_services.store.entries import LostSlot, Store
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.journal import Journal
from wattshed_services.store.upkeep import Upkeep


class FacilityFeed:
    """It needs no facility service to be up, so a restart never loses a hold."""

    def __init__(self, store: Store, name: str) -> None:
        self.state = FacilityState()
        self._journal = Journal(store, CHANGES, name)
        self._upkeep = Upkeep(self._journal, self.state)

    async def catch_up(self) -> None:
        await self._journal.catch_up(self.state.apply, self.state.reset)

    async def keep_up(self) -> None:
        """Ours may be the only whole copy left, so the leader mends the journal too."""
        await self._upkeep.run_once()

    async def begin(self) -> None:
        """On a full disk, nats-server 2.10 skips a number if the write is a stream's first."""
        if not self._journal.sequence:
            with contextlib.suppress(LostSlot):
                await self._journal.append([])

    def require(self, revision: int) -> None:
        """Deciding on an older facility than the ledger has confirmed could pass a hold."""
        if self.state.revision < revision:
            raise Unavailable(
                f"the ledger has confirmed facility revision {revision}, but only "
                f"{self.state.revision} is stored; if this lasts, see `wattshed recover`"
            )
