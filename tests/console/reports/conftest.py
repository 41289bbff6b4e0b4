import asyncio
import math

import pytest

from tests.support.waiting import eventually
from wattshed_services.allocator.engine.recording import samples
from wattshed_services.console import past
from wattshed_services.history.service import HistoryService
from wattshed_services.runtime.tasks import stop


@pytest.fixture(autouse=True)
def prompt(monkeypatch, uncached):
    """Power is sampled every second, and the console keeps no report."""
    monkeypatch.setattr(samples, "_SECONDS_BY_NODES", ((math.inf, 1),))
    monkeypatch.setattr(past, "_KEPT_SECONDS", 0)
    monkeypatch.setattr(past, "_REST_FACTOR", 0)


@pytest.fixture
async def hall(hall, client):
    """The client retries until the allocator has heard from its nodes, which a form does not."""
    await client.capacity({"workload": {"name": "w", "gpus": 8}})


class History:
    """The history service in this process. Each start builds its index afresh."""

    def __init__(self, connect, client):
        self._connect, self._client = connect, client

    async def start(self):
        service = HistoryService(await self._connect())
        self._running = asyncio.create_task(service.run())
        await eventually(lambda: self._client.history_page({"limit": 1}))

    async def stop(self):
        await stop(self._running)


@pytest.fixture
async def history(hall, connect, client):
    history = History(connect, client)
    await history.start()
    yield history
    await history.stop()
