import asyncio
import contextlib
import signal
import sys

import nats.aio.client
import pytest
from structlog.testing import capture_logs

from tests.support.processes import Process, free_port
from tests.support.waiting import eventually
from wattshed import BusOptions, Client, InvalidRequest, Unavailable
from wattshed._transport import connection
from wattshed._transport.connection import Connection

ECHO_SERVICE = """
import asyncio
from wattshed import BusOptions
from wattshed_services.runtime.service import run_service

class Echo:
    def __init__(self, bus):
        self.bus = bus

    async def run(self):
        async def echo(message):
            await message.respond(message.data)

        async def misbehave(message):
            await self.bus.nats.publish("x" * 5000)

        await self.bus.nats.subscribe("echo", cb=echo)
        await self.bus.nats.subscribe("misbehave", cb=misbehave)
        await asyncio.Future()

run_service("echo", BusOptions(), Echo)
"""


async def test_a_client_says_where_it_looked_for_the_bus_but_not_the_password():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"cannot reach the bus at {address}; start one"):
        await Client(f"nats://me:secret@{address}").__aenter__()


@pytest.mark.parametrize(
    "url",
    ["", ",", "http://127.0.0.1", "127.0.0.1:port", "127.0.0.1:0", "nats://", "nats://[::1"]
    + [f"nats://me:{start}{mark}secret@127.0.0.1" for start in ("secret", 12) for mark in "/?#"]
    + ["nats://me:secret,secret@127.0.0.1"],
)
async def test_a_bad_url_is_bad_input_and_shows_no_password(url):
    with pytest.raises(InvalidRequest, match="--nats: cannot read") as caught:
        await Connection(BusOptions(nats=url), "test").open(wait=True)
    assert "secret" not in caught.value.message


async def test_one_live_server_of_several_is_enough(nats_server):
    async with Client(f"127.0.0.1:{free_port()}, {nats_server.url}", timeout=0.01) as client:
        with pytest.raises(Unavailable, match="is the allocator service running"):
            await client.nodes()


async def test_it_reconnects_for_ever(nats_server, connect, monkeypatch):
    monkeypatch.setattr(connection, "_RETRY_SECONDS", 0.001)
    bus, back = await connect(), asyncio.Event()
    bus.on_reconnect.append(back.set)
    with capture_logs() as logs:
        nats_server.kill()
        await eventually(lambda: bus.nats.server_pool[0].reconnects > 100)
        await bus.send("dropped", b"")
        nats_server.start()
        await back.wait()
    assert bus.faults == {"not_connected": 1}
    assert [line["event"] for line in logs] == ["reconnecting to the bus", "reconnected to the bus"]


async def test_a_request_ends_when_its_connection_does(nats_server, connect):
    bus = await connect()
    silent = await bus.nats.subscribe("silent")
    asked = asyncio.create_task(bus.ask("silent", b"", None, timeout=3_600))
    await silent.next_msg(10)
    nats_server.kill()
    with pytest.raises(Unavailable, match=r"connection .* is down"):
        await asked


async def test_closing_with_the_bus_gone_leaves_no_task(nats_server, connect):
    before = asyncio.all_tasks()
    bus = await connect()
    nats_server.kill()
    await eventually(lambda: bus.nats.is_reconnecting)
    await bus.nats.subscribe("buffered", cb=bus._on_answer)
    await bus.close()
    assert await eventually(lambda: asyncio.all_tasks() == before, 5)


async def test_a_close_that_meets_a_refused_connection_ends_the_reconnecting(
    nats_server, connect, monkeypatch
):
    connecting = asyncio.Event()

    async def drops_its_cancellation(*_):
        connecting.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        raise ConnectionRefusedError

    bus = await connect()
    monkeypatch.setattr(nats.aio.client.Client, "_connect_to_server", drops_its_cancellation)
    nats_server.kill()
    await connecting.wait()
    bus.nats._reconnection_task.cancel()
    assert await eventually(bus.nats._reconnection_task.done, 5)


@pytest.fixture
def echo(nats_server, tmp_path):
    argv = [sys.executable, "-c", ECHO_SERVICE]
    process = Process(argv, tmp_path / "echo.log", {"WATTSHED_NATS": nats_server.url})
    yield process
    process.kill()


async def test_a_service_waits_for_the_bus_outlasts_it_and_stops_cleanly(
    nats_server, connect, echo
):
    nats_server.kill()
    echo.start()
    await eventually(lambda: "waiting for the bus" in echo.output())
    nats_server.start()
    bus = await connect()
    await eventually(lambda: bus.ask("echo", b"", None, 1))

    await bus.send("misbehave", b"")
    await eventually(lambda: echo.output().count('"started"') == 2)
    await eventually(lambda: bus.ask("echo", b"", None, 1))

    nats_server.kill()
    await eventually(lambda: "reconnecting" in echo.output())
    assert echo.stop(signal.SIGTERM) == 0
    assert echo.output().count("waiting for the bus") == 1
    assert "Traceback" not in echo.output()
