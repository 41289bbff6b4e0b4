"""Rereads a journal while its writer runs, to learn in time that it would no longer replay."""

import asyncio
import hashlib
from typing import Any

from wattshed_services.store import snapshots
from wattshed_services.store.entries import Snapshot
from wattshed_services.store.journal import Journal

SCRUB_SECONDS = 2.0

_ENTRIES_IN_A_ROUND = 64
_PARTS_IN_A_ROUND = 2


class Scrub:
    """Each round checks where a replay would begin, and a further slice of what it would read.

    A NATS server that loses data mostly loses the start of a stream, which one round finds.
    """

    def __init__(self, journal: Journal[Any]) -> None:
        self._journal = journal
        self._store = journal.store
        self._settled: Snapshot | None = None
        self._unlisted: Snapshot | None = None
        self._begin(None)

    @property
    def outdated(self) -> bool:
        """Whether the snapshot replays, but should be made anew.

        After one that an earlier release made, the purge may yet be replayed. And where a writer
        was cut off before the manifest, only the mark leads to the snapshot.
        """
        snapshot = self._journal.snapshot
        return snapshot is not None and (snapshot.tail is None or snapshot == self._unlisted)

    async def find_fault(self) -> str | None:
        """What a new reader would stumble on. It raises `Unavailable` if it cannot tell."""
        snapshot, sequence = self._journal.snapshot, self._journal.sequence
        if snapshot != self._snapshot:
            self._begin(snapshot)
        await self._store.last()  # it fails while the stream's leader is behind
        fault = await self._check_entries(snapshot.sequence + 1 if snapshot else 1, sequence)
        if snapshot and not fault:
            fault = await self._check_names(snapshot) or await self._check_parts(snapshot)
        if fault:
            self._begin(snapshot)
            newer = await snapshots.marked(self._store)
            if newer and newer.sequence > (snapshot.sequence if snapshot else 0):
                return None  # it has dropped what we were reading, as it should
        return fault

    def _begin(self, snapshot: Snapshot | None) -> None:
        self._snapshot = snapshot
        self._next_entry = self._next_part = 0
        self._digest = hashlib.sha256()

    async def _check_entries(self, first: int, last: int) -> str | None:
        start = self._next_entry if first < self._next_entry <= last else first
        self._next_entry = min(start + _ENTRIES_IN_A_ROUND, last + 1)
        slots = sorted({first, *range(start, self._next_entry)}) if first <= last else []
        found = await asyncio.gather(*map(self._store.read, slots), return_exceptions=True)
        for slot, data in zip(slots, found, strict=True):
            if isinstance(data, BaseException):
                raise data
            if data is None:
                return f"entry {slot} is missing"
        return None

    async def _check_names(self, snapshot: Snapshot) -> str | None:
        if await snapshots.marked(self._store) != snapshot:
            return "the mark that names the snapshot is missing"
        # A writer adds the manifest just after the mark, so the first round may be too early.
        settled, self._settled = self._settled == snapshot, snapshot
        manifest = await snapshots.manifest(self._store, snapshot.bank)
        is_unlisted = settled and manifest != snapshots.with_its_mark(snapshot)
        self._unlisted = snapshot if is_unlisted else None
        return None

    async def _check_parts(self, snapshot: Snapshot) -> str | None:
        bank, parts = snapshot.bank, snapshot.parts
        if self._next_part and await self._store.get_part(bank, parts[0]) is None:
            return f"part {parts[0]} of the snapshot is missing"
        for number in parts[self._next_part : self._next_part + _PARTS_IN_A_ROUND]:
            if (data := await self._store.get_part(bank, number)) is None:
                return f"part {number} of the snapshot is missing"
            self._digest.update(data)
            self._next_part += 1
        if self._next_part == len(parts):
            digest, self._digest, self._next_part = self._digest, hashlib.sha256(), 0
            if digest.hexdigest() != snapshot.sha256:
                return "the snapshot does not match its checksum"
        return None
