"""`Client` against a real allocator, with messages lost and repeated on the way."""

import asyncio
import contextlib

import pytest

from tests.support.examples import HALL, until_hall_is_heard
from tests.support.waiting import eventually
from wattshed import Client, InvalidRequest, Unavailable, subjects
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.runtime.tasks import stop


class Cell:
    """Its allocators drop the events whose message is in `lost`."""

    def __init__(self, connect):
        self.lost, self.tasks = set(), []
        self._connect = connect

    async def add_allocator(self):
        bus = await self._connect()
        publish = bus.publish

        async def lossy(route, message, *more):
            if route is not subjects.EVENT or message.message not in self.lost:
                await publish(route, message, *more)

        bus.publish = lossy
        allocator = Allocator(bus)
        self.tasks.append(asyncio.create_task(allocator.run()))
        await eventually(allocator.ready.is_set)


@pytest.fixture
async def cell(start, connect, client):
    cell = Cell(connect)
    await start(prepare(cluster=HALL))
    await cell.add_allocator()
    await until_hall_is_heard(client)
    yield cell
    await stop(*cell.tasks)


@pytest.fixture
async def watcher(nats_server):
    """Gives the names in the next state of the owner `me`."""
    async with (
        Client(nats_server.url, timeout=30) as client,
        contextlib.aclosing(client.watch("me")) as states,
    ):

        async def next_names():
            async with asyncio.timeout(30):
                return sorted(await anext(states))

        yield next_names


def mine(name):
    return {"name": name, "gpus": 1, "owner": "me"}


def late_retry(client, route):
    """Loses the first answer on a route, and holds the retry back until `go` is set."""
    request, held, go = client._bus.request, asyncio.Event(), asyncio.Event()

    async def lossy(asked, *more):
        answer = await request(asked, *more)
        if asked is not route or held.is_set():
            return answer
        held.set()
        await go.wait()
        raise Unavailable("the answer was lost")

    client._bus.request = lossy
    return held, go


async def test_a_watch_gives_the_owners_whole_state_at_the_start_and_after_each_change(
    cell, client, watcher
):
    await client.place(mine("a"))
    assert await watcher() == ["a"]
    await client.place(mine("theirs") | {"owner": "them"})
    await client.place(mine("refused") | {"gpus": 99})
    await client.place(mine("b"))
    assert await watcher() == ["a", "b"]
    await client.release("a")
    assert await watcher() == ["b"]


@pytest.mark.parametrize("then", [[], ["c"]], ids=["silence", "another event"])
async def test_a_watch_makes_up_for_a_lost_event(cell, client, watcher, then):
    await client.place(mine("a"))
    assert await watcher() == ["a"]
    cell.lost.add("a is released")
    await client.release("a")
    for name in then:
        await client.place(mine(name))
    assert await watcher() == then


async def test_a_watch_outlasts_its_leader_and_what_that_never_told(cell, client, watcher):
    await cell.add_allocator()
    assert await watcher() == []
    cell.lost |= {"a is placed", ""}  # and the beats, which would show the gap
    await client.place(mine("a"))
    await stop(cell.tasks[0])
    cell.lost.clear()
    assert await watcher() == ["a"]
    await client.place(mine("b"))
    assert await watcher() == ["a", "b"]


async def test_a_watch_outlasts_a_restart_of_the_bus(cell, client, watcher, nats_server):
    assert await watcher() == []
    nats_server.kill()
    await asyncio.to_thread(nats_server.start)
    await client.place(mine("a"))
    assert await watcher() == ["a"]


async def test_a_retried_place_books_once(cell, client):
    late_retry(client, subjects.PLACE)[1].set()
    decision = await client.place(mine("a"))
    assert [placed.uid for placed in await client.workloads()] == [decision.uid]


async def test_a_late_place_does_not_revive_a_released_workload_even_under_a_new_leader(
    cell, client
):
    held, go = late_retry(client, subjects.PLACE)
    placing = asyncio.create_task(client.place(mine("a")))
    await held.wait()
    assert (await client.release("a")).released
    await stop(*cell.tasks)
    await cell.add_allocator()
    go.set()
    with pytest.raises(InvalidRequest, match="has since been released"):
        await placing
    assert await client.workloads() == []


@pytest.mark.parametrize("placed_by", ["the same client", "another"])
async def test_a_late_release_does_not_free_a_namesake(cell, client, nats_server, placed_by):
    async with Client(nats_server.url, timeout=30) as other:
        placer = other if placed_by == "another" else client
        await placer.place(mine("a"))
        held, go = late_retry(client, subjects.RELEASE)
        releasing = asyncio.create_task(client.release("a"))
        await held.wait()
        namesake = await placer.place(mine("a"))
        go.set()
        await releasing
    assert [placed.uid for placed in await client.workloads()] == [namesake.uid]
    assert (await client.release("a")).released


async def test_a_retried_replace_moves_one_replica(cell, client):
    await client.place(mine("a") | {"replicas": 2})
    late_retry(client, subjects.REPLACE)[1].set()
    assert len((await client.replace("a")).replicas) == 3


async def test_a_late_report_on_all_replicas_leaves_out_those_that_came_since(cell, client):
    old = (await client.place(mine("a"))).replicas[0]
    held, go = late_retry(client, subjects.READY)
    reporting = asyncio.create_task(client.ready("a"))
    await held.wait()
    await client.replace("a", old.id)
    go.set()
    assert [replica.state for replica in (await reporting).replicas] == ["ready", "placed"]


async def test_a_retried_stop_of_all_frees_no_replica_that_was_asked_to_stop_since(cell, client):
    first, second = (await client.place(mine("a") | {"replicas": 2})).replicas
    await client.scale("a", 1, stop=[first.id])
    held, go = late_retry(client, subjects.STOPPED)
    reporting = asyncio.create_task(client.stopped("a"))
    await held.wait()
    await client.scale("a", 0)
    go.set()
    assert [(r.id, r.state) for r in (await reporting).replicas] == [(second.id, "stopping")]
