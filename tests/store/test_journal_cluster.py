import asyncio

import pytest

from tests.support.jetstream import NatsCluster, stream_api, stream_leader
from tests.support.journals import ListJournal
from tests.support.waiting import eventually
from wattshed import BusOptions
from wattshed._transport.bus import Bus
from wattshed_services.store.entries import LostSlot

STREAM = "WATTSHED_LEDGER"


@pytest.fixture
def cluster(tmp_path):
    cluster = NatsCluster(tmp_path).start()
    yield cluster
    cluster.kill()


@pytest.fixture
async def buses(cluster):
    """One connection to each server."""
    buses = [Bus(BusOptions(nats=server.url), "test") for server in cluster.servers.values()]
    for bus in buses:
        await bus.open(wait=False)
    yield buses
    for bus in buses:
        await bus.close()


async def race_for_one_slot(writers, name):
    """The record of the one writer that was told that it won."""
    await asyncio.gather(*(writer.read_patiently() for writer in writers))
    outcomes = await asyncio.gather(
        *(writer.write(f"{name}-{i}") for i, writer in enumerate(writers)), return_exceptions=True
    )
    assert sorted(map(repr, outcomes)) == ["LostSlot()", "LostSlot()", "None"]
    return f"{name}-{outcomes.index(None)}"


async def test_each_slot_has_one_winner_even_as_a_server_is_lost(cluster, buses):
    writers = [ListJournal(bus) for bus in buses]
    winners = [await race_for_one_slot(writers, race) for race in range(100)]
    assert (await stream_api(buses[0], "INFO", STREAM))["config"]["num_replicas"] == 3

    # With a message id, the cluster would answer the second of these with "duplicate", seq 0.
    for _ in range(2):
        assert not await writers[0].store.append(b"rejected", 50, False)
    with pytest.raises(LostSlot):
        await ListJournal(buses[0]).write("has read nothing")

    await writers[0].read()
    await writers[0].compact()
    cluster.servers[await eventually(lambda: stream_leader(buses[0], STREAM))].kill()
    winners += [await race_for_one_slot(writers, race) for race in range(100, 150)]
    assert await ListJournal(buses[1]).read_patiently() == winners
