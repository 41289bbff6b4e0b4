import asyncio
import socket

import pytest

from tests.support.collector import answers, get, scrape
from tests.support.processes import free_port
from tests.support.waiting import eventually
from wattshed import InvalidRequest
from wattshed_services.runtime import endpoints, metrics
from wattshed_services.runtime.endpoints import serving
from wattshed_services.runtime.monitor import Monitor


class Service:
    def __init__(self):
        self.ready = asyncio.Event()

    async def metrics(self):
        return [metrics.gauge("own", "Its own.", 7)]


@pytest.fixture
def monitor():
    return Monitor()


@pytest.fixture
async def port(monitor):
    port = free_port()
    async with serving(monitor, str(port)):
        yield port


async def test_a_service_is_healthy_throughout_and_ready_only_with_its_bus(
    monitor, port, connect, nats_server
):
    assert await answers(port, "/healthz")
    assert (await get(port, "/readyz")).text == "no bus\n"
    monitor.bus, monitor.service = await connect(), Service()
    assert await answers(port, "/readyz", 503)
    monitor.service.ready.set()
    assert await answers(port, "/readyz?verbose")
    monitor.bus.faults["slow_consumer"] += 3
    scraped = await scrape(port)
    assert scraped["wattshed_message_faults_total", "slow_consumer"] == 3
    assert (scraped["wattshed_own",], scraped["wattshed_ready",]) == (7, 1)

    nats_server.kill()
    await eventually(lambda: answers(port, "/readyz", 503))
    assert await answers(port, "/healthz")
    assert (await scrape(port))["wattshed_bus_connected",] == 0


async def test_a_fault_in_a_services_own_metrics_leaves_the_rest(monitor, port):
    monitor.service = Service()
    monitor.service.metrics = lambda: 1 / 0
    assert (await scrape(port))["wattshed_ready",] == 0


@pytest.mark.parametrize(
    ("sent", "begins", "ends"),
    [
        (b"GET /other HTTP/1.1\r\nHost: a\r\n\r\n", b"HTTP/1.1 404", b"/metrics\n"),
        (b"GET /healthz/ HTTP/1.0\r\n\r\n", b"HTTP/1.1 404", b"/metrics\n"),
        (b"POST /healthz HTTP/1.1\r\nHost: a\r\n\r\n", b"HTTP/1.1 405", b"use GET\n"),
        (b"POST /other HTTP/1.0\r\n\r\n", b"HTTP/1.1 405", b"use GET\n"),
        (b"HEAD /healthz HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"\r\n\r\n"),
        (b"\xff\r\n\r\n", b"HTTP/1.1 400", b"Invalid HTTP request received."),
    ],
)
async def test_an_odd_request_gets_a_plain_answer(port, sent, begins, ends):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(sent)
    answer = await reader.read()
    writer.close()
    assert answer.startswith(begins)
    assert answer.endswith(ends)


async def test_a_silent_or_endless_caller_holds_up_no_other(port):
    with (
        socket.create_connection(("127.0.0.1", port)),
        socket.create_connection(("127.0.0.1", port)) as endless,
    ):
        endless.sendall(b"x" * 20_000)
        assert await answers(port, "/healthz")


@pytest.mark.parametrize("limit", ["_CONNECTION_SECONDS", "_MOST_CONNECTIONS"])
async def test_a_silent_caller_is_cut_off_when_its_time_is_up_or_too_many_are_connected(
    port, monkeypatch, limit
):
    monkeypatch.setattr(endpoints, "_CONNECTION_SECONDS", 3_600)
    monkeypatch.setattr(endpoints, limit, 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    assert await asyncio.wait_for(reader.read(), 30) == b""
    writer.close()


class StuckService(Service):
    scrapes = 0

    async def metrics(self):
        self.scrapes += 1
        try:
            await asyncio.Future()
        finally:
            self.scrapes -= 1


async def test_a_stuck_scrape_spares_health_and_ends_with_its_caller_or_the_service(monitor):
    port, stuck = free_port(), StuckService()
    monitor.service = stuck

    async def start_scrape():
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /metrics HTTP/1.0\r\n\r\n")
        await eventually(lambda: stuck.scrapes == 1)
        return writer

    async with serving(monitor, str(port)):
        leaving = await start_scrape()
        assert await answers(port, "/healthz")
        leaving.close()
        await eventually(lambda: stuck.scrapes == 0)
        staying = await start_scrape()
    staying.close()
    assert stuck.scrapes == 0


async def test_health_is_not_answered_while_the_services_loop_is_held(port):
    assert await answers(port, "/healthz")
    with socket.create_connection(("127.0.0.1", port), timeout=0.3) as probe:
        probe.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        with pytest.raises(TimeoutError):
            probe.recv(1)  # this call is what holds the loop


@pytest.mark.parametrize("address", ["", "localhost", "127.0.0.1:", "65536", ":-1"])
async def test_a_bad_address_is_bad_input(monitor, address):
    with pytest.raises(InvalidRequest, match=r"--monitor: .* is no address"):
        await serving(monitor, address).__aenter__()


async def test_a_port_in_use_is_bad_input(port):
    with pytest.raises(InvalidRequest, match="already in use"):
        await serving(Monitor(), f"127.0.0.1:{port}").__aenter__()
