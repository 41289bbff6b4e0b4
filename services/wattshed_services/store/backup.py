"""Copies a cell's journals out while it runs, and into a cell that is empty."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec

from wattshed import subjects
from wattshed._transport.bus import Bus
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.messages import Listing
from wattshed_services.store.archive import Archive
from wattshed_services.store.entries import LostSlot, Store, decode_entry
from wattshed_services.store.history import Lane
from wattshed_services.store.history_streams import HistoryStreams, Retention
from wattshed_services.store.jetstream import FACILITY, LEDGER, JetStreamStore, reaches_the_store
from wattshed_services.store.journal import Journal
from wattshed_services.store.probe import Probe
from wattshed_services.store.streams import account_of

T = TypeVar("T")

_OPAQUE = msgspec.msgpack.Decoder(msgspec.Raw)
_RETRY_SECONDS = 0.2
_SECONDS_FOR_A_RECORD = 0.001


async def back_up(bus: Bus, patience_seconds: float, *, with_history: bool = False) -> Archive:
    bus.quorum_test = reaches_the_store
    taken, cell = datetime.now(UTC), bus.options.prefix
    # The ledger first: an allocator waits until the facility has every revision that it names.
    ledger = await replay(JetStreamStore(bus, LEDGER), patience_seconds)
    facility = await replay(JetStreamStore(bus, FACILITY), patience_seconds)
    if not ledger and not facility:
        raise InvalidRequest(
            f"the cell {cell} has stored nothing; check --nats and --prefix", "not_found"
        )
    # The history last: what has left the ledger since is in its streams by now.
    streams = HistoryStreams(bus)
    lanes = [
        await patiently(partial(_read_history, streams, lane), patience_seconds)
        for lane in (Lane if with_history else ())
    ]
    return Archive(cell, taken, ledger, facility, lanes)


async def _read_history(streams: HistoryStreams, lane: Lane) -> list[bytes]:
    if (info := await streams.streams[lane].info()) is None:
        return []
    found = streams.read(lane, info.state.first_seq, info.state.last_seq)
    return [data async for some in found for _, data in some]


async def _restore_history(bus: Bus, lanes: list[list[bytes]], patience_seconds: float) -> None:
    """A restore that is run again stores a second copy, which the index drops."""
    streams, retention = HistoryStreams(bus), Retention.wanted()
    if any(lanes) and retention.max_bytes != 0:
        replicas = 3 if bus.nats.is_clustered else 1
        probe = Probe(bus, (await account_of(bus)).limits.max_storage // replicas)
        await streams.set_up(retention, await streams.infos(), probe)
        for lane, messages in zip(Lane, lanes, strict=True):
            for data in messages:
                await patiently(partial(streams.publish, lane, data), patience_seconds)


async def restore_into(
    bus: Bus, archive: Archive, patience_seconds: float, *, over_damage: bool = False
) -> None:
    """The ledger is barred first and opened last, so no allocator runs on half of a restore."""
    bus.quorum_test = reaches_the_store
    stores = JetStreamStore(bus, LEDGER), JetStreamStore(bus, FACILITY)
    ledger, facility = map(_journal, stores)
    ledger.sequence = await patiently(stores[0].last, patience_seconds)
    facility.sequence = await patiently(stores[1].last, patience_seconds)
    used = ledger.sequence or facility.sequence
    if used and not over_damage and not await _is_barred(stores[0], ledger.sequence):
        raise await _in_use(bus)
    try:
        for journal in (ledger, facility):
            await asyncio.wait_for(journal.bar(), patience_seconds)
        await _restore_history(bus, archive.history, patience_seconds)
        for journal, records in ((facility, archive.facility), (ledger, archive.ledger)):
            async with asyncio.timeout(patience_seconds + _SECONDS_FOR_A_RECORD * len(records)):
                await journal.compact(records, barred=True)
    except LostSlot:
        raise InvalidRequest(
            "a service or another restore wrote to the cell meanwhile; stop it, and restore again",
            "conflict",
        ) from None
    except (Unavailable, TimeoutError) as error:
        cause = str(error) or ledger.trouble or facility.trouble or "JetStream is too slow"
        raise Unavailable(
            f"the restore is unfinished ({cause}); "
            "check that the bus is up and has room, and restore again"
        ) from None


def _journal(store: Store) -> Journal[msgspec.Raw]:
    return Journal(store, _OPAQUE, f"restore-{uuid.uuid4().hex}")


async def replay(store: Store, patience_seconds: float) -> list[msgspec.Raw]:
    journal = _journal(store)
    records: list[msgspec.Raw] = []
    await patiently(lambda: journal.catch_up(records.append, records.clear), patience_seconds)
    return records


async def patiently(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    while True:
        try:
            return await attempt()
        except Unavailable:
            if clock() > deadline:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _is_barred(store: Store, last: int) -> bool:
    """Whether an earlier restore was left unfinished."""
    entry = decode_entry(await store.read(last)) if last else None
    return entry is not None and entry.bar


async def has_a_leader(bus: Bus) -> bool:
    with contextlib.suppress(Unavailable):
        await bus.request(subjects.RECENT, Listing(limit=1))
        return True
    return False


async def _in_use(bus: Bus) -> InvalidRequest:
    state = "has a live allocator" if await has_a_leader(bus) else "is not empty"
    return InvalidRequest(
        f"the cell {bus.options.prefix} {state}; restore into a new store or another --prefix, "
        "before any service starts there",
        "in_use",
    )
