import asyncio
import os
import signal

import msgspec
import pytest
from structlog.testing import capture_logs

from tests.support.jetstream import fill_store, stream_api
from tests.support.journals import ListJournal
from tests.support.processes import NatsServer
from tests.support.waiting import eventually
from wattshed import BusOptions, InvalidRequest, Unavailable
from wattshed._transport.bus import Bus
from wattshed_services.store import jetstream, streams
from wattshed_services.store.entries import FORMAT, Entry, LostSlot, Unreadable, batches, encode
from wattshed_services.store.jetstream import JetStreamStore

STREAM = "WATTSHED_LEDGER"


async def test_a_follower_reads_what_was_appended_in_order(opened):
    writer, follower = await opened(), await opened()
    for number in range(70):
        await writer.write(number, -number)
    assert await follower.read() == [n for number in range(70) for n in (number, -number)]
    assert follower.journal.sequence == 70


async def test_cells_and_journals_do_not_share_entries(opened, connect):
    await (await opened()).write("ours")
    assert await ListJournal(await connect(prefix="other")).read() == []
    assert (await opened(name=jetstream.FACILITY)).records == []


async def test_the_stream_never_drops_an_entry_by_itself(opened, bus):
    await opened()
    config = (await stream_api(bus, "INFO", STREAM))["config"]
    assert (config["max_age"], config["discard"], config["storage"]) == (0, "new", "file")


@pytest.mark.parametrize("before", [[], ["earlier"]])
async def test_a_writer_that_has_not_read_everything_is_fenced_off(opened, before):
    first = await opened()
    for record in before:
        await first.write(record)
    second = await opened()
    await first.write("first")
    with pytest.raises(LostSlot):
        await second.write("second")
    assert await second.read() == [*before, "first"]
    await second.write("second")
    assert await first.read() == [*before, "first", "second"]


@pytest.mark.parametrize("stored", [True, False])
async def test_an_append_with_an_unknown_outcome_is_stored_once(opened, stored):
    class Unsure(JetStreamStore):
        failed = False

        async def append(self, *append):
            if self.failed:
                return await super().append(*append)
            self.failed = True
            if stored:
                await super().append(*append)
            raise Unavailable("no answer")

    await (await opened(store=Unsure)).write("once")
    assert (await opened()).records == ["once"]


async def test_an_append_that_timed_out_and_is_stored_later_counts_once(
    opened, nats_server, monkeypatch
):
    writer = await opened()
    monkeypatch.setattr(streams, "_TIMEOUT_SECONDS", 0.05)
    nats_server.signal(signal.SIGSTOP)
    await asyncio.to_thread(os.waitpid, nats_server.child.pid, os.WUNTRACED)
    with capture_logs() as logs:
        append = asyncio.create_task(writer.write("once"))
        await eventually(lambda: logs)
    monkeypatch.undo()
    nats_server.signal(signal.SIGCONT)
    await append
    assert (await opened()).records == ["once"]


async def test_an_append_outlasts_a_killed_server(opened, nats_server):
    writer = await opened()
    await writer.write("before")
    nats_server.kill()
    append = asyncio.create_task(writer.write("during"))
    await asyncio.to_thread(nats_server.start)
    await append
    assert (await opened()).records == ["before", "during"]


async def test_a_full_store_holds_an_append_back_until_there_is_room(nats_server, connect):
    nats_server.kill()
    nats_server.configure(jetstream="max_file_store: 2MB")
    nats_server.start()
    bus = await connect()
    writer = ListJournal(bus)
    await writer.read()
    await writer.write("before")
    await fill_store(bus)
    with capture_logs() as logs:
        append = asyncio.create_task(writer.write("waits"))
        await eventually(lambda: logs)
    assert "has reached its max_file_store" in logs[0]["cause"]
    assert await ListJournal(bus).read() == ["before"]
    await stream_api(bus, "DELETE", "FILLER")
    await append
    assert await ListJournal(bus).read() == ["before", "waits"]


async def test_the_largest_append_reads_back(opened):
    writer = await opened()
    largest = bytes(writer.journal.room - 5)
    assert len(encode(largest)) == writer.journal.room
    draft = await writer.draft()
    await writer.write(largest)
    await writer.journal.seal(draft)
    await writer.compact()
    assert (await opened()).records == [largest]


async def test_a_gap_that_no_snapshot_covers_is_never_skipped(opened, bus):
    writer = await opened()
    await writer.write("a")
    await writer.write("b")
    await stream_api(bus, "PURGE", STREAM, seq=2)
    with pytest.raises(Unavailable, match="entry 1 is missing"):
        await opened()


@pytest.mark.parametrize("ending", ["entry", "mark"])
async def test_foreign_entries_poison_no_replay(opened, bus, ending):
    writer = await opened()
    await writer.write("a")
    await writer.compact()
    for stray in (b"", b"\xff\xfe", b'{"format": 1}', b"\x91" * 100_000, bytes(1 << 20)):
        await bus.nats.request(f"wattshed.store.ledger.{ending}", stray, 10)
    with pytest.raises(LostSlot):
        await writer.write("unaware")
    await writer.read()
    await writer.write("b")
    assert (await opened()).records == ["a", "b"]


async def test_a_newer_format_is_refused(opened):
    writer = await opened()
    await writer.store.append(encode({"format": FORMAT + 1, "unheard": "of"}), 0, False)
    with pytest.raises(Unreadable, match=f"format {FORMAT + 1}.*run the newer"):
        await opened()


async def test_a_follower_starts_afresh_on_a_stream_that_was_made_anew(opened, bus):
    follower = await opened()
    await follower.write("old")
    await follower.write("older")
    await stream_api(bus, "DELETE", STREAM)
    await (await opened()).write("new")
    assert await follower.read() == ["new"]


async def test_a_stream_leader_that_lags_is_not_believed_at_once(opened, monkeypatch):
    class Lagging(JetStreamStore):
        async def _open(self, stream):
            info = await super()._open(stream)
            info.state.last_seq = min(info.state.last_seq, 1)
            return info

    follower = await opened(store=Lagging)
    await follower.write("a")
    await follower.write("b")
    with pytest.raises(Unavailable, match="catching up"):
        await follower.read()
    assert follower.records == ["a", "b"]
    monkeypatch.setattr(jetstream, "_LAG_SECONDS", 0)
    assert await follower.read() == ["a"]


async def test_a_bus_without_jetstream_is_named_as_the_cause(nats_server, connect):
    nats_server.kill()
    (nats_server.folder / "nats.conf").write_text(f'listen: "127.0.0.1:{nats_server.port}"')
    nats_server.start()
    with pytest.raises(Unavailable, match="is JetStream up and enabled"):
        await ListJournal(await connect()).read()


@pytest.mark.parametrize("text", ["0", "6", "three", "12"])
async def test_a_bad_number_of_replicas_is_refused(bus, monkeypatch, text):
    monkeypatch.setenv("WATTSHED_STREAM_REPLICAS", text)
    with pytest.raises(InvalidRequest, match="from 1 to 5"):
        ListJournal(bus)


def test_batches_split_only_between_items():
    assert list(batches([b"aa", b"b", b"cccc", b"d"], 3)) == [[b"aa", b"b"], [b"cccc"], [b"d"]]
    assert list(batches([], 3)) == [[]]


async def test_a_slot_that_a_full_account_spends_on_a_refused_write_harms_nothing(tmp_path):
    users = "users: [{user: cell, password: secret}]"
    config = f"accounts {{ A {{ jetstream {{ max_file: 1MB }}, {users} }} }}\nno_auth_user: cell"
    server = NatsServer(tmp_path, config).start()
    bus = Bus(BusOptions(nats=server.url), "test")
    try:
        await bus.open(wait=False)
        writer, follower = ListJournal(bus), ListJournal(bus)
        await writer.read()
        await writer.write("first")
        await follower.read()
        await fill_store(bus, piece_bytes=64 << 10)
        writing = asyncio.create_task(writer.write("x" * 100_000))
        await eventually(lambda: writer.journal.trouble)
        await stream_api(bus, "DELETE", "FILLER")
        await writing
        await writer.write("last")
        assert await follower.read() == await ListJournal(bus).read() == writer.records
    finally:
        await bus.close()
        server.kill()


async def test_a_follower_that_saw_a_write_before_it_was_taken_back_reads_afresh(opened):
    class TakingBack(JetStreamStore):
        taken_back = None

        async def read(self, sequence):
            return None if sequence == self.taken_back else await super().read(sequence)

    writer, follower = await opened(), await opened(store=TakingBack)
    await writer.write("first")
    await writer.write("refused")
    await follower.read()
    follower.store.taken_back = 2
    again = Entry(FORMAT, "writer", [msgspec.Raw(encode("refused"))], skips=1)
    assert await writer.store.append(encode(again), 2, False)
    assert await follower.read_patiently() == ["first", "refused"]
