"""Watches how much room the store has, and keeps some in hand.

JetStream tells an ordinary account its own limits, but neither the server's `max_file_store` nor
how full the disk is. The first is learned by a `Probe`. The second is read from
`WATTSHED_STORE_DIR`, where the allocator can see the server's disk.
"""

import asyncio
import contextlib
import math
import os
import shutil
from collections.abc import Sequence

from wattshed._transport.connection import Connection
from wattshed.errors import Unavailable
from wattshed.units import format_bytes
from wattshed_services.allocator.work import Room
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.history import Lane
from wattshed_services.store.history_streams import HistoryStreams, Retention
from wattshed_services.store.jetstream import JetStreamStore
from wattshed_services.store.probe import Probe
from wattshed_services.store.reserve import Reserve
from wattshed_services.store.streams import Info, StoreFull, account_of

log = get_logger(__name__)

LOOK_SECONDS = 2.0

_WARN_AT = 0.8
_REFUSE_AT = 0.9
"""A cluster that passes `max_file_store` elects no leaders, so then the reserve is out of reach."""
_COMPACT_AT = 0.4
_RESERVE_BYTES = 2 << 20
"""Besides one snapshot. It is halved until it is an eighth of the store."""
_LEAST_RESERVE_BYTES = 64 << 10
_AMPLE_DISK_BYTES = 2 << 30
_LONGEST_RETRY_SECONDS = 60.0
_LOOKS_TO_FILL_A_STREAM = 16
_LOOKS_A_PROBE_LASTS = 15
"""A cluster answers from figures that may be half a minute old."""


class StorageWatch:
    def __init__(
        self,
        bus: Connection,
        reserve: Reserve,
        stores: Sequence[JetStreamStore],
        history: HistoryStreams,
        retention: Retention,
    ) -> None:
        self._bus = bus
        self._reserve = reserve
        self._stores = stores
        self._history, self._retention = history, retention
        self._history_infos: dict[Lane, Info] = {}
        self._probe = Probe(bus)
        self._folder = os.environ.get("WATTSHED_STORE_DIR", "")
        self._seen = Room()
        self._base_bytes = 0
        self._looks = 0
        self._used = 0
        """The bytes that the account stores on each server."""
        self._refill_at, self._refill_seconds = 0.0, LOOK_SECONDS
        self._is_filling, self._look_after_bytes = asyncio.Event(), math.inf
        bus.on_reconnect.append(self._forget_limit)

    @property
    def room(self) -> Room:
        """As of the last look, but a reserve that was spent since counts at once."""
        if cause := self._reserve.spent_on:
            return Room(cause.message, cause.message, wants_snapshot=True)
        return self._seen

    async def run(self) -> None:
        told = Room()
        while True:
            with contextlib.suppress(Unavailable):
                await self._look()
            room = self.room
            if room.shortage and not told.shortage:
                log.error("placing nothing new until the store has room", cause=room.shortage)
            elif room.warning and not told.warning:
                log.warning("the store is filling", cause=room.warning)
            elif told.warning and not room.warning:
                log.info("the store has room again")
            told = room
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LOOK_SECONDS):
                    await self._is_filling.wait()
            self._is_filling.clear()

    def note_written(self, size: int) -> None:
        """A small stream could go from roomy to full between two looks."""
        self._look_after_bytes -= size
        if self._look_after_bytes < 0:
            self._is_filling.set()

    def _forget_limit(self) -> None:
        self._looks = self._base_bytes = 0
        self._refill_at, self._refill_seconds = 0.0, LOOK_SECONDS

    async def _look(self) -> None:
        if self._looks % _LOOKS_A_PROBE_LASTS == 0:
            self._probe.forget()
        self._looks += 1
        journals = [info for store in self._stores if (info := await store.entries.info())]
        sizes = (info.config["max_bytes"] for info in journals if info.config["max_bytes"] > 0)
        self._look_after_bytes = min(sizes, default=math.inf) / _LOOKS_TO_FILL_A_STREAM
        banks = [info for store in self._stores for b in store.banks if (info := await b.info())]
        reserve, account = await self._reserve.stream.info(), await account_of(self._bus)
        history_answers = await self._look_at_history()
        ours = [*journals, *banks, *self._history_infos.values(), *([reserve] if reserve else [])]
        replicas = max((info.config["num_replicas"] for info in ours), default=1)
        self._used = max(account.storage // replicas, sum(info.state.bytes for info in ours))
        set_aside = sum(max(info.config["max_bytes"], 0) for info in ours)
        # One server compares a new stream with what is set aside, and a cluster also with its use.
        self._probe.taken = max(set_aside, self._used if self._bus.nats.is_clustered else 0)
        self._probe.account_limit = account.limits.max_storage // replicas

        if not self._base_bytes:
            self._base_bytes = await self._size_reserve()
        size = self._base_bytes + max((info.state.bytes for info in banks), default=0)
        if all(info.config["max_bytes"] > 0 for info in journals):
            self._reserve.spent_on = None  # their room is set aside, and its last tenth kept free
        else:
            await self._keep_reserve(size, reserve)

        found = [
            *(_of_stream(info) for info in (*journals, *banks)),
            self._of_disk(size),
            await self._of_limit(),
        ]
        self._seen = Room(
            next((room.warning for room in found if room.warning), None),
            next((room.shortage for room in found if room.shortage), None),
            any(room.wants_snapshot for room in found),
        )
        if history_answers and self._retention.max_bytes != 0:
            await self._history.set_up(self._retention, self._history_infos, self._probe)

    async def _size_reserve(self) -> int:
        size = _RESERVE_BYTES
        while size > _LEAST_RESERVE_BYTES and not await self._probe.holds(8 * size):
            size //= 2
        return size

    async def _keep_reserve(self, size: int, present: Info | None) -> None:
        now = asyncio.get_running_loop().time()
        if present and present.state.bytes >= size:
            self._reserve.spent_on = None
        elif now >= self._refill_at:
            # Running into the server's limit costs a cluster an election, so we ask first.
            missing = size - (present.state.bytes if present else 0)
            try:
                if await self._probe.holds(self._used + 2 * missing):
                    await self._reserve.fill(size)
                    self._refill_seconds = LOOK_SECONDS
                elif not present and not self._reserve.spent_on:
                    self._reserve.spent_on = StoreFull("it has no room for Wattshed's reserve")
            except StoreFull:
                self._refill_at = now + self._refill_seconds
                self._refill_seconds = min(2 * self._refill_seconds, _LONGEST_RETRY_SECONDS)

    async def _of_limit(self) -> Room:
        needed = int(self._used / _WARN_AT)
        if needed > self._probe.limit_at_least:
            await self._probe.holds(4 * needed)  # so that a growing store seldom asks
        if await self._probe.holds(needed):
            return Room()
        is_the_account = 0 < self._probe.account_limit < needed
        limit = "the account's max_file" if is_the_account else "max_file_store"
        text = (
            f"JetStream holds {format_bytes(self._used)}, over {_WARN_AT:.0%} of {limit}; "
            "free space or raise the limit"
        )
        if await self._probe.holds(int(self._used / _REFUSE_AT)):
            return Room(text, wants_snapshot=True)
        return Room(text, f"the store is full: {text}", wants_snapshot=True)

    async def _look_at_history(self) -> bool:
        """Whether its streams answer. If not, the journals' room must still be watched."""
        with contextlib.suppress(Unavailable):
            self._history_infos = await self._history.infos()
            return True
        return False

    def _of_disk(self, reserve_bytes: int) -> Room:
        if not self._folder:
            return Room()
        try:
            disk = shutil.disk_usage(self._folder)
        except OSError as error:
            return Room(f"WATTSHED_STORE_DIR cannot be read ({error.strerror}); check the path")
        if disk.free > min(_AMPLE_DISK_BYTES, disk.total * (1 - _WARN_AT)):
            return Room()
        text = f"the disk of {self._folder} has {format_bytes(disk.free)} left; free some"
        return Room(text, text if disk.free < 2 * reserve_bytes else None, wants_snapshot=True)


def _of_stream(info: Info) -> Room:
    name, most = info.config["name"], info.config["max_bytes"]
    share = info.state.bytes / most if most > 0 else 0
    text = f"the stream {name} is at {share:.0%} of its max_bytes; raise that"
    warning, shortage = (text if share > level else None for level in (_WARN_AT, _REFUSE_AT))
    return Room(warning, shortage, wants_snapshot=share > _COMPACT_AT)
