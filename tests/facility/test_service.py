import asyncio

import pytest

from tests.support.waiting import eventually
from wattshed import Budget, Facility, Hold, InvalidRequest, Receipt, Unavailable, subjects
from wattshed._transport.bus import encode
from wattshed_services.facility import service
from wattshed_services.facility.service import FacilityService
from wattshed_services.store import upkeep
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.jetstream import FACILITY, JetStreamStore
from wattshed_services.store.journal import Journal


@pytest.fixture
async def facility(start):
    running = await start(FacilityService)
    await running.ready.wait()


@pytest.fixture
async def bus(connect):
    return await connect()


async def stored(bus):
    """The state as a follower of the journal reads it."""
    state = FacilityState()
    await Journal(JetStreamStore(bus, FACILITY), CHANGES, "test").catch_up(state.apply, state.reset)
    return state


async def test_with_no_allocator_a_change_is_stored_but_not_confirmed(facility, client, bus):
    receipt = await client.hold(Hold("rack:r1", "cooling"))
    assert (receipt.revision, receipt.confirmed) == (1, False)
    assert list((await stored(bus)).holds.values()) == list(receipt.holds)


async def test_a_starting_allocator_is_asked_again_and_its_warnings_passed_on(
    facility, client, bus
):
    asked = []

    async def confirm(delivery):
        asked.append((delivery.message.revision, (await stored(bus)).revision))
        if len(asked) == 1:
            raise Unavailable("replaying", "starting")
        return Receipt(1, confirmed=True, warnings=("rack:r9 matches no node",))

    async with bus.serve(subjects.CONFIRM, confirm):
        await bus.check_subscribed(subjects.CONFIRM)
        receipt = await client.apply(Facility(budgets={"rack:r9": Budget(9000)}))
    assert (receipt.revision, receipt.confirmed) == (1, True)
    assert receipt.warnings == ("rack:r9 matches no node",)
    assert asked == [(1, 1), (1, 1)]


async def test_a_silent_allocator_does_not_keep_back_the_receipt(
    facility, client, bus, monkeypatch
):
    monkeypatch.setattr(service, "_ANSWER_SECONDS", 0.1)
    async with bus.serve(subjects.CONFIRM, lambda _: asyncio.Event().wait()):
        await bus.check_subscribed(subjects.CONFIRM)
        assert not (await client.hold(Hold("rack:r1"))).confirmed


async def test_each_change_is_announced_and_a_repeat_is_not(facility, client, bus):
    events = []

    async def keep(delivery):
        events.append((delivery.message.kind, delivery.message.domain))

    async with bus.listen(subjects.EVENT, keep):
        await bus.check_subscribed(subjects.EVENT)
        for _ in range(2):
            await client.apply(Facility(margin=0.2))
            await client.label({"n1": {"rack": "r1"}})
            await client.hold(Hold("rack:r1", id="a"))
        assert (await client.lift("rack:r1")).revision == 4
        await eventually(lambda: len(events) >= 4)
    assert events == [
        ("facility.applied", None),
        ("facility.labelled", "node:n1"),
        ("facility.held", "rack:r1"),
        ("facility.released", "rack:r1"),
    ]


async def test_a_hold_keeps_the_trace_of_its_request(facility, bus):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    headers = {"Traceparent": f"00-{trace_id}-b7ad6b7169203331-01"}
    await bus.ask(subjects.HOLD.subject("wattshed"), encode(Hold("rack:r1", id="a")), headers, 10)
    assert trace_id in (await stored(bus)).holds["a"].traceparent


async def test_two_instances_lose_nothing_through_races_and_snapshots(
    start, client, bus, monkeypatch
):
    monkeypatch.setattr(upkeep, "SNAPSHOT_BACKLOG", 10)
    for _ in range(2):
        await (await start(FacilityService)).ready.wait()
    receipts = await asyncio.gather(*(client.hold(Hold(f"rack:r{i}")) for i in range(60)))
    assert sorted(receipt.revision for receipt in receipts) == list(range(1, 61))

    async def purged():
        return await JetStreamStore(bus, FACILITY).read(1) is None

    await eventually(purged)
    state = await eventually(lambda: stored(bus))
    assert state.holds == {hold.id: hold for receipt in receipts for hold in receipt.holds}


async def test_a_repeat_gets_the_first_receipt_from_any_instance_and_undoes_nothing(
    start, client, bus
):
    first = await start(FacilityService)
    await first.ready.wait()
    await client.apply(Facility(budgets={"rack:r1": Budget(9000)}))
    await client.hold(Hold("rack:r1", id="old"))
    applied = await client.apply(Facility(), request_id="a")
    lifted = await client.lift("rack:r1", request_id="b")
    assert [(c.action, c.name) for c in applied.changes] == [("removed", "rack:r1")]

    await client.set_caps({"rack:r2": 5000})
    await client.hold(Hold("rack:r1", id="new"))
    await (await start(FacilityService)).ready.wait()
    for _ in range(12):  # the bus picks an instance at random
        assert (await client.apply(Facility(), request_id="a")).changes == applied.changes
        assert (await client.lift("rack:r1", request_id="b")).holds == lifted.holds
    state = await stored(bus)
    assert (list(state.settings.budgets), list(state.holds)) == (["rack:r2"], ["new"])

    assert (await client.apply(Facility(margin=0.2), request_id="a")).revision == state.revision + 1


async def test_caps_set_at_once_on_two_instances_lose_none(start, client):
    for _ in range(2):
        await (await start(FacilityService)).ready.wait()
    await client.apply(Facility(margin=0.2, budgets={"rack:r0": Budget(1, 500, "keep")}))
    await asyncio.gather(*(client.set_caps({f"rack:r{i}": 9000}) for i in range(20)))
    budgets = {f"rack:r{i}": Budget(9000) for i in range(20)}
    budgets["rack:r0"] = Budget(9000, 500, "keep")
    assert await client.export() == Facility(margin=0.2, budgets=budgets)


async def test_a_receipt_counts_the_changes_that_do_not_fit_in_it(facility, client):
    await client.apply(Facility(budgets={f"rack:r{i}": Budget(9000) for i in range(15_000)}))
    receipt = await client.apply(Facility(margin=0.2))
    assert len(receipt.changes) + receipt.more_changes == 15_001
    assert {change.action for change in receipt.changes} == {"removed"}


async def test_a_change_too_large_to_append_is_refused(facility, client, bus):
    holds = tuple(Hold(f"rack:r{i}", "x" * 2000) for i in range(430))
    with pytest.raises(InvalidRequest, match="one append holds") as raised:
        await client.apply(Facility(holds=holds))
    assert raised.value.code == "too_large"
    assert (await stored(bus)).revision == 0


async def test_a_full_store_gets_an_answer_and_the_service_goes_on(facility, client, bus):
    await client.hold(Hold("rack:r1"))
    streams = bus.nats.jetstream()
    config = (await streams.stream_info("WATTSHED_FACILITY")).config
    await streams.update_stream(config, max_msgs=1)
    with pytest.raises(Unavailable, match="the store is full: a stream has reached its own limit"):
        await bus.request(subjects.HOLD, Hold("rack:r2"), timeout=10)
    await streams.update_stream(config, max_msgs=-1)
    assert (await client.hold(Hold("rack:r3"))).revision == 2
