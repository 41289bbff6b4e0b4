"""A request that takes the engine longer than a leader may be silent."""

import asyncio
import random
import time

import pytest

from tests.support.cells import LiveCell
from tests.support.engine import Cell, caps, node, nodes_of
from tests.support.waiting import eventually
from wattshed import Hold, Workload, _calls, subjects
from wattshed.messages import WorkloadRef
from wattshed_services.allocator import leadership
from wattshed_services.allocator.engine.engine import HANDLERS
from wattshed_services.allocator.engine.io import Continue, Request
from wattshed_services.allocator.service import Allocator
from wattshed_services.store.jetstream import LEDGER, JetStreamStore

LONG = {
    subjects.DRY_RUN: lambda c: c.place({"name": "x", "replicas": 99, "cpus": 1}, dry_run=True),
    subjects.SCALE: lambda c: c.scale("w", 99),
    subjects.PREVIEW: lambda c: c.preview(Hold("rack:r0", drain=True)),
}


@pytest.mark.parametrize("route", LONG, ids=lambda route: route.path)
async def test_it_is_decided_once_for_all_its_retries_holds_up_no_other_and_costs_no_lease(
    route, nats_server, client, monkeypatch
):
    handle, calls, go = HANDLERS[route], [], asyncio.Event()

    def slow(*args):
        calls.append(args)
        while not go.is_set():
            time.sleep(0.0002)
            yield
        return (yield from handle(*args))

    monkeypatch.setitem(HANDLERS, route, slow)
    monkeypatch.setattr(_calls, "ATTEMPT_SECONDS", 0.3)
    monkeypatch.setattr(leadership, "PATIENCE_SECONDS", 1.5)
    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        await client.place({"name": "w", "gpus": 1})
        standby = await cell.start("standby", Allocator)
        term, store = cell.allocator.candidate.term, JetStreamStore(cell.bus, LEDGER)
        answer = asyncio.create_task(LONG[route](client))
        try:
            await eventually(lambda: term.depth >= 3)
            assert (await client.place({"name": "small", "cpus": 1})).accepted
            began = await store.last()

            async def outlasted_a_lease():
                return await store.last() > began + 4

            await eventually(outlasted_a_lease)
        finally:
            go.set()
        await answer
        assert len(calls) == 1
        assert (cell.allocator.candidate.term, standby.candidate.term) == (term, None)


def finish(cell):
    while not (output := cell.step(Continue())).answered:
        pass
    return output.reply


@pytest.mark.parametrize("seed", range(20))
def test_what_happens_between_its_slices_is_honoured(seed):
    rng = random.Random(seed)
    racks = {f"rack_r{i}": 12_000 for i in range(4)}
    cell = Cell(*(node(f"n{i}", rack=f"r{i % 4}") for i in range(12)), budgets=caps(**racks))
    output = cell.step(Request(subjects.PLACE, Workload("long", replicas=60, gpus=0.5)))
    assert not output.answered
    held = set()
    for number in range(100):
        match rng.randrange(4):
            case 0:
                cell.place(f"w{number}", gpus=rng.choice([0.5, 1, 2]))
            case 1 if not held:
                held.add(name := f"n{rng.randrange(12)}")
                cell.hold(f"node:{name}")
            case 2:
                cell.read(f"rack:r{rng.randrange(4)}", rng.uniform(3_000, 7_000))
        if (output := cell.step(Continue())).answered:
            break
    placed = set(nodes_of(output.reply))
    assert len(output.reply.replicas) == (60 if output.reply.accepted else 0)
    assert not placed & held
    assert not cell.audit.over_limit(placed)


def test_a_release_waits_for_the_long_placement_that_came_before_it():
    cell = Cell(node("a"))
    cell.step(Request(subjects.PLACE, Workload("w", replicas=60, cpus=1)))
    assert not cell.step(Request(subjects.RELEASE, WorkloadRef("w"))).answered
    assert finish(cell).accepted
    assert finish(cell).released
    assert not cell.engine.is_busy
