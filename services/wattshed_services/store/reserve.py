"""Room that a cell keeps in hand, as a stream of padding that is deleted when the store fills."""

import contextlib
import os

from wattshed._transport.connection import Connection
from wattshed.errors import Unavailable
from wattshed_services.store.streams import StoreFull, Stream

_PADDING_BYTES = 64 << 10


class Reserve:
    """Any writer may spend it. Only the leading allocator fills it."""

    def __init__(self, bus: Connection) -> None:
        self._subject = f"{bus.options.prefix}.store.reserve"
        self.stream = Stream(bus, f"{bus.options.prefix}_reserve", self._subject)
        self.spent_on: StoreFull | None = None
        """Why this process spent it, until it is full again."""

    async def spend(self, cause: StoreFull) -> None:
        # It is deleted, not purged: on a cluster, a full server's streams have no leader to ask.
        self.spent_on = cause
        with contextlib.suppress(Unavailable):
            await self.stream.delete()

    async def fill(self, size_bytes: int) -> None:
        """Make it hold this much, or raise `StoreFull` and leave it empty."""
        most = 2 * size_bytes
        try:
            info = await self.stream.info() or await self.stream.create(max_bytes=most)
            filled = info.state.bytes
            if filled < size_bytes and info.config["max_bytes"] < most:
                await self.stream.update(info.config | {"max_bytes": most})
            while filled < size_bytes:
                # Random, so that a file system that compresses still sets the room aside.
                padding = os.urandom(min(_PADDING_BYTES, size_bytes // 4))
                await self.stream.publish(self._subject, padding)
                filled += len(padding)
        except StoreFull as error:
            await self.spend(error)
            raise
        self.spent_on = None
