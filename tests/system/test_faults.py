"""Real processes under 64 clients and faults: the store ends as what the clients were told.

With `-s` each fault's timing is printed. `WATTSHED_TEST_FAULT_ROUNDS` repeats the faults.
"""

import asyncio
import os
import signal
from functools import partial

import pytest
from structlog.testing import capture_logs

from tests.support.jetstream import NatsCluster, is_replicated, lead_from
from tests.support.processes import NatsServer
from tests.support.real_cell import logged, real_cell
from tests.support.waiting import eventually

ROUNDS = int(os.environ.get("WATTSHED_TEST_FAULT_ROUNDS", "1"))
LEDGER, FACILITY = STREAMS = "WATTSHED_LEDGER", "WATTSHED_FACILITY"
MOVING = "moving to a NATS server with a quorum"

pytestmark = [pytest.mark.timeout(400 * ROUNDS), pytest.mark.faults]


@pytest.fixture(autouse=True)
def _quiet():
    with capture_logs():  # each client would print that it reconnects
        yield


async def all_replicated(cell):
    for stream in STREAMS:
        await eventually(partial(is_replicated, cell.bus, stream), 90)


async def test_nothing_is_lost_as_leaders_die_and_freeze_and_the_server_restarts(tmp_path):
    server = NatsServer(tmp_path / "nats")
    async with real_cell(server, tmp_path) as cell:
        for _ in range(ROUNDS):
            await cell.depose(signal.SIGKILL)
            await cell.depose(signal.SIGSTOP)
            for ending in (signal.SIGKILL, signal.SIGTERM):
                await cell.cross_a_snapshot()
                await asyncio.to_thread(server.stop, ending)
                await asyncio.to_thread(server.start)
                await cell.recover(f"{ending.name} and restart of the server")
            await cell.check_the_store()


@pytest.mark.cluster
async def test_nothing_is_lost_as_each_server_is_killed_after_a_snapshot(tmp_path):
    cluster = NatsCluster(tmp_path)
    async with real_cell(cluster, tmp_path) as cell:
        for _ in range(ROUNDS):
            await lead_from(cell.bus, LEDGER, "s0")
            await cell.load.progress()
            for name, server in cluster.servers.items():
                await cell.hold()
                await cell.cross_a_snapshot()
                server.kill()
                await cell.recover(f"SIGKILL of {name}, of three")
                if name == "s0":
                    await cell.depose(signal.SIGSTOP)
                await asyncio.to_thread(server.start)
                await all_replicated(cell)
                # What a replica has lost shows only once it leads.
                await lead_from(cell.bus, LEDGER, name)
                await cell.load.progress()
            await cell.check_the_store()


@pytest.mark.cluster
async def test_the_cell_leaves_a_server_that_is_cut_off(tmp_path):
    cluster = NatsCluster(tmp_path)
    async with real_cell(cluster, tmp_path, cluster.servers["s0"].url) as cell:
        for _ in range(ROUNDS):
            await all_replicated(cell)
            await lead_from(cell.bus, LEDGER, "s0")
            await cell.load.progress()
            cluster.cut_off("s0")
            await eventually(lambda: logged(cell.leader_and_standby()[0], MOVING), 60)
            await cell.recover("the ledger's server is cut off")
            await cell.hold()
            await cell.cross_a_snapshot()
            await eventually(lambda: logged(cell.hosts, MOVING), 60)
            print("nodes lost:", sum(len(logged(a, "node.lost")) for a in cell.allocators))
            cluster.mend()
            await all_replicated(cell)
            await cell.check_the_store()
