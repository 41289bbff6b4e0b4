import asyncio
import socket

import pytest

from tests.support.collector import answers, get, scrape, series
from tests.support.processes import free_port
from tests.support.waiting import eventually
from wattshed import InvalidRequest
from wattshed_services.runtime import metrics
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
    async with monitor.serving(str(port)):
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
        (b"GET /other HTTP/1.1\r\n\r\n", b"HTTP/1.1 404", b"/metrics\n"),
        (b"POST /healthz HTTP/1.1\r\n\r\n", b"HTTP/1.1 405", b"use GET\n"),
        (b"HEAD /healthz HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"\r\n\r\n"),
        (b"\xff\r\n\r\n", b"HTTP/1.1 405", b"use GET\n"),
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


@pytest.mark.parametrize("address", ["", "localhost", "127.0.0.1:", "65536", ":-1"])
async def test_a_bad_address_is_bad_input(monitor, address):
    with pytest.raises(InvalidRequest, match=r"--monitor: .* is no address"):
        await monitor.serving(address).__aenter__()


async def test_a_port_in_use_is_bad_input(port):
    with pytest.raises(InvalidRequest, match="already in use"):
        await Monitor().serving(f"127.0.0.1:{port}").__aenter__()


async def test_a_long_family_has_one_heading_and_keeps_its_labels_as_text():
    family = metrics.gauges("watts", "Draw.", "domain")
    names = [f'rack:"{number}\\' for number in range(1_000)]
    for name in names:
        family.add_metric([name], 1)
    text = (await metrics.exposition([family])).decode()
    assert text.count("# TYPE") == 1
    assert list(series(text)) == [("wattshed_watts", name) for name in names]


async def test_a_duration_counts_in_each_bucket_from_its_own_bound_up():
    durations = metrics.Durations()
    for seconds in (0.001, 0.002, 99):
        durations.add(seconds)
    family = metrics.histograms("wait", "Waits.", None, {"": durations})
    scraped = series((await metrics.exposition([family])).decode())
    bounds = ("0.0005", "0.001", "10.0", "+Inf")
    assert [scraped["wattshed_wait_bucket", bound] for bound in bounds] == [0, 1, 2, 3]
    assert scraped["wattshed_wait_sum",] == pytest.approx(99.003)
