"""Backup and restore with the real services."""

import contextlib

import pytest

from tests.support.cells import LiveCell
from tests.support.command import command
from tests.support.examples import HALL, start_hall, until_hall_is_heard
from tests.support.jetstream import stream_api
from tests.support.load import placement
from wattshed import BusOptions, Client, Hold, LedgerRewound, Workload
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService


async def state(client):
    return (
        {decision.workload: placement(decision) for decision in await client.workloads()},
        {node.name: node.labels for node in await client.nodes()},
        [(d.domain, d.limit_watts, d.held) for d in (await client.facility()).domains],
    )


async def test_a_restored_cell_goes_on_where_the_backup_was_taken(
    nats_server, start, client, tmp_path
):
    await start_hall(start, client)
    kept = await client.place(Workload("kept", gpus=0.5, replicas=3))
    await client.release(await client.place(Workload("gone", gpus=1)))
    await client.label({"n1": {"pool": "blue"}})
    await client.hold(Hold("rack:r2", "cooling"))
    before, file = await state(client), tmp_path / "hall.backup"

    assert (await command(nats_server, "backup", file)).status == 0
    assert "has a live allocator" in (await command(nats_server, "restore", file)).err
    assert (await command(nats_server, "restore", file, "--prefix", "copy")).status == 0

    for service in (FacilityService, prepare(cluster=HALL), Allocator):
        await start(service, prefix="copy")
    async with Client(BusOptions(nats=nats_server.url, prefix="copy"), timeout=30) as copy:
        await until_hall_is_heard(copy)
        assert await state(copy) == before
        assert (await copy.place(Workload("kept", gpus=0.5, replicas=3))).uid == kept.uid
        held = Workload("new", gpus=1, selector={"rack": "r2"})
        assert not (await copy.place(held)).accepted
        assert (await copy.lift("rack:r2")).confirmed
        assert (await copy.place(held)).accepted


async def test_a_paused_restore_takes_in_what_was_placed_and_moved_after_the_backup(
    nats_server, client, tmp_path
):
    backup, listing = tmp_path / "cell.backup", tmp_path / "listing.json"
    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        await client.ready(await client.place(Workload("moved", gpus=8)))
        await command(nats_server, "backup", backup)
        await client.replace("moved")
        await client.ready("moved")
        await client.stopped("moved")
        await client.place(Workload("later", gpus=8, replicas=3))  # on the node that was left, too
        running = {decision.workload: placement(decision) for decision in await client.workloads()}
        listing.write_text((await command(nats_server, "workloads", "-o", "json")).out)

        async with contextlib.aclosing(client.watch()) as watch:
            await anext(watch)
            await cell.stop("allocator", "facility")
            for stream in await cell.bus.nats.jetstream().streams_info():
                await stream_api(cell.bus, "DELETE", stream.config.name)
            assert (await command(nats_server, "restore", backup, "--paused")).status == 0
            await cell.start_services()
            with pytest.raises(LedgerRewound):
                await anext(watch)

        refused = await command(nats_server, "place", "new", "--cpus", 1, "--timeout", "0.5s")
        assert (refused.status, "wattshed resume" in refused.err) == (3, True)
        adopted = await command(nats_server, "adopt", "-f", listing)
        assert adopted.status == 0, adopted
        assert (await command(nats_server, "resume")).status == 0
        assert {d.workload: placement(d) for d in await client.workloads()} == running
