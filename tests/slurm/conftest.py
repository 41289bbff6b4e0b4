"""One Slurm serves a worker's tests that are marked `slurm`, and each has a new cell."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from tests.support.slurm import RACKS, SlurmCluster
from tests.support.waiting import eventually
from wattshed_services.allocator.service import Allocator
from wattshed_services.facility.service import FacilityService
from wattshed_services.runtime.tasks import stop
from wattshed_services.slurm.service import FrontEnd
from wattshed_services.slurm.settings import Settings


@pytest.fixture(scope="session")
def cluster():
    with SlurmCluster() as cluster:
        yield cluster


@pytest.fixture
async def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster.environment["SLURM_CONF"])
    yield cluster
    await asyncio.to_thread(cluster.cancel_all)
    for name in await cluster.reservations():
        await cluster.run("scontrol", "delete", f"ReservationName={name}")


class Site:
    def __init__(self, slurm, client, connect):
        self.client, self._slurm, self._connect = client, slurm, connect
        self._most_cards, self.tasks = Counter(), {}

    async def caps(self, r1=4, r2=8, control=False, **facility):
        """Each rack's cap allows so many busy cards."""
        cards = {"rack:r1": r1, "rack:r2": r2}
        budgets = {d: {"cap_watts": 2000 + 700 * n, "control": control} for d, n in cards.items()}
        plain = {"margin": 0, "node_watts": 1000, "gpu_watts": 700, "cpu_core_watts": 0}
        await self.client.apply(plain | {"budgets": budgets} | facility)

    async def front_end(self, **settings):
        make = partial(FrontEnd, settings=Settings(poll_seconds=0.2, **settings))
        front = make(await self._connect())
        self.tasks[front] = asyncio.create_task(front.run())
        await self.polls(front)
        return front

    async def stop(self, *keys):
        for task in [self.tasks.pop(key) for key in keys]:
            await stop(task)
            assert task.cancelled(), f"it ended by itself: {task.exception()!r}"

    async def polls(self, front, count=3):
        goal = front.polls + count
        await eventually(lambda: front.polls >= goal or self.tasks[front].done(), 60)

    async def books(self, expected):
        """Waits until the workloads have just these cards, by node."""
        booked = {}

        async def is_so():
            booked.clear()
            for one in await self.client.workloads():
                shards = (shard for replica in one.replicas for shard in replica.shards)
                booked[one.workload] = {s.node: [card.id for card in s.gpus] for s in shards}
            return booked == expected

        try:
            await eventually(is_so, 60)
        except AssertionError:
            assert booked == expected

    async def cancel(self, *jobs):
        await self.most_cards()
        await self._slurm.run("scancel", *jobs)

    async def most_cards(self):
        """The most that Slurm has had in use, by rack.

        Use only rises until a job ends, so counting before each `cancel` misses no peak.
        """
        self._most_cards |= Counter(await self._slurm.cards_in_use())
        return self._most_cards


@pytest.fixture
async def site(slurm, start, client, connect):
    await start(Allocator)
    await start(FacilityService)
    site = Site(slurm, client, connect)
    await site.caps()
    await client.label({node: {"rack": rack} for node, rack in RACKS.items()})
    yield site
    await site.stop(*site.tasks)
