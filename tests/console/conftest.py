import asyncio

import httpx
import pytest

from tests.support.console import TOKEN
from tests.support.examples import start_hall
from wattshed import BusOptions
from wattshed_services.console import cell
from wattshed_services.console.access import Access
from wattshed_services.console.service import web_server
from wattshed_services.runtime.listening import listen_on, url_of


@pytest.fixture
async def hall(start, client):
    await start_hall(start, client)


@pytest.fixture
async def console(nats_server):
    """Starts a console in this process, and gives an HTTP client of it with a `stop`."""
    started = []

    async def console(token=TOKEN, hosts=()):
        server = web_server(BusOptions(nats=nats_server.url), Access(token, hosts))
        listener = listen_on("0")
        serving = asyncio.create_task(server.serve([listener]))
        web = httpx.AsyncClient(base_url=url_of(listener), trust_env=False, timeout=60)

        async def stop():
            await web.aclose()
            server.should_exit = True
            await serving

        web.stop = stop
        started.append(web)
        return web

    yield console
    for web in reversed(started):
        await web.stop()


@pytest.fixture
async def web(hall, console):
    return await console()


@pytest.fixture
def uncached(monkeypatch):
    """A console that keeps no listing."""
    monkeypatch.setattr(cell, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(cell, "_REST_FACTOR", 0)
