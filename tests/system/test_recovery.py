"""A journal that loses data: while its writer runs, and when nothing does."""

import pytest
from structlog.testing import capture_logs

from tests.support.cells import LiveCell
from tests.support.command import command
from tests.support.jetstream import stream_api
from tests.support.journals import compact_as_format_1_did, make_streams_as_format_1_did
from tests.support.load import placement
from tests.support.waiting import eventually
from wattshed import Hold, Unavailable, subjects
from wattshed.messages import WorkloadListing
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.allocator.engine.state import State
from wattshed_services.store.backup import back_up
from wattshed_services.store.entries import encode
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.jetstream import FACILITY, LEDGER, JetStreamStore
from wattshed_services.store.journal import Journal

pytestmark = pytest.mark.faults


@pytest.fixture
async def cell(nats_server):
    async with LiveCell(nats_server.url) as cell:
        await make_streams_as_format_1_did(cell.bus)
        await cell.start_services()
        yield cell


async def contents(client, **how):
    return (
        {decision.workload: placement(decision) for decision in await client.workloads(**how)},
        [domain.domain for domain in (await client.facility()).domains if domain.held],
    )


@pytest.mark.parametrize(
    ("stream", "stopped"), [("LEDGER", []), ("FACILITY", []), ("FACILITY", ["facility"])]
)
async def test_a_running_cell_says_so_and_mends_it(cell, client, stream, stopped):
    await client.place({"name": "kept", "gpus": 1})
    await client.hold(Hold("rack:r1"))
    before = await contents(client)
    await cell.stop(*stopped)
    with capture_logs() as logs:
        await stream_api(cell.bus, "PURGE", f"WATTSHED_{stream}")
        await eventually(lambda: back_up(cell.bus, 0))
    (told, *_) = (line for line in logs if line["log_level"] == "error")
    assert told["event"] == f"the stored {stream.lower()} would not replay; rewriting it"

    await cell.stop(*{"allocator", "facility"} - set(stopped))
    await cell.start_services()
    assert await contents(client) == before


async def snapshot_as_format_1_did(cell, name, monkeypatch):
    """And keep the services that run from replacing it."""
    monkeypatch.setattr("wattshed_services.store.scrub.Scrub.outdated", False)
    await cell.stop("allocator", "facility")
    state, decoder = (State(), RECORDS) if name == LEDGER else (FacilityState(), CHANGES)
    store = JetStreamStore(cell.bus, name)
    await Journal(store, decoder, "test").catch_up(state.apply, lambda: None)
    await compact_as_format_1_did(cell.bus, store, map(encode, state.snapshot()))
    await cell.start_services()
    return store


async def lose_up_to(cell, store, last):
    """What nats-server 2.9.10 does to a purge after a crash."""
    await cell.stop("allocator", "facility")
    await stream_api(cell.bus, "PURGE", store.entries.name, seq=last + 1)


async def test_a_ledger_is_recovered_from_its_parts_with_an_account_of_the_gap(
    cell, client, nats_server, tmp_path, monkeypatch
):
    def on(node, name, gpus=8):
        return client.place({"name": name, "gpus": gpus, "selector": {"node": node}})

    kept, _ = await on("n0", "kept"), await on("n1", "released-in-the-gap")
    await client.hold(Hold("node:n9"))
    store = await snapshot_as_format_1_did(cell, LEDGER, monkeypatch)
    await client.release("released-in-the-gap")
    await on("n2", "placed-in-the-gap", 1)
    last_lost = await store.last()
    await client.ready("placed-in-the-gap")
    after = await on("n1", "placed-after")
    file = tmp_path / "recovered"
    assert "nothing to recover" in (await command(nats_server, "recover", file)).err
    await lose_up_to(cell, store, last_lost)

    await cell.start_services(wait=False)
    stuck = await command(nats_server, "workloads", "--timeout", "1s")
    assert (
        "is missing and no snapshot covers it; if this lasts, see `wattshed recover`" in stuck.err
    )
    ledger, facility = (
        await command(nats_server, "recover", file, "--dry-run", "-o", "json")
    ).json()
    assert f"from the snapshot to number {last_lost}," in ledger["missing"][0]
    assert ledger["check"][0].startswith(
        "placed-in-the-gap is not recovered, and may be running on n2"
    )
    assert ledger["check"][1].startswith("released-in-the-gap's replica")
    assert (facility["source"], file.exists()) == ("it is whole", False)

    assert (await command(nats_server, "recover", file)).status == 0
    expected = {"kept": placement(kept), "placed-after": placement(after)}, ["node:n9"]
    assert await contents(client, while_paused=True) == expected
    assert (await client.resume()).resumed
    assert (await on("n3", "new")).accepted
    assert (await command(nats_server, "restore", file, "--prefix", "copy")).status == 0


async def test_a_facility_is_recovered_with_the_numbers_of_its_lost_revisions(
    cell, client, nats_server, tmp_path, monkeypatch
):
    await client.hold(Hold("node:before"))
    store = await snapshot_as_format_1_did(cell, FACILITY, monkeypatch)
    await client.hold(Hold("node:lost"))
    last_lost = await store.last()
    await client.hold(Hold("node:after"))
    await lose_up_to(cell, store, last_lost)

    done = await command(nats_server, "recover", tmp_path / "recovered")
    assert "  missing: revision 2\n" in done.out
    await cell.start_services()
    assert (await contents(client, while_paused=True))[1] == ["node:after", "node:before"]
    assert (await client.hold(Hold("node:lost"))).revision == 4


async def test_a_backup_stands_in_where_the_parts_are_gone_too(
    cell, client, nats_server, tmp_path, monkeypatch
):
    await client.place({"name": "backed-up", "gpus": 1})
    assert (await command(nats_server, "backup", tmp_path / "old")).status == 0
    store = await snapshot_as_format_1_did(cell, LEDGER, monkeypatch)
    last_lost = await store.last()
    await client.place({"name": "later", "gpus": 1})
    before = await contents(client)
    await lose_up_to(cell, store, last_lost)
    await stream_api(cell.bus, "PURGE", store.banks[0].name)

    assert "give --backup FILE" in (await command(nats_server, "recover", tmp_path / "new")).err
    assert "name a new file" in (await command(nats_server, "recover", tmp_path / "old")).err
    done = await command(nats_server, "recover", tmp_path / "new", "--backup", tmp_path / "old")
    assert "ledger: rebuilt from the backup of" in done.out
    await cell.start_services()
    assert await contents(client, while_paused=True) == before
    with pytest.raises(Unavailable, match="paused"):
        await client._bus.request(subjects.WORKLOADS, WorkloadListing())
