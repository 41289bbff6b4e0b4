"""The history's two streams, which drop their oldest messages by age and by size."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Protocol

from wattshed._transport.connection import Connection
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.messages._base import checked
from wattshed.units import format_bytes, parse_bytes, parse_seconds
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.history import Lane
from wattshed_services.store.probe import Probe
from wattshed_services.store.streams import Info, StoreFull, Stream, account_of

log = get_logger(__name__)

MAX_BYTES, MAX_AGE = "WATTSHED_HISTORY_MAX_BYTES", "WATTSHED_HISTORY_MAX_AGE"

_DEFAULT_BYTES = 1 << 30
_DEFAULT_SECONDS = 90 * 86_400
_LEAST_BYTES = 1 << 20
_SHARES = {Lane.MAIN: 7 / 8, Lane.REFUSALS: 1 / 8}
_READ_AHEAD = 32
_NANOSECONDS = 10**9


class HistoryStore(Protocol):
    streams_made: int
    """It rises when a stream is made, perhaps in place of one that was deleted."""

    async def publish(self, lane: Lane, data: bytes) -> None:
        """Store a message, or raise `Unavailable`; it may be stored even then."""


class Retention(NamedTuple):
    """What the environment asks for. With no `max_bytes` at all, no history is recorded."""

    max_bytes: int | None = None
    max_seconds: float | None = None

    @classmethod
    def wanted(cls) -> "Retention":
        size, age = (os.environ.get(name, "").strip() for name in (MAX_BYTES, MAX_AGE))
        most = checked(MAX_BYTES, parse_bytes, size) if size else None
        if most and most < _LEAST_BYTES:
            raise InvalidRequest(f"{MAX_BYTES}: is under 1MiB; give more, or 0 to keep no history")
        # A bare 90 is meant as days, and would drop all but the last minute and a half.
        if age and not (age[-1].isalpha() and checked(MAX_AGE, parse_seconds, age) >= 1):
            raise InvalidRequest(
                f"{MAX_AGE}: got {age[:40]!r}; give a time with its unit, as in 90d"
            )
        return cls(most, parse_seconds(age) if age else None)


class HistoryStreams:
    """`PREFIX_HISTORY` and `PREFIX_HISTORY_REFUSALS`."""

    def __init__(self, bus: Connection) -> None:
        self._bus, prefix = bus, bus.options.prefix
        names = {Lane.MAIN: "history", Lane.REFUSALS: "history_refusals"}
        self._subjects = {lane: f"{prefix}.store.{name}" for lane, name in names.items()}
        self.streams = {
            lane: Stream(bus, f"{prefix}_{name}", self._subjects[lane])
            for lane, name in names.items()
        }
        self.streams_made = 0
        self._is_set_up = False
        self._no_room: StoreFull | None = None

    async def infos(self) -> dict[Lane, Info]:
        """Of the streams that exist."""
        return {lane: info for lane, one in self.streams.items() if (info := await one.info())}

    async def set_up(self, wanted: Retention, infos: dict[Lane, Info], probe: Probe) -> None:
        """Make the streams, or give them the limits that are wanted. Other limits stay."""
        if self._is_set_up and len(infos) == len(Lane):
            return
        try:
            is_sized = len(infos) == len(Lane) and not wanted.max_bytes
            size = 0 if is_sized else await self._size(wanted, probe)
            for lane, stream in self.streams.items():
                self.streams_made += lane not in infos
                await _set_up(stream, infos.get(lane), wanted, int(size * _SHARES[lane]))
        except StoreFull as error:
            self._no_room = error
            raise
        self._is_set_up, self._no_room = True, None

    async def publish(self, lane: Lane, data: bytes) -> None:
        if self._no_room:
            raise StoreFull(self._no_room.cause)
        if not await self.streams[lane].publish(self._subjects[lane], data):
            raise Unavailable(f"the stream {self.streams[lane].name} did not take a message")

    async def read(
        self, lane: Lane, first: int, last: int
    ) -> AsyncIterator[list[tuple[int, bytes]]]:
        """The messages that are left of these, with their numbers, a few at a time."""
        for start in range(max(first, 1), last + 1, _READ_AHEAD):
            numbers = range(start, min(start + _READ_AHEAD, last + 1))
            asked = (self.streams[lane].get(seq=number) for number in numbers)
            found = []
            for message in await asyncio.gather(*asked, return_exceptions=True):
                if isinstance(message, BaseException):
                    raise message
                found += [(message.seq, message.data)] if message else []
            yield found

    async def _size(self, wanted: Retention, probe: Probe) -> int:
        """At most an eighth of the store, or half if it was asked for, so it never fills that."""
        size, parts = (wanted.max_bytes, 2) if wanted.max_bytes else (_DEFAULT_BYTES, 8)
        if (most := (await account_of(self._bus)).limits.storage_max_stream_bytes) > 0:
            size = min(size, most)
        while not await probe.holds(parts * size):
            if (size := size // 2) < _LEAST_BYTES:
                raise StoreFull("it is too small to keep a history")
        if wanted.max_bytes and size < wanted.max_bytes:
            log.warning(f"the store is too small for {MAX_BYTES}", kept=format_bytes(size))
        return size


async def _set_up(stream: Stream, info: Info | None, wanted: Retention, size: int) -> None:
    limits: dict[str, Any] = {}
    if wanted.max_bytes or not info:
        limits["max_bytes"] = size
    if wanted.max_seconds or not info:
        age = int((wanted.max_seconds or _DEFAULT_SECONDS) * _NANOSECONDS)
        limits |= {"max_age": age, "duplicate_window": _NANOSECONDS}  # which must be the shorter
    if not info:
        await stream.create(discard="old", allow_rollup_hdrs=False, **limits)
    elif info.config | limits != info.config:
        await stream.update(info.config | limits)
