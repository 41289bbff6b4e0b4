"""Services in this process that a test can stop and start again."""

import asyncio

from tests.support.engine import node
from tests.support.waiting import eventually
from wattshed import BusOptions
from wattshed._transport.bus import Bus
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import Discovery
from wattshed_services.facility.service import FacilityService
from wattshed_services.runtime.tasks import stop


class LiveCell:
    """Four nodes in two racks. Use as `async with LiveCell(url) as cell`."""

    def __init__(self, url, **options):
        self.options = BusOptions(nats=url, **options)
        self._buses, self._tasks = [], {}

    async def __aenter__(self):
        self.bus = await self.connect()
        hosts = [node(f"n{i}", cpus=10_000, rack=f"r{i // 2}") for i in range(4)]
        await self.start("hosts", lambda bus: Discovery(bus, hosts))
        return self

    async def __aexit__(self, *_):
        await self.stop(*self._tasks)
        for bus in self._buses:
            await bus.close()

    async def connect(self):
        self._buses.append(Bus(self.options, "test"))
        await self._buses[-1].open(wait=False)
        return self._buses[-1]

    async def start(self, name, make):
        service = make(await self.connect())
        self._tasks[name] = asyncio.create_task(service.run())
        return service

    async def start_services(self, wait=True):
        self.facility = await self.start("facility", FacilityService)
        self.allocator = await self.start("allocator", Allocator)
        if wait:
            await eventually(lambda: self.facility.ready.is_set() and self.allocator.ready.is_set())

    async def stop(self, *names):
        tasks = [self._tasks.pop(name) for name in names]
        await stop(*tasks)
        for task in tasks:
            assert task.cancelled(), f"a service ended by itself: {task.exception()!r}"
