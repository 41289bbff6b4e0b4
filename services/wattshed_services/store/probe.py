"""Learns the server's `max_file_store`, which JetStream tells no ordinary account.

It asks whether a stream of some size could be made.
"""

import math

from wattshed._transport.connection import Connection
from wattshed.errors import Unavailable
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.streams import StoreFull, Stream

log = get_logger(__name__)


class Probe:
    """Sizes are bytes on each server. Its owner keeps `account_limit` and `taken` current."""

    def __init__(self, bus: Connection, account_limit: int = 0) -> None:
        self._stream = Stream(bus, f"{bus.options.prefix}_probe")
        self.account_limit = account_limit
        self.taken = 0
        """What the server counts against a new stream already."""
        self.forget()

    def forget(self) -> None:
        self.limit_at_least, self._limit_below = 0, math.inf

    async def holds(self, size: int) -> bool:
        """Whether the limits let each server store this much in all. True if we cannot tell."""
        if 0 < self.account_limit < size or size >= self._limit_below:
            return False
        if size > max(self.limit_at_least, self.taken):
            try:
                await self._stream.create(max_bytes=size - self.taken, num_replicas=1)
            except StoreFull:
                self._limit_below = size
                return False
            except Unavailable as error:
                log.debug("the server's storage limit is unknown", cause=error.message)
            await self._stream.delete()
            self.limit_at_least = size
        return True
