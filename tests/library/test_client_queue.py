"""`Client` and workloads that wait, on a real cell."""

import asyncio
import contextlib

import pytest

from tests.support.cells import LiveCell
from tests.support.waiting import eventually
from wattshed import Client, InvalidRequest

ALL_OF_N0 = {"gpus": 8, "selector": {"node": "n0"}, "queue": True, "owner": "me"}


@pytest.fixture
async def cell(nats_server, client):
    """With n0 taken by `running`."""
    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        await client.wait_for_start(await client.place({"name": "running"} | ALL_OF_N0))
        yield cell


async def test_a_wait_outlasts_an_outage_that_is_longer_than_its_timeout(cell, client, nats_server):
    waiting = await client.place({"name": "w"} | ALL_OF_N0)
    await cell.stop("facility", "allocator")
    async with Client(nats_server.url, timeout=0.1) as impatient:
        start = asyncio.create_task(impatient.wait_for_start(waiting))
        await cell.start_services()
        await client.release("running")
        started = await start
    assert (started.uid, started.accepted, started.waiting) == (waiting.uid, True, None)


async def test_a_wait_renews_the_lease_and_ends_with_a_release(cell, client):
    leased = ALL_OF_N0 | {"on_expiry": "release"}
    kept = await client.place({"name": "kept", "lease": "2s"} | leased)
    start = asyncio.create_task(client.wait_for_start(kept))
    await client.place({"name": "forgotten", "lease": "2.5s"} | leased)

    async def only_kept_waits():
        return [decision.workload for decision in await client.queue()] == ["kept"]

    await eventually(only_kept_waits)
    await client.release(kept)
    with pytest.raises(InvalidRequest, match="before it started") as raised:
        await start
    assert raised.value.code == "not_found"


async def test_a_watch_shows_a_workload_wait_and_start_and_a_listed_one_is_adopted(cell, client):
    async def until(holds):
        async for state in states:
            if holds(state.get("w")):
                return state.get("w")
        raise AssertionError("the watch ended")

    async with contextlib.aclosing(client.watch("me")) as states:
        await anext(states)
        await client.place({"name": "w", "priority": 3} | ALL_OF_N0)
        listed = await until(bool)
        assert (listed.accepted, listed.replicas, listed.waiting.position) == (False, (), 1)
        await client.release(listed)
        await until(lambda decision: decision is None)

        adopted = await client.adopt(listed)
        assert (adopted.waiting.position, adopted.spec["priority"]) == (1, 3)
        await client.release("running")
        started = await until(lambda decision: decision and decision.accepted)
        assert (len(started.replicas), started.waiting) == (1, None)
