"""An append-only log of records that many may follow and whose sequence fences its writers.

An append names the sequence that its writer has read up to, and is stored only in the very next
slot. So whoever appends has seen everything before it, with no lock or lease to trust.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from wattshed._transport.connection import Disconnected
from wattshed.errors import Unavailable
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store import snapshots
from wattshed_services.store.entries import (
    FORMAT,
    Damaged,
    Entry,
    LostSlot,
    Snapshot,
    Store,
    Unreadable,
    decode_entry,
    encode,
)
from wattshed_services.store.snapshots import Draft

log = get_logger(__name__)

Record = TypeVar("Record")

_ENVELOPE_BYTES = 1_024
_READ_AHEAD = 32
_RESEND_SECONDS = 0.1


class Journal(Generic[Record]):
    """One reader's place in a journal. `writer` must be unique to this instance."""

    def __init__(self, store: Store, decoder: msgspec.msgpack.Decoder[Record], writer: str) -> None:
        self.store = store
        self.sequence = 0
        self.backlog = 0
        """Entries and records since the last snapshot: what a start would have to replay."""
        self.snapshot: Snapshot | None = None
        """The one that a start would load."""
        self.trouble: Unavailable | None = None
        """Why the last append or read has not got through."""
        self._decoder = decoder
        self._writer = writer
        self._draft: Draft | None = None
        self._appending = asyncio.Lock()

    @property
    def room(self) -> int:
        """How many bytes of records one append holds."""
        return self.store.max_bytes - _ENVELOPE_BYTES

    async def catch_up(self, apply: Callable[[Record], None], reset: Callable[[], None]) -> None:
        """Apply all that is stored past `sequence`. `reset` must empty the follower's state."""
        try:
            await self._catch_up(apply, reset)
        except Unavailable as error:
            self._note(error)
            raise
        self.trouble = None

    async def append(self, records: Sequence[bytes]) -> None:
        """Return once these encoded records are stored, or raise `LostSlot`.

        It never gives up, since an append that timed out may still be stored later.
        """
        async with self._appending:
            await self._append(Entry(FORMAT, self._writer, list(map(msgspec.Raw, records))))
            if self._draft:
                self._draft.tail.append(records)

    async def bar(self) -> None:
        """Stop every other reader, and so every other writer, until a snapshot is sealed."""
        await self._append(Entry(FORMAT, self._writer, [], bar=True))

    async def open_draft(self) -> Draft:
        """Begin a snapshot. Append once, `pin` it, write the state into it, and `seal` it."""
        bank = 1 - self.snapshot.bank if self.snapshot else 0
        return Draft(self.store, self._writer, bank, await self.store.open_bank(bank), self.room)

    def pin(self, draft: Draft | None) -> None:
        """The draft will hold the state as of now, and later appends go into its tail."""
        self._draft = draft

    async def seal(self, draft: Draft) -> None:
        """Make a draft the snapshot that readers load, and drop the entries that it stands for."""
        async with self._appending:
            if self._draft is not draft:
                raise LostSlot
            self._draft = None
            snapshot = await draft.finish(self.sequence)
            await self._append(Entry(FORMAT, self._writer, [], snapshot))
        await draft.write_manifest(snapshot)

    async def compact(self, records: Iterable[Record], *, barred: bool = False) -> None:
        """Put `records` in place of all that is stored. For a writer that can wait meanwhile."""
        draft = await self.open_draft()
        await (self.bar() if barred else self.append([]))
        self.pin(draft)
        try:
            await draft.write(map(encode, records))
            await self.seal(draft)
        finally:
            self.pin(None)

    async def _append(self, entry: Entry) -> None:
        data, was_refused = encode(entry), False
        while True:
            after = self.sequence + entry.skips
            try:
                stored = await self.store.append(data, after, entry.snapshot is not None)
            except Unavailable as error:
                stored, was_refused = False, was_refused or error.code == "store_full"
                if self._note(error):
                    log.warning("an append is not acknowledged; resending", cause=error.message)
            if stored:
                break
            with contextlib.suppress(Unavailable):
                if (last := await self.store.last()) != after:
                    if last > after and await self.store.read(after + 1) == data:
                        break
                    if not (was_refused and await self._are_spent(last)):
                        raise LostSlot
                    entry, self._draft = replace(entry, skips=last - self.sequence), None
                    if entry.snapshot:  # it names a slot that is gone
                        await self._append(replace(entry, snapshot=None))
                        raise LostSlot
                    data = encode(entry)
            await asyncio.sleep(_RESEND_SECONDS)
        self.trouble = None
        self._count(entry)

    def _note(self, error: Unavailable) -> bool:
        """Keep the cause, and say whether it is news. A lost connection may be only its effect."""
        known = self.trouble
        if known and (known.message == error.message or isinstance(error, Disconnected)):
            return False
        self.trouble = error
        return True

    async def _are_spent(self, last: int) -> bool:
        """Whether all the slots past ours are empty.

        At an account's limit, nats-server stores a message, removes it again, and then refuses it.
        """
        for slot in range(last, self.sequence, -1):
            if await self.store.read(slot) is not None:
                return False
        return last > self.sequence

    async def _catch_up(self, apply: Callable[[Record], None], reset: Callable[[], None]) -> None:
        last = await self.store.last()
        if last != self.sequence:
            self._draft = None  # its tail would lack what others have written
        if last < self.sequence:
            log.error("the journal has gone back; reading it afresh", had=self.sequence, has=last)
            self._forget(reset)
        if last and not self.sequence and (snapshot := await snapshots.marked(self.store)):
            await self._load(snapshot, apply, reset)
        while self.sequence < last:
            if obstacle := await self._read_ahead(last, apply, reset):
                if not (snapshot := await snapshots.newest(self.store, self.sequence, last)):
                    raise obstacle
                await self._load(snapshot, apply, reset)

    async def _read_ahead(
        self, last: int, apply: Callable[[Record], None], reset: Callable[[], None]
    ) -> Unavailable | None:
        """Apply the next few entries in order, or say what is in the way."""
        began, empty = self.sequence, 0
        slots = range(began + 1, min(last, began + _READ_AHEAD) + 1)
        for data in await asyncio.gather(*map(self.store.read, slots), return_exceptions=True):
            if isinstance(data, BaseException):
                raise data
            if data is None:
                empty += 1
                continue
            entry = decode_entry(data)
            if entry is None:
                log.error("skipping an entry that is not Wattshed's", sequence=self.sequence + 1)
                entry = Entry(FORMAT, "", [])
            if empty > entry.skips:
                break
            if empty < entry.skips:
                self._forget(reset)
                raise Unavailable("an entry that was read has been taken back; reading afresh")
            if entry.bar:
                return Unavailable(
                    "a restore is unfinished; wait for it, or run `wattshed restore` again"
                )
            self._apply(entry.records, apply)
            self._count(entry)
            empty = 0
        if self.sequence == began:
            return Damaged(f"entry {began + 1} is missing and no snapshot covers it")
        return None

    def _forget(self, reset: Callable[[], None]) -> None:
        reset()
        self.sequence, self.backlog, self.snapshot = 0, 0, None

    async def _load(
        self, snapshot: Snapshot, apply: Callable[[Record], None], reset: Callable[[], None]
    ) -> None:
        records = await snapshots.read_since(self.store, snapshot, self.sequence)
        if records is None:
            records = await snapshots.read_whole(self.store, snapshot)
            reset()
        self._apply(records, apply)
        self.sequence, self.backlog, self.snapshot = snapshot.sequence, 0, snapshot

    def _apply(self, records: list[msgspec.Raw], apply: Callable[[Record], None]) -> None:
        for raw in records:
            try:
                record = self._decoder.decode(raw)
            except msgspec.DecodeError as error:
                raise Unreadable(
                    f"a stored record cannot be read ({error}); "
                    "run the Wattshed that wrote it, or restore from a backup"
                ) from None
            apply(record)

    def _count(self, entry: Entry) -> None:
        self.sequence += 1 + entry.skips
        self.backlog = 0 if entry.snapshot else self.backlog + 1 + len(entry.records)
        self.snapshot = entry.snapshot or self.snapshot
