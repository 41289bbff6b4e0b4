import asyncio
import errno
import os
import stat

import pytest

from tests.support.command import command
from tests.support.jetstream import fill_store, stream_api
from tests.support.journals import ListJournal
from wattshed import Unavailable
from wattshed_services.store import backup
from wattshed_services.store.entries import LostSlot
from wattshed_services.store.jetstream import FACILITY, LEDGER
from wattshed_services.store.snapshots import Draft

LEDGER_RECORDS = [bytes([i]) * 200_000 for i in range(3)] + [{"after": "the snapshot"}]
FACILITY_RECORDS = ["a hold", 7]


def without_epochs(records):
    """A restore adds one, for the ledger's new id."""
    return [record for record in records if not isinstance(record, list)]


@pytest.fixture
def wattshed(nats_server):
    return lambda *words: command(nats_server, *words)


@pytest.fixture
def contents(connect):
    async def contents(prefix):
        bus = await connect(prefix=prefix)
        ledger, facility = [await ListJournal(bus, name).read() for name in (LEDGER, FACILITY)]
        return [without_epochs(ledger), facility]

    return contents


@pytest.fixture
async def journals(connect):
    bus = await connect()
    ledger, facility = ListJournal(bus, LEDGER), ListJournal(bus, FACILITY)
    await asyncio.gather(ledger.read(), facility.read())
    await ledger.write(*LEDGER_RECORDS[:3])
    await ledger.compact()
    await ledger.write(*LEDGER_RECORDS[3:])
    await facility.write(*FACILITY_RECORDS)
    return ledger, facility


@pytest.fixture
async def file(journals, wattshed, tmp_path):
    path = tmp_path / "backups" / "cell.backup"
    path.parent.mkdir()
    summary = (await wattshed("backup", path, "-o", "json")).json()
    assert (summary["ledger_records"], summary["facility_records"]) == (4, 2)
    return path


async def test_both_journals_round_trip_as_opaque_records(file, wattshed, contents):
    done = await wattshed("restore", file, "--prefix", "copy")
    assert done.status == 0
    assert "restored the cell wattshed as of" in done.out
    assert await contents("copy") == [LEDGER_RECORDS, FACILITY_RECORDS]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_the_facility_is_never_behind_the_ledger(
    journals, file, wattshed, contents, monkeypatch
):
    ledger, facility = journals
    read, loop = backup.replay, asyncio.get_running_loop()

    async def change():
        await facility.write("revision 9")
        await ledger.write("honours revision 9")

    async def read_amid_changes(*journal):
        records = await read(*journal)
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(change(), loop))
        return records

    monkeypatch.setattr(backup, "replay", read_amid_changes)
    await wattshed("backup", file)
    await wattshed("restore", file, "--prefix", "copy")
    assert await contents("copy") == [LEDGER_RECORDS, [*FACILITY_RECORDS, "revision 9"]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "damaged or cut short"),
        (lambda data: data[:20], "damaged or cut short"),
        (lambda data: data[:9_000] + b"!" + data[9_001:], "damaged or cut short"),
        (lambda data: data.replace(b"backup 2", b"backup 3", 1), "has format 3"),
        (lambda data: b"nodes: []\n", "is no Wattshed backup"),
        (lambda data: b"", "is no Wattshed backup"),
    ],
)
async def test_a_damaged_or_newer_file_restores_nothing(file, wattshed, contents, spoil, cause):
    file.write_bytes(spoil(file.read_bytes()))
    done = await wattshed("restore", file, "--prefix", "copy")
    assert (done.status, cause in done.err) == (2, True), done.err
    assert await contents("copy") == [[], []]


@pytest.mark.parametrize("name", [LEDGER, FACILITY])
async def test_a_cell_that_is_not_empty_is_left_alone(file, wattshed, connect, contents, name):
    journal = ListJournal(await connect(prefix="copy"), name)
    await journal.read()
    await journal.write("theirs")
    done = await wattshed("restore", file, "--prefix", "copy")
    assert (done.status, "the cell copy is not empty" in done.err) == (2, True)
    assert sorted(await contents("copy")) == [[], ["theirs"]]


@pytest.mark.parametrize("failing", [1, 3], ids=[FACILITY, LEDGER])
async def test_a_failed_restore_bars_the_cell_until_it_is_repeated(
    file, wattshed, connect, contents, monkeypatch, failing
):
    early = ListJournal(await connect(prefix="copy"))
    await early.read()
    write, calls = Draft.write, []

    async def fail(*snapshot):
        calls.append(await write(*snapshot))
        if len(calls) == failing:
            raise Unavailable("the bus went away")
        return calls[-1]

    monkeypatch.setattr(Draft, "write", fail)
    done = await wattshed("restore", file, "--prefix", "copy")
    assert (done.status, "unfinished (the bus went away)" in done.err) == (3, True)
    with pytest.raises(LostSlot):
        await early.write("an allocator's epoch")
    with pytest.raises(Unavailable, match="a restore is unfinished"):
        await early.read()

    assert (await wattshed("restore", file, "--prefix", "copy")).status == 0
    assert await contents("copy") == [LEDGER_RECORDS, FACILITY_RECORDS]
    assert without_epochs(await early.read()) == LEDGER_RECORDS


async def test_a_restore_into_a_full_store_gives_up(file, wattshed, nats_server, connect, contents):
    nats_server.kill()
    nats_server.configure(jetstream="max_file_store: 4MB")
    nats_server.start()
    await contents("copy")
    bus = await connect()
    await fill_store(bus)
    done = await wattshed("restore", file, "--prefix", "copy", "--timeout", "0.3")
    assert (done.status, "has room, and restore again" in done.err) == (3, True)
    await stream_api(bus, "DELETE", "FILLER")
    assert (await wattshed("restore", file, "--prefix", "copy")).status == 0


async def test_a_backup_that_fails_keeps_the_one_before(journals, file, wattshed, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = file.read_bytes()
    assert "has stored nothing" in (await wattshed("backup", file, "--prefix", "typo")).err
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in (await wattshed("backup", file)).err
    assert [path.read_bytes() for path in file.parent.iterdir()] == [before]


async def test_a_backup_replaces_nothing_but_a_backup(journals, wattshed, tmp_path):
    (tmp_path / "hall.yaml").write_text("nodes: []\n")
    for target, cause in (
        (tmp_path / "hall.yaml", "is no Wattshed backup"),
        (tmp_path, "is no Wattshed backup"),
        (tmp_path / "missing" / "file", "folder does not exist"),
    ):
        done = await wattshed("backup", target)
        assert (done.status, cause in done.err) == (2, True)
    assert (tmp_path / "hall.yaml").read_text() == "nodes: []\n"
