"""The history's streams and its service, on a real server."""

import asyncio
import contextlib
import os

import pytest

from tests.support.cells import LiveCell
from tests.support.command import command
from tests.support.jetstream import stream_api
from tests.support.waiting import eventually
from wattshed import BusOptions, Client, Hold, InvalidRequest, Unavailable
from wattshed_services.allocator import shipper
from wattshed_services.allocator.service import Allocator
from wattshed_services.history.service import HistoryService
from wattshed_services.store.history import Lane
from wattshed_services.store.history_streams import MAX_AGE, MAX_BYTES, HistoryStreams, Retention
from wattshed_services.store.streams import StoreFull

MAIN, REFUSALS = "WATTSHED_HISTORY", "WATTSHED_HISTORY_REFUSALS"


@pytest.fixture
async def cell(nats_server):
    async with LiveCell(nats_server.url) as cell:
        yield cell


async def names(client, kind="placed"):
    return [event.workload async for event in client.history({"kinds": [kind]})]


async def until_listed(client, expected, kind="placed"):
    async def is_listed():
        return await names(client, kind) == expected

    await eventually(is_listed)


async def test_what_happened_with_no_service_or_no_leader_is_kept(cell, client):
    await cell.start_services()
    await client.place({"name": "first", "gpus": 1})
    await cell.stop("allocator")
    assert not (await client.hold(Hold("rack:r1", who="ann"))).confirmed
    await cell.start("allocator", Allocator)
    await client.place({"name": "second", "gpus": 1})

    await cell.start("history", HistoryService)

    await until_listed(client, ["first", "second"])
    assert [event.who async for event in client.history({"kinds": ["held"]})] == ["ann"]


@pytest.mark.parametrize("harm", ["none", "deleted", "garbled", "cut short"])
async def test_an_index_is_taken_up_again_or_rebuilt(harm, cell, client, tmp_path):
    await cell.start_services()
    await cell.start("history", lambda bus: HistoryService(bus, tmp_path))
    await client.place({"name": "first", "gpus": 1})
    await until_listed(client, ["first"])
    await cell.stop("history")
    file = tmp_path / "history-wattshed.sqlite"
    match harm:
        case "deleted":
            file.unlink()
        case "garbled":
            file.write_bytes(b"not a database" * 999)
        case "cut short":
            os.truncate(file, 5_000)
    await client.place({"name": "second", "gpus": 1})

    await cell.start("history", lambda bus: HistoryService(bus, tmp_path))

    await until_listed(client, ["first", "second"])


async def test_two_services_do_not_share_a_file(cell, tmp_path):
    await cell.start("history", lambda bus: HistoryService(bus, tmp_path))
    with pytest.raises(InvalidRequest, match="another history service has it"):
        HistoryService(cell.bus, tmp_path)


async def test_streams_that_are_deleted_are_made_again(cell, client):
    await cell.start_services()
    await cell.start("history", HistoryService)
    await client.place({"name": "first", "gpus": 1})
    await until_listed(client, ["first"])

    await stream_api(cell.bus, "DELETE", MAIN)
    await client.place({"name": "second", "gpus": 1})

    await until_listed(client, ["second"])

    async def is_counted():
        report = await client.usage({"since": "2020-01-01T00:00:00Z", "by": "workload"})
        return {row.workload for row in report.rows if row.gpu_hours} == {"first", "second"}

    await eventually(is_counted)


async def test_a_flood_of_refusals_pushes_out_only_refusals(cell, client, monkeypatch):
    monkeypatch.setenv(MAX_BYTES, "1MiB")
    await cell.start_services()
    await cell.start("history", HistoryService)
    await client.place({"name": "kept", "gpus": 1})
    await client.place({"name": "early", "gpus": 99})
    await until_listed(client, ["early"], "refused")

    async def is_pushed_out():
        noise = ({"name": os.urandom(50).hex(), "gpus": 99} for _ in range(100))
        await asyncio.gather(*map(client.place, noise))
        return not (await client.history_page({"workload": "early"})).items

    await eventually(is_pushed_out, 90)
    assert await names(client) == ["kept"]
    assert (await stream_api(cell.bus, "INFO", REFUSALS))["state"]["bytes"] <= 1 << 17


async def test_a_history_with_no_room_stops_no_placement_and_owns_up(cell, client, monkeypatch):
    async def is_full(*_):
        raise StoreFull("its disk is full")

    await cell.start_services()
    await cell.start("history", HistoryService)
    with monkeypatch.context() as patch:
        patch.setattr(HistoryStreams, "publish", is_full)
        for number in range(100):
            assert (await client.place({"name": f"w{number}", "cpus": 1})).accepted
        outbox = cell.allocator.candidate.state.outboxes[Lane.MAIN]
        await eventually(lambda: outbox.size_bytes < shipper.WAITING_BYTES_WHEN_SHORT)

    await until_listed(client, [None], "gap")
    (gap,) = (await client.history_page({"kinds": ["gap"]})).items
    assert "its disk is full" in gap.message


async def test_old_events_go_by_age(cell, client, monkeypatch):
    await cell.start_services()
    await cell.start("history", HistoryService)
    await client.place({"name": "old", "gpus": 1})
    await until_listed(client, ["old"])
    config = (await stream_api(cell.bus, "INFO", MAIN))["config"]
    assert config["max_age"] == 90 * 86_400 * 10**9

    await cell.stop("allocator")
    monkeypatch.setenv(MAX_AGE, "1s")
    await cell.start("allocator", Allocator)

    await until_listed(client, [])


async def test_with_history_off_nothing_is_stored_and_the_error_says_why(cell, monkeypatch):
    monkeypatch.setenv(MAX_BYTES, "0")
    await cell.start_services()
    await cell.start("history", HistoryService)
    async with Client(cell.options, timeout=30) as client:
        await client.place({"name": "w", "gpus": 1})
    assert not any(outbox.items for outbox in cell.allocator.candidate.state.outboxes)

    async def error():
        async with Client(cell.options, timeout=1) as client:
            with pytest.raises(Unavailable) as raised:
                await client.history_page({})
        return f"unless its {MAX_BYTES} is 0" in raised.value.message

    await eventually(error)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        (MAX_AGE, "90", "as in 90d"),
        (MAX_BYTES, "100KiB", "under 1MiB"),
        (MAX_BYTES, "lots", "lots"),
    ],
)
def test_a_bound_that_is_surely_a_slip_is_refused(name, value, error, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidRequest, match=f"{name}.*{error}"):
        Retention.wanted()


@pytest.mark.parametrize(("flags", "restored"), [((), []), (("--history",), ["before"])])
async def test_a_backup_has_the_history_if_asked(flags, restored, cell, nats_server, tmp_path):
    await cell.start_services()
    await cell.start("history", HistoryService)
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(cell.options, timeout=30))
        await client.place({"name": "before", "gpus": 1})
        await until_listed(client, ["before"])
        await eventually(lambda: not cell.allocator.candidate.state.outboxes[Lane.MAIN].items)
        await client.workloads()  # by its answer, the ledger has stored that all was shipped
        file = tmp_path / "cell.backup"
        for words in (("backup", file, *flags), ("restore", file, "--prefix", "copy")):
            assert (done := await command(nats_server, *words)).status == 0, done.err

        copy = await stack.enter_async_context(LiveCell(nats_server.url, prefix="copy"))
        await copy.start_services()
        await copy.start("history", HistoryService)
        options = BusOptions(nats=nats_server.url, prefix="copy")
        client = await stack.enter_async_context(Client(options, timeout=30))
        await client.place({"name": "after", "gpus": 1})
        await until_listed(client, [*restored, "after"])
