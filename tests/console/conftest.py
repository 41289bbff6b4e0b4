import asyncio
import contextlib

import httpx2
import pytest

from tests.support.browser import CHROMIUM, Browser
from tests.support.console import TOKEN
from tests.support.examples import HALL, start_hall, until_hall_is_heard
from wattshed import BusOptions
from wattshed_services.allocator.service import Allocator
from wattshed_services.console import cell, visit
from wattshed_services.console.access import Access
from wattshed_services.console.service import web_server
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.loading import load_facility
from wattshed_services.runtime.listening import listen_on, url_of


@pytest.fixture
async def hall(start, client):
    await start_hall(start, client)


@pytest.fixture
async def console(nats_server, monkeypatch):
    """Starts a console in this process, and gives an HTTP client of it with a `stop`.

    It waits long for its answers, so that a busy machine is not taken for an outage.
    """
    monkeypatch.setattr(visit, "_PATIENCE_SECONDS", 30)
    monkeypatch.setattr(cell, "_LISTING_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(cell, "_REQUEST_TIMEOUT_SECONDS", 30)
    started = []

    async def console(token=TOKEN, hosts=()):
        server = web_server(BusOptions(nats=nats_server.url), Access(token, hosts))
        listener = listen_on("0")
        serving = asyncio.create_task(server.serve([listener]))
        web = httpx2.AsyncClient(base_url=url_of(listener), trust_env=False, timeout=60)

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
    monkeypatch.setattr(cell, "_KEPT_SECONDS", 0)
    monkeypatch.setattr(cell, "_FACILITY_KEPT_SECONDS", 0)


@pytest.fixture
def hall_with_process(spawn, start, client):
    """Starts the hall with the named service as a process, which a test can freeze and kill."""

    async def hall_with_process(name):
        process = spawn("serve", name)
        await start(FacilityService if name == "allocator" else Allocator)
        await start(prepare(cluster=HALL))
        await until_hall_is_heard(client)
        await client.apply(load_facility(HALL))
        return process

    return hall_with_process


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("chromium is not on the PATH")
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
async def tab(browser, uncached, console):
    """A tab, and a console at its `home` with the client `web`. It starts no service."""
    web = await console()
    async with browser.tab() as tab:
        tab.web, tab.home = web, str(web.base_url).rstrip("/")
        # An earlier test may have had this port.
        await tab.send("Storage.clearDataForOrigin", origin=tab.home, storageTypes="local_storage")
        yield tab
    assert not tab.errors
    assert all(url.startswith(f"{tab.home}/") for url in tab.requests)
