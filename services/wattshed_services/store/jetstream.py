"""A journal's store on JetStream: one stream of entries, and two of snapshot parts.

It reads by sequence from the stream's leader. Consumers would be faster, but stay silent for many
seconds after a server restart and leave state behind.

It never purges. A replica of nats-server 2.9.10 that replays its Raft log after a crash repeats
each purge as if it had been of the whole stream (`applyStreamEntries`, `purgeStreamOp`). A rollup
is part of a message, so it is replayed with that message or not at all, and it obeys the fence.
"""

import contextlib
import time

from wattshed._transport.connection import Connection
from wattshed.errors import Unavailable
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.entries import decode_entry
from wattshed_services.store.reserve import Reserve
from wattshed_services.store.streams import Info, StoreFull, Stream

log = get_logger(__name__)

LEDGER = "ledger"
FACILITY = "facility"

_LAG_SECONDS = 10.0


class JetStreamStore:
    """The streams `PREFIX_NAME`, `PREFIX_NAME_SNAPSHOTS` and `PREFIX_NAME_SNAPSHOTS_B`.

    They are made on first use. A write that finds the store full spends the cell's `reserve`.
    """

    def __init__(self, bus: Connection, name: str, reserve: Reserve | None = None) -> None:
        stem, subject = f"{bus.options.prefix}_{name}", f"{bus.options.prefix}.store.{name}"
        self._bus = bus
        self._reserve = reserve or Reserve(bus)
        self._entry, self._mark = f"{subject}.entry", f"{subject}.mark"
        self._part = (f"{subject}.part", f"{subject}.part_b")
        self.entries = Stream(bus, stem, self._entry, self._mark)
        self.banks = (
            Stream(bus, f"{stem}_snapshots", self._part[0]),
            Stream(bus, f"{stem}_snapshots_b", self._part[1]),
        )
        self._rolls_up: set[Stream] = set()
        self._created = ""
        self._highest = 0
        self._behind_since: float | None = None

    @property
    def max_bytes(self) -> int:
        # An entry is read back as base64, which must fit in a message too.
        return self._bus.max_bytes * 3 // 4 - 1_024

    async def append(self, data: bytes, after: int, mark: bool) -> bool:
        subject = self._mark if mark else self._entry
        stored = await self._publish(self.entries, subject, data, after, mark)
        if stored:
            self._highest = max(self._highest, after + 1)
        return stored

    async def last(self) -> int:
        known = self._highest
        info = await self._open(self.entries)
        self._check_not_behind(info.created, info.state.last_seq, known)
        return info.state.last_seq

    async def read(self, sequence: int) -> bytes | None:
        message = await self.entries.get(seq=sequence)
        return message.data if message else None

    async def last_mark(self) -> bytes | None:
        mark = await self.entries.get(last_by_subj=self._mark)
        if mark is None or decode_entry(mark.data):
            return mark.data if mark else None
        # A stray message on this subject must not hide the snapshot before it.
        newest, start = None, 1
        while mark := await self.entries.get(seq=start, next_by_subj=self._mark):
            newest, start = mark.data if decode_entry(mark.data) else newest, mark.seq + 1
        return newest

    async def open_bank(self, bank: int) -> int:
        for stream in (self.entries, self.banks[bank]):
            info = await self._open(stream)
            self._rolls_up.discard(stream)
            if await self._allow_rollups(stream, info):
                self._rolls_up.add(stream)
        return info.state.last_seq

    async def put_part(self, bank: int, data: bytes, after: int, first: bool) -> bool:
        return await self._publish(self.banks[bank], self._part[bank], data, after, first)

    async def get_part(self, bank: int, number: int | None) -> bytes | None:
        stream = self.banks[bank]
        if number is None:
            info = await stream.info()
            number = info.state.last_seq if info else 0
        message = await stream.get(seq=number) if number else None
        return message.data if message else None

    async def _publish(
        self, stream: Stream, subject: str, data: bytes, after: int, roll_up: bool
    ) -> bool:
        try:
            return await stream.publish(subject, data, after, roll_up and stream in self._rolls_up)
        except StoreFull as error:
            await self._reserve.spend(error)
            raise

    async def _open(self, stream: Stream) -> Info:
        if (info := await stream.info()) is None:
            # A cluster makes a stream only while all its servers are up, so none is left for later.
            for bank in self.banks if stream is self.entries else ():
                await self._open(bank)
            info = await stream.create()
        if not info.has_quorum:
            raise Unavailable(
                f"the stream {stream.name} has no leader that most NATS servers can reach"
            )
        return info

    async def _allow_rollups(self, stream: Stream, info: Info) -> bool:
        """Whether a stream takes rollups. One that an earlier release made is changed to.

        A replica that met a rollup before the new setting would reject it, and part ways with the
        others. So the setting changes only while all are up, and counts from the next snapshot.
        """
        if info.config.get("allow_rollup_hdrs"):
            return True
        if info.is_on_every_replica:
            await stream.update(info.config | {"allow_rollup_hdrs": True})
        return not info.cluster.replicas

    def _check_not_behind(self, created: str, last: int, known: int) -> None:
        """A stream's new leader may answer before it has applied all that was acknowledged.

        Believing it would make a follower forget holds. Only if it lasts were entries really lost.
        """
        if last < known and created == self._created:
            self._behind_since = self._behind_since or time.monotonic()
            if time.monotonic() - self._behind_since < _LAG_SECONDS:
                raise Unavailable(f"the stream {self.entries.name} is still catching up")
        self._created, self._highest, self._behind_since = created, last, None


async def reaches_the_store(bus: Connection) -> bool:
    """The test of a server for those who need JetStream, and may ask it."""
    with contextlib.suppress(Unavailable):
        info = await JetStreamStore(bus, LEDGER).entries.info()
        return info is None or info.has_quorum
    return False


def warn_if_unsynced(bus: Connection) -> None:
    version = bus.nats.connected_server_version
    if (version.major, version.minor) < (2, 10):
        log.warning(
            "this nats-server cannot sync each write, so a power loss can lose acknowledged "
            "writes; use 2.10 or newer with sync_interval: always"
        )
