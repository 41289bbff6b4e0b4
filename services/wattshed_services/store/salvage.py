"""Gathers what is left of a journal that no longer replays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from wattshed_services.store.entries import decode_entry
from wattshed_services.store.jetstream import JetStreamStore
from wattshed_services.store.streams import Stream

Records = list[msgspec.Raw]


@dataclass
class Remnant:
    """Consecutive parts from the start of a snapshot. A manifest tells its `sequence`."""

    written: datetime
    records: Records = field(default_factory=list)
    sequence: int | None = None


class Gap(NamedTuple):
    """Entries that are gone. `first` is unknown where the snapshot before them has no manifest."""

    first: int | None
    last: int
    since: datetime | None
    until: datetime | None


class Salvage(NamedTuple):
    snapshot: Remnant | None
    later: Records
    gaps: list[Gap]
    barred: bool


async def salvage(
    store: JetStreamStore, begins: Callable[[Records], bool], is_whole: Callable[[Records], bool]
) -> Salvage:
    """The newest whole snapshot, and the entries that remain.

    Only the owner of the records can tell which part `begins` a snapshot, and when one `is_whole`.
    """
    remnants = [r for bank in store.banks for r in await _remnants(bank, begins)]
    whole = (remnant for remnant in remnants if is_whole(remnant.records))
    snapshot = max(whole, key=lambda remnant: remnant.written, default=None)
    read, since = (snapshot.sequence, snapshot.written) if snapshot else (0, None)
    later: Records = []
    gaps, barred = [], False
    async for message in store.entries.messages():
        if read is not None and message.seq <= read:
            continue
        if message.seq > (read or 0) + 1:
            gaps.append(
                Gap(None if read is None else read + 1, message.seq - 1, since, message.time)
            )
        if entry := decode_entry(message.data):
            later += entry.records
            barred = entry.bar
        read, since = message.seq, message.time
    if (last := await store.last()) > (read or 0):
        gaps.append(Gap(None if read is None else read + 1, last, since, None))
    return Salvage(snapshot, later, gaps, barred)


async def _remnants(bank: Stream, begins: Callable[[Records], bool]) -> list[Remnant]:
    remnants: list[Remnant] = []
    continues: tuple[str, int] | None = None
    async for message in bank.messages():
        part = decode_entry(message.data)
        if part and not part.snapshot and begins(part.records):
            remnants.append(Remnant(message.time))
        elif not part or continues != (part.writer, message.seq):
            continue
        remnants[-1].records += part.records
        remnants[-1].sequence = part.snapshot.sequence if part.snapshot else None
        continues = part.writer, message.seq + 1
    return remnants
