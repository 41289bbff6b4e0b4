from unittest import mock

import pytest

from tests.support.jetstream import stream_api
from tests.support.journals import compact_as_format_1_did, make_streams_as_format_1_did
from wattshed import Unavailable
from wattshed_services.store.entries import LostSlot, encode
from wattshed_services.store.scrub import Scrub
from wattshed_services.store.snapshots import Draft

pytestmark = pytest.mark.faults

STREAM = "WATTSHED_LEDGER"
BANKS = f"{STREAM}_SNAPSHOTS", f"{STREAM}_SNAPSHOTS_B"
MARKS = "wattshed.store.ledger.mark"


async def held(bus, *streams):
    return [(await stream_api(bus, "INFO", stream))["state"]["messages"] for stream in streams]


async def test_a_snapshot_stands_for_the_entries_that_are_dropped(opened, bus):
    writer, behind = await opened(), await opened()
    await writer.write("first")
    await behind.read()
    for round_ in range(3):
        await writer.write(bytes([round_]) * 200_000)
        await writer.compact()
    await writer.write("last")

    # A bank has the parts of one snapshot, its tail and its manifest.
    assert await held(bus, STREAM, *BANKS) == [2, 3 + 2, 2 + 2]
    assert await behind.read() == (await opened()).records == writer.records
    assert behind.journal.backlog == writer.journal.backlog == 2


async def test_nothing_is_ever_purged(opened, bus):
    asked = await bus.nats.subscribe("$JS.API.STREAM.PURGE.>")
    writer = await opened()
    for _ in range(3):
        await writer.write("a")
        await writer.compact()
    assert (await held(bus, STREAM), asked.pending_msgs) == ([1], 0)


@pytest.mark.parametrize("read_until", range(4))
async def test_a_follower_that_is_behind_by_the_tail_keeps_its_state(opened, read_until):
    writer, follower = await opened(), await opened()
    await writer.write("in the snapshot")
    draft = await writer.draft()
    for number, records in enumerate([("a", "b"), (), ("c",), None]):
        if number == read_until:
            await follower.read()
        if records is not None:
            await writer.write(*records)
    await writer.journal.seal(draft)

    await follower.journal.catch_up(follower.records.append, lambda: pytest.fail("it was reset"))
    assert follower.records == (await opened()).records == ["in the snapshot", "a", "b", "c"]


async def test_a_deposed_writer_cannot_name_its_snapshot(opened):
    deposed = await opened()
    await deposed.write("a")
    draft = await deposed.draft()
    await (await opened()).write("b")
    with pytest.raises(LostSlot):
        await deposed.journal.seal(draft)
    assert (await opened()).records == ["a", "b"]


async def test_a_draft_is_void_once_its_writer_has_read_anothers_entry(opened):
    slow = await opened()
    draft = await slow.draft()
    await (await opened()).write("not in its tail")
    await slow.read()
    with pytest.raises(LostSlot):
        await slow.journal.seal(draft)
    assert (await opened()).records == ["not in its tail"]


async def test_a_deposed_writer_cannot_empty_the_bank_that_is_now_in_use(opened):
    frozen = await opened()
    draft = await frozen.journal.open_draft()
    await frozen.write("a")
    await (await opened()).compact()
    with pytest.raises(Unavailable, match="another writer"):
        await draft.write([encode("a")])
    assert (await opened()).records == ["a"]


@pytest.mark.parametrize("later", [[], ["b"]])
async def test_a_snapshot_is_found_without_its_mark(opened, bus, later):
    writer = await opened()
    for record in "xa":
        await writer.write(record)
        await writer.compact()
    for record in later:
        await writer.write(record)
    await stream_api(bus, "PURGE", STREAM, filter=MARKS)
    assert (await opened()).records == ["x", "a", *later]


async def test_a_damaged_snapshot_is_not_loaded(opened, bus):
    writer = await opened()
    await writer.write("a")
    await writer.compact()
    await stream_api(bus, "PURGE", BANKS[0])
    with pytest.raises(Unavailable, match="wattshed recover"):
        await opened()


@pytest.mark.parametrize(
    ("stream", "what", "fault"),
    [
        (STREAM, {}, "entry 3 is missing"),
        (STREAM, {"filter": MARKS}, "entry 3 is missing"),
        (STREAM, {"filter": "wattshed.store.ledger.entry"}, "entry 4 is missing"),
        (BANKS[0], {}, "part 1 of the snapshot is missing"),
        (BANKS[0], {"seq": 2}, "part 1 of the snapshot is missing"),
    ],
)
async def test_a_scrub_finds_what_is_lost_and_a_new_snapshot_mends_it(
    opened, bus, stream, what, fault
):
    writer = await opened()
    await writer.write("a")
    await writer.compact()
    await writer.write("b")
    scrub = Scrub(writer.journal)
    assert await scrub.find_fault() is None
    await stream_api(bus, "PURGE", stream, **what)
    assert await scrub.find_fault() == fault
    await writer.compact()
    assert [await scrub.find_fault() for _ in range(3)] == [None] * 3
    assert (await opened()).records == ["a", "b"]


async def test_a_writer_that_is_cut_off_before_the_manifest_has_lost_nothing(opened, monkeypatch):
    writer = await opened()
    await writer.write("a")
    with monkeypatch.context() as patch:
        patch.setattr(Draft, "write_manifest", mock.AsyncMock(side_effect=Unavailable("cut off")))
        with pytest.raises(Unavailable):
            await writer.compact()
    scrub = Scrub(writer.journal)
    assert [await scrub.find_fault() for _ in range(2)] == [None] * 2
    assert scrub.outdated
    await writer.compact()
    assert not scrub.outdated


async def test_a_scrub_takes_anothers_snapshot_for_no_fault(opened):
    behind = await opened()
    await behind.write("a")
    await (await opened()).compact()
    assert await Scrub(behind.journal).find_fault() is None


async def test_streams_of_the_first_release_are_compacted_too(opened, bus):
    await make_streams_as_format_1_did(bus)
    writer = await opened()
    await writer.write("a")
    await compact_as_format_1_did(bus, writer.store, map(encode, writer.records))
    await writer.read()
    assert Scrub(writer.journal).outdated
    for _ in range(2):
        await writer.compact()
    assert not Scrub(writer.journal).outdated
    assert await held(bus, STREAM, *BANKS) == [1, 3, 3]
    assert (await opened()).records == ["a"]
