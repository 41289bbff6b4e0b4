"""One control plane serves every test that is marked `kubernetes`, and each has a new cell."""

import asyncio
import contextlib
import itertools

import pytest

from tests.support.chart import GATED, Release
from tests.support.control_plane import ControlPlane
from tests.support.kubernetes import Kube
from tests.support.processes import WATTSHED, Process
from tests.support.waiting import eventually
from wattshed import BusOptions, Client
from wattshed._transport.bus import Bus
from wattshed_services.allocator.service import Allocator
from wattshed_services.facility.service import FacilityService
from wattshed_services.kubernetes.service import prepare
from wattshed_services.kubernetes.settings import Settings
from wattshed_services.runtime.tasks import stop


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture(scope="session")
def release(plane):
    return Release(plane, "wattshed", "observe=false", f"gate.namespaces={{{GATED}}}")


@pytest.fixture(scope="session")
def observing(plane):
    """The chart as it comes."""
    return Release(plane, "day-one")


class Site:
    """A cell on the chart's bus. Its front ends have the chart's account and role, and no more."""

    def __init__(self, release, kube, folder, stack):
        self.release, self.kube, self._folder, self._stack = release, kube, folder, stack
        self._tasks, self._numbers = {}, itertools.count()
        self.has_faults = False

    async def open(self):
        self.nats = self.release.nats_server(self._folder / "nats").start()
        self._stack.callback(self.nats.kill)
        self._stack.push_async_callback(self.release_the_lease)
        await self.start_cell()
        operator = Client(self.release.url(self.nats, "operator"), timeout=60)
        self.client = await self._stack.enter_async_context(operator)

    async def start_cell(self):
        self.cell = [await self.start("services", make) for make in (FacilityService, Allocator)]

    async def start(self, user, make):
        bus = Bus(BusOptions(nats=self.release.url(self.nats, user)), "test")
        await bus.open(wait=True)
        self._stack.push_async_callback(bus.close)
        service = make(bus)
        self._tasks[service] = asyncio.create_task(service.run())
        self._stack.push_async_callback(self.stop, service)
        return service

    async def stop(self, *services):
        for task in filter(None, [self._tasks.pop(service, None) for service in services]):
            await stop(task)
            assert task.cancelled(), f"a service ended by itself: {task.exception()!r}"

    async def release_the_lease(self):
        await self.kube.http.delete("/apis/coordination.k8s.io/v1/namespaces/wattshed/leases")

    async def racks(self, cards=16, gpus=8, **facility):
        """n0 and n1 are in r0, and n2 and n3 in r1. Each rack's cap allows so many busy cards."""
        for number in range(4):
            await self.kube.add_node(f"n{number}", f"r{number // 2}", gpus)
        await self.caps(cards, **facility)

    async def caps(self, cards, **facility):
        budgets = {f"rack:r{number}": {"cap_watts": 2000 + 700 * cards} for number in range(2)}
        plain = {"margin": 0, "node_watts": 1000, "gpu_watts": 700, "cpu_core_watts": 0}
        await self.client.apply(plain | {"budgets": budgets} | facility)

    async def front_end(self, kubeconfig=None, **settings):
        settings = Settings(**{"sweep_seconds": 0.25} | settings)
        make = prepare(kubeconfig or self.release.kubeconfig(), settings)
        front = await self.start("kubernetes", make)
        self._stack.callback(self._check, front)
        await eventually(front.ready.is_set, 60)
        return front

    def spawn(self, *words, user="kubernetes", env=None):
        log = self._folder / f"process-{next(self._numbers)}.log"
        env = {"WATTSHED_NATS": self.release.url(self.nats, user)} | (env or {})
        process = Process([WATTSHED, *words], log, env).start()
        self._stack.callback(lambda: print(process.kill(), process.output()[-4000:]))
        return process

    async def booked(self):
        """By workload: the node and the number of cards of every shard."""
        return {
            d.workload: sorted((s.node, len(s.gpus)) for r in d.replicas for s in r.shards)
            for d in await self.client.workloads()
        }

    async def books(self, expected):
        """Waits until the workloads are just these."""

        async def is_so():
            self.last_booked = await self.booked()
            return self.last_booked == expected

        try:
            await eventually(is_so, 60)
        except AssertionError:
            assert self.last_booked == expected

    async def sweeps(self, front, count=3):
        """Waits until it has looked at everything again, for a test that nothing happens."""
        goal = front.counts["sweeps"] + count
        await eventually(lambda: front.counts["sweeps"] >= goal, 60)

    def _check(self, front):
        assert self.has_faults or not front.counts["failed"]


@pytest.fixture
async def kube(plane):
    kube = Kube(plane)
    kubelets = asyncio.create_task(kube.be_the_kubelets())
    yield kube
    kube.is_done = True
    await asyncio.wait([kubelets])
    await kube.clear()
    await kube.http.aclose()
    kubelets.result()


@pytest.fixture
async def site(release, kube, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        site = Site(release, kube, tmp_path, stack)
        await site.open()
        yield site
