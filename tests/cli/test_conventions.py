import asyncio
import os
import signal
import subprocess
import sys

import pytest

from tests.support.command import not_ignoring, run_command
from tests.support.examples import EXAMPLES, HALL
from tests.support.processes import WATTSHED, clean_environment, free_port
from tests.support.waiting import eventually
from wattshed_services.cli import placing

PLAN = ["plan", "--cluster", HALL, "-f", EXAMPLES / "workloads.yaml"]


@pytest.fixture
def no_bus():
    return {"WATTSHED_NATS": f"nats://127.0.0.1:{free_port()}"}


def test_version():
    assert run_command("--version").out.startswith("wattshed 0.")


@pytest.mark.parametrize("words", ["nodes", "facility", "events", "place a --gpus 1 -o json"])
def test_with_no_bus_a_command_says_so_with_status_3(words, no_bus):
    status, out, err = run_command(*words.split(), "--timeout", "1h", env=no_bus)
    assert (status, out) == (3, "")
    assert err.startswith("wattshed: cannot reach the bus at 127.0.0.1:")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("place", "give -f FILE, or a name"),
        ("place a", "asks for nothing"),
        ("place a --gpus two", "gpus: got 'two'"),
        ("place a --gpus 1 --spread strikt", "did you mean strict?"),
        ("place a --gpus 1 --memory 64", "add a unit"),
        ("place a --gpus 1 --selector pool", "write key=value"),
        ("place -f x.yaml --gpus 1", "not both"),
        ("place a --gpus 1 --wait", "add --queue"),
        ("place a --gpus 1 --queue --wait --dry-run", "a dry run never starts"),
        ("place -f missing.yaml", "missing.yaml: cannot be read"),
        ("scale a 99999999", "replicas: 99999999 is out of range"),
        ("nodes --domain r1", "write level:name"),
        ("nodes --timeout 0", "--timeout: must be above 0"),
        ("nodes --prefix a.b", "must be one word"),
        ("nodes -o yaml", "'yaml' is not one of"),
        ("nodes --prefix other remove n1", "unexpected extra argument"),
        ("label n1", "give either NODE with labels"),
        ("label n1 base_watts=lots", "base_watts: cannot read"),
        ("facility hold r1", "write level:name"),
        ("facility hold rack:r1 --until soon", "--until: cannot read"),
        ("up --cluster missing.yaml", "missing.yaml: cannot be read"),
    ],
)
def test_bad_input_is_status_2_before_any_bus_is_met(words, message, no_bus):
    status, out, err = run_command(*words.split(), env=no_bus)
    assert (status, out) == (2, "")
    assert message in err


def test_a_flag_beats_the_environment(no_bus):
    other = f"127.0.0.1:{free_port()}"
    assert other in run_command("nodes", "--nats", other, env=no_bus).err


def test_a_fault_of_ours_is_no_refusal_and_no_traceback(monkeypatch):
    monkeypatch.setattr(placing, "load", lambda *_: 1 / 0)
    status, _, err = run_command(*PLAN)
    assert (status, len(err.splitlines())) == (3, 1)
    assert "ZeroDivisionError" in err


@pytest.mark.parametrize("words", [["--help"], PLAN])
def test_commands_without_a_bus_load_neither_nats_nor_opentelemetry(words):
    argv = [sys.executable, "-X", "importtime", "-m", "wattshed_services.cli", *words]
    imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    packages = {line.split("|")[-1].strip().partition(".")[0] for line in imports.splitlines()}
    assert "wattshed" in packages
    assert not packages & {"nats", "opentelemetry"}


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [WATTSHED, *PLAN], stdout=writer, stderr=subprocess.PIPE, env=clean_environment()
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


async def test_events_reach_a_pipe_at_once_and_ctrl_c_ends_them_quietly(spawn, connect):
    bus = await connect()
    with not_ignoring(signal.SIGINT):
        events = spawn("events")
    event = b'{"kind": "node.lost", "time": "2030-01-01T00:00:00Z", "message": "n1 is lost"}'

    async def printed():
        await bus.send("wattshed.v1.event.node.lost", event)
        return events.output()

    await eventually(printed)
    assert events.stop(signal.SIGINT) == 130
    lines = {tuple(line.split(maxsplit=2)[1:]) for line in events.output().splitlines()}
    assert lines == {("node.lost", "n1 is lost")}


async def test_a_commands_spans_reach_the_collector_that_the_environment_names(spawn):
    posts = []

    async def collect(reader, writer):
        posts.append(await reader.readuntil(b"send wattshed.v1.node.list"))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(collect, "127.0.0.1", 0) as collector:
        endpoint = f"http://127.0.0.1:{collector.sockets[0].getsockname()[1]}"
        spawn("nodes", "--timeout", "10ms", env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint})
        await eventually(lambda: posts)
    assert posts[0].startswith(b"POST /v1/traces")
