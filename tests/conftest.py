import asyncio
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import WATTSHED, NatsServer, Process
from wattshed import BusOptions, Client
from wattshed._transport.bus import Bus
from wattshed_services.runtime.tasks import stop

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """As a service does. Otherwise the collector walks every test's module again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def data():
    """The folder of public captures and traces, which the project does not ship."""
    if not os.environ.get("WATTSHED_DATA"):
        pytest.skip("WATTSHED_DATA does not name the folder of public data")
    return Path(os.environ["WATTSHED_DATA"])


@pytest.fixture
def nats_server(tmp_path):
    server = NatsServer(tmp_path / "nats").start()
    yield server
    server.kill()


@pytest.fixture
async def connect(nats_server):
    """Opens connections to the test's server, and closes them at its end."""
    opened = []

    async def connect(name="test", **options):
        opened.append(Bus(BusOptions(nats=nats_server.url, **options), name))
        await opened[-1].open(wait=False)
        return opened[-1]

    yield connect
    for bus in opened:
        await bus.close()


@pytest.fixture
async def bus(connect):
    return await connect()


@pytest.fixture
async def start(connect):
    """Runs a service in this process: `await start(make)`, where `make` takes a bus."""
    tasks = []

    async def start(make, **options):
        service = make(await connect(**options))
        tasks.append(asyncio.create_task(service.run()))
        return service

    yield start
    await stop(*tasks)
    for task in tasks:
        assert task.cancelled(), f"a service ended by itself: {task.exception()!r}"


@pytest.fixture
async def client(nats_server):
    async with Client(nats_server.url, timeout=30) as client:
        yield client


@pytest.fixture
def spawn(nats_server, tmp_path):
    """Runs `wattshed ARGS` in the background, on the test's server."""
    started = []

    def spawn(*args, env=None):
        log = tmp_path / f"process-{len(started)}.log"
        env = {"WATTSHED_NATS": nats_server.url} | (env or {})
        started.append(Process([WATTSHED, *args], log, env).start())
        return started[-1]

    yield spawn
    for process in started:
        process.kill()
        print(process.argv, process.output()[-4000:], sep="\n")
