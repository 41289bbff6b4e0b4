"""A request that takes the engine longer than a leader may be silent."""

import asyncio
import threading

import pytest
from wattshed_services.allocator.engine.machine import HANDLERS

from tests.support.cells import LiveCell
from tests.support.waiting import eventually
from wattshed import Client, Hold, Unavailable, subjects
from wattshed import client as client_module
from wattshed_services.allocator import leadership
from wattshed_services.allocator.service import Allocator
from wattshed_services.store.jetstream import LEDGER, JetStreamStore

LONG = {
    subjects.DRY_RUN: lambda c: c.place({"name": "x", "replicas": 99, "cpus": 1}, dry_run=True),
    subjects.SCALE: lambda c: c.scale("w", 99),
    subjects.PREVIEW: lambda c: c.preview(Hold("rack:r0", drain=True)),
}


@pytest.mark.parametrize("route", LONG, ids=lambda route: route.path)
async def test_it_is_decided_once_for_all_its_retries_and_costs_no_lease(
    route, nats_server, client, monkeypatch
):
    handle, calls, go = HANDLERS[route], [], threading.Event()

    def slow(*args):
        calls.append(go.wait(60))
        return handle(*args)

    monkeypatch.setitem(HANDLERS, route, slow)
    monkeypatch.setattr(client_module, "_ATTEMPT_SECONDS", 0.3)
    monkeypatch.setattr(leadership, "PATIENCE_SECONDS", 1.5)
    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        await client.place({"name": "w", "gpus": 1})
        standby = await cell.start("standby", Allocator)
        term, store = cell.allocator.candidate.term, JetStreamStore(cell.bus, LEDGER)
        answer = asyncio.create_task(LONG[route](client))
        try:
            await eventually(lambda: term.depth >= 3)
            async with Client(nats_server.url, timeout=0.2) as hasty:
                with pytest.raises(Unavailable, match=f"working on one {route.path}"):
                    await hasty.workloads()
            began = await store.last()

            async def outlasted_a_lease():
                return await store.last() > began + 4

            await eventually(outlasted_a_lease)
        finally:
            go.set()
        await answer
        await client.workloads()
        assert calls == [True]
        assert (cell.allocator.candidate.term, standby.candidate.term) == (term, None)
