"""Writes a snapshot into a bank, finds the newest, and reads it."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from wattshed.errors import Unavailable
from wattshed_services.store.entries import (
    BANKS,
    FORMAT,
    Damaged,
    Entry,
    Snapshot,
    Store,
    Tail,
    batches,
    decode_entry,
    encode,
)

_PART_BYTES = 256 << 10


class Draft:
    """A snapshot that is being written. It counts for nothing until `Journal.seal` names it.

    Its first part empties the bank. That is safe once an append made after `open_bank` has shown
    that the snapshot in use is in the other bank: whoever writes here later breaks the numbering.
    """

    def __init__(self, store: Store, writer: str, bank: int, after: int, room: int) -> None:
        self._store, self._writer, self._bank, self._last = store, writer, bank, after
        self._room = min(room, _PART_BYTES)
        self._parts: list[int] = []
        self._digest = hashlib.sha256()
        self.size_bytes = 0
        self.tail: list[Sequence[bytes]] = []
        """The records of each entry that has been appended since the state was captured."""

    async def write(self, records: Iterable[bytes]) -> str:
        """Store records and read them back. Gives the SHA-256 of their parts."""
        digest = hashlib.sha256()
        for batch in batches(records, self._room):
            data = encode(Entry(FORMAT, self._writer, [msgspec.Raw(record) for record in batch]))
            await self._put(data)
            if await self._store.get_part(self._bank, self._last) != data:
                raise Unavailable("a part of the snapshot did not read back as it was written")
            self._parts.append(self._last)
            self._digest.update(data)
            digest.update(data)
            self.size_bytes += len(data)
        return digest.hexdigest()

    async def finish(self, sequence: int) -> Snapshot:
        """Add the tail. Nothing may be appended between this and the mark."""
        body = len(self._parts)
        sha256 = await self.write(record for entry in self.tail for record in entry)
        tail = Tail(len(self._parts) - body, sha256, tuple(map(len, self.tail)))
        return Snapshot(sequence, tuple(self._parts), self._digest.hexdigest(), self._bank, tail)

    async def write_manifest(self, named: Snapshot) -> None:
        await self._put(encode(Entry(FORMAT, self._writer, [], with_its_mark(named))))

    async def _put(self, data: bytes) -> None:
        if not await self._store.put_part(self._bank, data, self._last, first=not self._parts):
            raise Unavailable("another writer has begun a snapshot")
        self._last += 1


def with_its_mark(snapshot: Snapshot) -> Snapshot:
    """A mark holds no records, so once it is stored its snapshot stands for it too."""
    tail = snapshot.tail and replace(snapshot.tail, records=(*snapshot.tail.records, 0))
    return replace(snapshot, sequence=snapshot.sequence + 1, tail=tail)


async def marked(store: Store) -> Snapshot | None:
    entry = decode_entry(await store.last_mark())
    return entry.snapshot if entry else None


async def manifest(store: Store, bank: int) -> Snapshot | None:
    entry = decode_entry(await store.get_part(bank, None))
    return entry.snapshot if entry else None


async def newest(store: Store, after: int, last: int) -> Snapshot | None:
    """One that leads past the entry `after`: by its mark, or by its manifest if that is lost."""
    if (snapshot := await marked(store)) and snapshot.sequence > after:
        return snapshot
    manifests = [await manifest(store, bank) for bank in BANKS]
    # One from past the last entry belongs to a journal that has been deleted since.
    ours = (snapshot for snapshot in manifests if snapshot and after < snapshot.sequence <= last)
    return max(ours, key=lambda snapshot: snapshot.sequence, default=None)


async def read_whole(store: Store, snapshot: Snapshot) -> list[msgspec.Raw]:
    return await _read(store, snapshot.bank, snapshot.parts, snapshot.sha256)


async def read_since(store: Store, snapshot: Snapshot, sequence: int) -> list[msgspec.Raw] | None:
    """The records of the entries after `sequence`, if the tail reaches back that far."""
    tail, behind = snapshot.tail, snapshot.sequence - sequence
    if tail is None or behind > len(tail.records):
        return None
    records = await _read(store, snapshot.bank, snapshot.parts[-tail.parts :], tail.sha256)
    return records[sum(tail.records[:-behind]) :]


async def _read(store: Store, bank: int, numbers: Sequence[int], sha256: str) -> list[msgspec.Raw]:
    parts = [await store.get_part(bank, number) or b"" for number in numbers]
    if hashlib.sha256(b"".join(parts)).hexdigest() != sha256:
        raise Damaged("the snapshot was replaced while being read, or is damaged")
    return [record for part in filter(None, map(decode_entry, parts)) for record in part.records]
