"""`wattshed serve console`, and the console of `wattshed up`."""

import contextlib
import json
import re
import socket

import httpx2
import psutil
import pytest

from tests.support.command import run_command
from tests.support.console import AUTHORIZED, TOKEN, text_of
from tests.support.examples import HALL
from tests.support.processes import WATTSHED, Process, free_port
from tests.support.waiting import eventually
from wattshed import InvalidRequest
from wattshed_services.cli.local import console as local


async def test_it_listens_on_loopback_logs_no_token_and_stops_cleanly(hall, spawn):
    env = {"WATTSHED_CONSOLE_TOKEN": TOKEN, "WATTSHED_CONSOLE_HOSTS": "a.example,b.example"}
    process = spawn("serve", "console", "--listen", "0", env=env)
    started = await eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", process.output()), 90)
    async with httpx2.AsyncClient(base_url=started[0], trust_env=False, timeout=60) as web:
        headers = AUTHORIZED | {"Host": "b.example"}
        assert (await web.post("/hold", data={"domain": "rack:r1"}, headers=headers)).is_success
        assert (await web.get("/readyz")).is_success
        assert process.stop() == 0
    lines = [json.loads(line) for line in process.output().splitlines()]
    assert [line["event"] for line in lines] == ["started", "changed", "stopped"]
    assert TOKEN not in process.output()


def test_an_address_that_cannot_be_had_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for address, words in {
            f"127.0.0.1:{busy.getsockname()[1]}": "address already in use",
            "localhost": "write HOST:PORT",
            "65536": "write HOST:PORT",
        }.items():
            done = run_command("serve", "console", "--listen", address)
            assert (done.status, words in done.err) == (2, True), done.err


def test_up_takes_another_port_when_the_default_is_busy_or_the_buses(monkeypatch):
    default = free_port()
    monkeypatch.setattr(local, "DEFAULT_PORT", default)
    with contextlib.ExitStack() as stack:

        def port_beside(bus_port):
            listener = local.ConsoleSocket(None, bus_port).listener
            return stack.enter_context(listener).getsockname()[1]

        assert port_beside(default) != default
        assert port_beside(free_port()) == default
        assert port_beside(free_port()) != default
        with pytest.raises(InvalidRequest, match="already in use"):
            local.ConsoleSocket(default, free_port())


async def test_the_address_that_up_prints_allows_changes_even_after_a_crash(tmp_path):
    argv = [WATTSHED, "up", "--cluster", HALL, "--port", free_port(), "--data", tmp_path / "data"]
    up = Process(argv, tmp_path / "up.log").start()
    try:
        printed = r"console +(http://127\.0\.0\.1:\d+/)#token=(\w{32})"
        url, token = (await eventually(lambda: re.search(printed, up.output()), 120)).groups()
        children = psutil.Process(up.child.pid).children()
        (console,) = [child for child in children if "console" in child.cmdline()]
        assert token not in str(console.cmdline())
        console.kill()
        await eventually(lambda: "console got signal 9" in up.output())
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as web:
            headers = {"Authorization": f"Bearer {token}"}
            await web.post("/hold", data={"domain": "rack:r1"}, headers=headers)
            assert "held" in text_of(await web.get("/"), "at-rack%3Ar1")
    finally:
        up.stop()
    assert not any(token in log.read_text() for log in (tmp_path / "data/logs").iterdir())
