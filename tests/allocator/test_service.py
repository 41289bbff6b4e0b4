"""The allocator on a real nats-server, as a client with no library of ours sees it."""

import asyncio
import json

import pytest

from tests.support.engine import node
from tests.support.waiting import eventually
from wattshed import WattshedError, subjects
from wattshed_services.allocator import ledger, term
from wattshed_services.allocator.engine.engine import HANDLERS
from wattshed_services.allocator.service import Allocator
from wattshed_services.runtime.tasks import stop
from wattshed_services.store.entries import FORMAT, Entry, Unreadable, encode
from wattshed_services.store.jetstream import LEDGER, JetStreamStore


@pytest.fixture
async def bus(connect):
    """It answers a roll call for one large node."""
    bus = await connect()

    async def announce(_):
        await bus.publish(subjects.INVENTORY, node("n1", cpus=10_000), "n1")

    async with bus.listen(subjects.ROLL_CALL, announce):
        await bus.check_subscribed(subjects.ROLL_CALL)
        yield bus


@pytest.fixture
async def allocator(bus, start):
    allocator = await start(Allocator)
    await allocator.ready.wait()
    return allocator


async def ask(bus, path, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return json.loads((await bus.nats.request(f"wattshed.v1.{path}", data, timeout=30)).data)


async def test_plain_json_places_and_releases(bus, allocator):
    decision = await ask(bus, "workload.place", {"name": "llama", "gpus": 0.5, "memory": "8GiB"})
    (shard,) = decision["replicas"][0]["shards"]
    assert (shard["node"], shard["gpus"][0]["share"]) == ("n1", "0.5")
    assert shard["env"] == {"CUDA_VISIBLE_DEVICES": shard["gpus"][0]["id"]}
    assert (await ask(bus, "workload.release", {"name": "llama"}))["released"]
    assert not (await ask(bus, "workload.release", {"name": "llama"}))["released"]


async def test_no_message_on_any_subject_stops_it_or_books_anything(bus, allocator, client):
    for route in HANDLERS:
        path = route.path.replace("*", "n1")
        for junk in (b"{", b"\xff\xfe", b"[]", b"[" * 5_000, b'{"limit": 1e999, "name": 3.5e999'):
            assert (await ask(bus, path, junk))["error"]["code"] == "invalid", (path, junk)
    error = (await ask(bus, "workload.place", {"name": "w", "gpu": 1}))["error"]
    assert error == {
        "code": "invalid",
        "message": "unknown key 'gpu'; did you mean gpus?",
        "retry": False,
    }
    assert await client.workloads() == []
    assert allocator.candidate.state.epoch.number == 1


async def test_an_inventory_speaks_only_for_the_node_in_its_subject(bus, allocator, client):
    answer = await ask(bus, "inventory.n2", {"node": "n1", "agents": [{"id": "n1"}]})
    assert "belongs on wattshed.v1.inventory.n1" in answer["error"]["message"]
    assert len((await client.nodes())[0].gpus) == 8


async def test_a_burst_books_no_card_twice_and_shares_its_appends(bus, allocator):
    store = JetStreamStore(bus, LEDGER)
    before = await store.last()
    asks = (ask(bus, "workload.place", {"name": f"w{i}", "gpus": 0.25}) for i in range(200))
    assert sum(decision["accepted"] for decision in await asyncio.gather(*asks)) == 32
    assert await store.last() - before < 100


async def test_overload_is_told_to_retry_and_books_nothing(bus, allocator, client, monkeypatch):
    monkeypatch.setattr(term, "MOST_QUEUED", 10)
    asks = (ask(bus, "workload.place", {"name": f"w{i}", "cpus": 1}) for i in range(500))
    answers = await asyncio.gather(*asks)
    errors = [answer["error"] for answer in answers if "error" in answer]
    assert {(error["code"], error["retry"]) for error in errors} == {("overloaded", True)}
    placed = {answer["workload"] for answer in answers if "error" not in answer}
    assert {decision.workload for decision in await client.workloads()} == placed != set()


async def test_snapshots_bound_the_ledger_and_a_successor_has_it_all(
    bus, connect, start, client, monkeypatch
):
    monkeypatch.setattr(ledger, "LEAST_BACKLOG", 50)
    first = asyncio.create_task(Allocator(await connect()).run())
    try:
        placed = [await client.place({"name": f"w{i:03}", "cpus": 1}) for i in range(200)]

        async def purged():
            return (await bus.nats.jetstream().stream_info("WATTSHED_LEDGER")).state.messages < 100

        await eventually(purged)
    finally:
        await stop(first)
    await start(Allocator)
    assert await client.workloads() == placed


async def test_a_fault_in_the_engine_fails_one_request_and_loses_nothing(
    allocator, client, monkeypatch
):
    kept = await client.place({"name": "kept", "gpus": 1})
    place = HANDLERS[subjects.PLACE]

    def faulty(leader, spec):
        yield from place(leader, spec)
        raise ZeroDivisionError

    monkeypatch.setitem(HANDLERS, subjects.PLACE, faulty)
    with pytest.raises(WattshedError, match="its log has the cause"):
        await client.place({"name": "half-made", "gpus": 1})
    assert await client.workloads() == [kept]


async def test_a_ledger_of_a_newer_format_is_refused(bus):
    store = JetStreamStore(bus, LEDGER)
    assert await store.append(encode(Entry(FORMAT + 1, "newer", [])), await store.last(), False)
    with pytest.raises(Unreadable, match="run the newer Wattshed"):
        await Allocator(bus).run()
