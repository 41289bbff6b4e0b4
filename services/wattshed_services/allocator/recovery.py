"""Rebuilds a cell from what is left of its journals, and accounts for what is not."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import msgspec

from wattshed._transport.bus import Bus
from wattshed.errors import InvalidRequest
from wattshed.units import counted
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.allocator.lenient_replay import LenientReplay
from wattshed_services.store.archive import Archive
from wattshed_services.store.backup import has_a_leader, patiently, replay
from wattshed_services.store.entries import Damaged, encode
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.jetstream import FACILITY, LEDGER, JetStreamStore, reaches_the_store
from wattshed_services.store.salvage import Gap, Records, Remnant, Salvage, salvage


class Account(msgspec.Struct):
    """Of one journal: what it was rebuilt from, what is `missing`, and what to `check`."""

    journal: str
    source: str = "it is whole"
    missing: list[str] = []
    check: list[str] = []


async def recover(
    bus: Bus, fallback: Archive | None, patience_seconds: float
) -> tuple[Archive, list[Account]]:
    """It only reads. A `fallback` stands in for a snapshot that is gone or is older."""
    bus.quorum_test = reaches_the_store
    accounts = Account(LEDGER), Account(FACILITY)
    ledger, facility = [
        await patiently(partial(_gather, bus, account, fallback), patience_seconds)
        for account in accounts
    ]
    rebuilt = LenientReplay(map(RECORDS.decode, ledger[0]))
    for record in ledger[1]:
        rebuilt.apply(RECORDS.decode(record))
    accounts[0].check = rebuilt.findings()
    settings = _rebuild_facility(*facility, rebuilt.state.facility_seen, accounts[1])

    if not any(account.missing for account in accounts):
        raise InvalidRequest(
            f"the cell {bus.options.prefix} replays whole, so there is nothing to recover",
            "conflict",
        )
    if await has_a_leader(bus):
        raise InvalidRequest(
            "an allocator is leading, and rewrites a damaged journal by itself. If it is of an "
            "older release, save `wattshed workloads -o json` to adopt later, stop it, and recover",
            "in_use",
        )
    states = (rebuilt.state.snapshot(), settings.snapshot())
    kept, changes = ([msgspec.Raw(encode(record)) for record in state] for state in states)
    return Archive(bus.options.prefix, datetime.now(UTC), kept, changes), list(accounts)


async def _gather(bus: Bus, account: Account, fallback: Archive | None) -> tuple[Records, Records]:
    """Records that fit together, and those that come after a gap."""
    store = JetStreamStore(bus, account.journal)
    try:
        return await replay(store, 0), []
    except Damaged:
        found = await salvage(store, *_SNAPSHOTS[account.journal])
    if found.barred:
        raise InvalidRequest("a restore is unfinished; run `wattshed restore` again", "conflict")
    snapshot, source = found.snapshot, "its snapshot"
    if fallback and not (snapshot and snapshot.written > fallback.taken):
        snapshot, source = Remnant(fallback.taken, getattr(fallback, account.journal)), "the backup"
        found = found._replace(gaps=list(_after_backup(found, fallback.taken)))
    if snapshot is None:
        raise InvalidRequest(
            f"no whole snapshot of the {account.journal} is left. On a cluster another replica may "
            "have one: make it lead with `nats stream cluster step-down`. Or give --backup FILE",
            "not_found",
        )
    later = counted(len(found.later), "later record")
    account.source = f"rebuilt from {source} of {_time(snapshot.written)}, and {later}"
    account.missing = [_word(gap) for gap in found.gaps] or ["only the name of the snapshot"]
    return snapshot.records, found.later


def _after_backup(found: Salvage, taken: datetime) -> Iterator[Gap]:
    for gap in found.gaps:
        if gap.until is None or gap.until > taken:
            yield gap if gap.since and gap.since > taken else gap._replace(first=None, since=taken)


def _rebuild_facility(base: Records, later: Records, seen: int, account: Account) -> FacilityState:
    state = FacilityState()
    lost: list[int] = []
    for change in map(CHANGES.decode, base):
        state.apply(change)
    for change in map(CHANGES.decode, later):
        if change.revision > state.revision:
            lost += range(state.revision + 1, change.revision)
            state.apply(change)
    lost += range(state.revision + 1, seen + 1)
    state.revision = max(state.revision, seen)
    if lost:
        which = f"revision {lost[0]}" if len(lost) == 1 else f"{len(lost):,} revisions"
        account.missing.append(which if len(lost) == 1 else f"{which}, {lost[0]} to {lost[-1]}")
        account.check.append("holds, budgets and labels: repeat the changes that are missing")
    return state


def _word(gap: Gap) -> str:
    if gap.first is None:
        which = f"the entries from the snapshot to number {gap.last:,}, if any but its mark"
    else:
        which = f"entries {gap.first:,} to {gap.last:,}"
    since = f" after {_time(gap.since)}" if gap.since else ""
    until = f" before {_time(gap.until)}" if gap.until else ""
    return f"{which}, written{since}{' and' if since and until else ''}{until}"


def _time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def _begins_ledger(part: Records) -> bool:
    return [type(RECORDS.decode(raw)) for raw in part[:2]] == [r.Epoch, r.FacilitySeen]


def _is_whole_ledger(records: Records) -> bool:
    return any(isinstance(RECORDS.decode(raw), r.Learned) for raw in reversed(records))


def _begins_facility(part: Records) -> bool:
    return bool(part) and CHANGES.decode(part[0]).settings is not None


_SNAPSHOTS = {LEDGER: (_begins_ledger, _is_whole_ledger), FACILITY: (_begins_facility, bool)}
