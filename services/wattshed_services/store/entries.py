"""What a journal stores, and what it needs of the place where it is stored."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec

from wattshed.errors import Unavailable, WattshedError

FORMAT = 2
BANKS = (0, 1)
"""Snapshots go to two banks in turn, so that writing one never touches the one in use."""

encode = msgspec.msgpack.Encoder().encode


class LostSlot(Exception):
    """Another writer has appended. Whatever was not acknowledged before must be discarded."""


class Unreadable(WattshedError):
    """Stored state that this release cannot open. Going on without it would lose data."""

    default_code = "unreadable"


class Damaged(Unavailable):
    """Part of a journal is not there. A writer that is still running may yet replace it."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault}; if this lasts, see `wattshed recover`", "damaged")


class Store(Protocol):
    """A journal's entries, and the banks of its snapshots. Any call may raise `Unavailable`.

    Nothing is dropped except by a write that names the number before it. So a deposed writer
    can no more drop data than add to it.
    """

    @property
    def max_bytes(self) -> int: ...

    async def append(self, data: bytes, after: int, mark: bool) -> bool:
        """Store in slot `after + 1` if that is next. Only True says anything certain.

        A `mark` names a snapshot of all earlier entries, which the store may then drop.
        """

    async def last(self) -> int: ...

    async def read(self, sequence: int) -> bytes | None: ...

    async def last_mark(self) -> bytes | None: ...

    async def open_bank(self, bank: int) -> int:
        """Make a bank ready for a snapshot, and give the number of its last part."""

    async def put_part(self, bank: int, data: bytes, after: int, first: bool) -> bool:
        """Store as part `after + 1` if that is next. The `first` may drop all earlier parts."""

    async def get_part(self, bank: int, number: int | None) -> bytes | None:
        """With no number, the last."""


class Tail(msgspec.Struct, frozen=True):
    """A snapshot's last `parts` repeat the entries that were appended while it was written.

    `records` has the number of records in each of those entries. A follower that is only that
    far behind reads the tail, and keeps the state that it has.
    """

    parts: int
    sha256: str
    records: tuple[int, ...]


class Snapshot(msgspec.Struct, frozen=True):
    """The records in `parts` stand for all entries up to `sequence`."""

    sequence: int
    parts: tuple[int, ...]
    sha256: str
    bank: int = 0
    tail: Tail | None = None


class _Version(msgspec.Struct):
    format: int


class Entry(_Version, omit_defaults=True):
    """One append, or one part of a snapshot. Only a later snapshot leads past a `bar`.

    A `snapshot` is named twice: by a mark among the entries, and by a manifest in its own bank.
    `skips` counts the empty slots just before it, which the server spent on writes that it refused.
    """

    writer: str
    records: list[msgspec.Raw]
    snapshot: Snapshot | None = None
    bar: bool = False
    skips: int = 0


def decode_entry(data: bytes | None) -> Entry | None:
    """None for bytes that no Wattshed wrote."""
    try:
        version = msgspec.msgpack.decode(data or b"", type=_Version).format
        if version > FORMAT:
            raise Unreadable(
                f"the stored state has format {version}, and this release reads up to {FORMAT}; "
                "run the newer Wattshed that wrote it"
            )
        return msgspec.msgpack.decode(data or b"", type=Entry)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def batches(items: Iterable[bytes], room: int) -> Iterator[list[bytes]]:
    """Runs of items of at most `room` bytes, or of one item. There is always at least one run."""
    batch: list[bytes] = []
    size = 0
    for item in items:
        if batch and size + len(item) > room:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item)
    yield batch
